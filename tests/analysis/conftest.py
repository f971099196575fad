import pytest

from tests.cameras.test_camera_set import Rig


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.second_models = {}
    rig.configure()
