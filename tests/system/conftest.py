import shutil

import pytest

from agent.fleet.keys import write_key_pair
from tests.harness.edgetpu import write_files
from tests.system.container import REPOSITORY, lacking
from tests.system.device import Device


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    if reason := lacking():
        pytest.exit(reason, 1)
    device = Device(tmp_path_factory.mktemp("system") / "root")
    try:
        for name in ("agent", "edgesight", "deploy", "systemd"):
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(REPOSITORY / name, device.path("/src") / name, True, ignore)
        for name in ("pyproject.toml", "README.md", "LICENSE", "config.yaml"):
            shutil.copy(REPOSITORY / name, device.path("/src"))
        write_files(device.path("/srv/files"))
        write_key_pair(device.path("/root"))
        write_key_pair(device.path("/root/admin"))
        device.boot()
        yield device
    finally:
        device.halt()
        shutil.rmtree(device.root)


@pytest.fixture(autouse=True)
def journal_on_failure(device):
    yield
    print(device.try_run("journalctl -u 'edgesight*' --no-pager -n 60").stdout)
    assert "Traceback" not in device.journal
