import pytest

from agent.daemon.web.server import run_web
from tests.harness.device import StandInDevice
from tests.harness.waiting import free_port, listening, wait_until


@pytest.fixture
def serve(loop, tmp_path):
    """Starts the page for a stand-in device, on loopback."""

    def start(web=None, *, wait=True, **sections):
        device = StandInDevice(tmp_path, web={"port": free_port(), **(web or {})}, **sections)
        device.port = device.settings.web.port
        device.server = loop.start(run_web(device))
        if wait:
            wait_until(lambda: listening(device.port), "the page")
        return device

    return start
