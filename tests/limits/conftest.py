import pytest

from tests.limits.desk import Desk


@pytest.fixture
def desk(tmp_path, broker):
    return Desk(tmp_path, broker)
