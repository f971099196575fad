from pathlib import Path

import pytest

from tests.harness.edgetpu import write_files


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("files"))


@pytest.fixture
def sections(files):
    """Settings under which a daemon reports "red" 20 times a second."""
    return {
        "models": {"default": {"path": files / "plain/model.tflite"}},
        "cameras": {"front": {"source": files / "red.png", "loop": True, "max_fps": 20}},
    }


@pytest.fixture
def weather(tmp_path):
    """Variables under which no name resolves until the file "network" is in `tmp_path`, the
    clock is off by the seconds in the file "step", and a folder "sys" stands in for /sys."""
    return {"PYTHONPATH": str(Path(__file__).with_name("weather")), "WEATHER": str(tmp_path)}
