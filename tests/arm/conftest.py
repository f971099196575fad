import platform

import pytest


@pytest.fixture(autouse=True)
def on_arm():
    assert platform.machine() == "aarch64", "these tests are for make test-arm"
