"""The walk-through from its config to the notification, with the commands as printed."""

import json
import os
import queue
import shlex
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import cv2
import pytest

from agent.config.documents import parse_document
from agent.support.paths import SYSTEM_STATE
from tests.harness.cameras import decoded
from tests.harness.programs import edgesight, need_program
from tests.harness.waiting import PATIENCE, free_port, wait_until
from tests.home.recipes import ssd_from
from tests.newcomer.pages import Section

PAGE = "docs/first-device.md"


@pytest.fixture
def notified(broker, tmp_path):
    """Runs notify.sh towards a stand-in for ntfy. Gives a queue of what that is sent."""
    sent = queue.Queue()

    class Ntfy(BaseHTTPRequestHandler):
        def do_PUT(self):
            sent.put(
                (self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"])))
            )
            self.send_response(200)
            self.end_headers()

    need_program("curl")
    subscribe = f"{need_program('mosquitto_sub')} -h 127.0.0.1 -p {broker.port}"
    script = Section(PAGE, "5").file("notify.sh").replace("mosquitto_sub", subscribe)
    with HTTPServer(("127.0.0.1", 0), Ntfy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = ["sh", "-c", script, "notify.sh", f"http://127.0.0.1:{server.server_port}/NAME"]
        direct = os.environ | {"no_proxy": "127.0.0.1"}
        with subprocess.Popen(command, cwd=tmp_path, env=direct, start_new_session=True) as shell:
            yield sent
            os.killpg(shell.pid, signal.SIGKILL)
        server.shutdown()


@pytest.mark.slow
def test_a_visitor_reaches_the_phone(zoo, broker, make_daemon, notified, tmp_path):
    video = cv2.VideoCapture(str(zoo / "videos/people.mp4"))
    video.set(cv2.CAP_PROP_POS_MSEC, 14_000)
    cv2.imwrite(f"{tmp_path}/visitor.png", video.read()[1])
    config = parse_document(Section(PAGE, "3").file("config.yaml"), PAGE)
    # Without it, commands under sudo look for the service's state in root's home.
    assert config.pop("state_dir") == str(SYSTEM_STATE)
    config |= {"id": config.pop("device")["id"], "web": {"port": free_port()}}
    config["mqtt"]["url"] = broker.url
    ssd_from(zoo, config["models"]["default"])
    config["cameras"]["front"].update(source=tmp_path / "visitor.png", loop=True)
    daemon = make_daemon(broker, **config).start()

    path, headers, picture = notified.get(timeout=PATIENCE)
    assert (path, headers["Title"]) == ("/NAME", "Someone is on the steps")
    assert decoded(picture).shape == (432, 768, 3)

    def printed(step, name):
        command = Section(PAGE, step).command(f"sudo edgesight {name}")
        command = command.replace("/etc/edgesight/config.yaml", str(daemon.config_path))
        done = edgesight(*shlex.split(command)[2:])
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    printed("3", "check")
    assert "No check failed." in printed("3", "doctor")
    (promised,) = Section(PAGE, "4").quoted("person .*?")
    wait_until(lambda: promised in printed("4", "events"), lambda: printed("4", "events"))

    edgesight("doctor", "--report", "-c", daemon.config_path, cwd=tmp_path)
    report = json.loads((tmp_path / "edgesight-report.json").read_text())
    assert report["cameras"]["set_up"]["front"]["in_daemon"]["size"] == [768, 432]
    assert report["models"]["default"]["in_daemon"]["state"] == "running"
