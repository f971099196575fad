import pytest


def slow(*values, **options):
    """A case that only `make test-slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)
