import os
import sys
from pathlib import Path

import pytest

from tests.harness.programs import missing, need_program
from tests.upgrade.releases import Release, Site


@pytest.fixture(scope="session")
def releases():
    need_program("mosquitto")
    if not (venv := os.environ.get("EDGESIGHT_RELEASED")):
        missing("EDGESIGHT_RELEASED does not name the released version's virtual environment")
    return {
        "released": Release(Path(venv).absolute() / "bin/python"),
        "current": Release(Path(sys.executable), os.environ.get("PYTHONPATH", "")),
    }


@pytest.fixture
def make_site(tmp_path, make_broker, make_daemon):
    """Makes a device, not yet started, whose keys and taught model come from the given release."""

    def make(release):
        broker = make_broker(persistence=True).start()
        return Site(tmp_path, broker, make_daemon(broker), release)

    return make
