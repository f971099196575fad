"""The recipe in docs/teach.md, with a video for the camera and the zoo's copy of the backbone."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np

from agent.config.documents import parse_document
from tests.harness.cameras import write_video
from tests.harness.programs import EDGESIGHT, edgesight

PAGE = (Path(__file__).parents[2] / "docs/teach.md").read_text()


def door(height, seconds=20):
    """A frame for each second of a pale door, raised by `height` pixels."""
    frames = np.random.default_rng(height).integers(80, 100, (seconds, 120, 160, 3), np.uint8)
    frames[:, 20:100, 40:120] //= 4
    frames[:, 20 : 100 - height, 40:120] += 190
    return list(frames)


def has_the_sensors(discovery):
    names = {(e["platform"], e.get("name", "").lower()) for e in discovery["components"].values()}
    return {("binary_sensor", "door open"), ("sensor", "door class")} <= names


def test_from_an_empty_folder_to_a_home_assistant_sensor(zoo, broker, tmp_path):
    [text] = re.findall(r"```yaml\n(.*?)```", PAGE, re.S)
    config, camera = parse_document(text, "config.yaml"), tmp_path / "camera.avi"
    config["mqtt"]["url"] = broker.url
    config["cameras"]["door"] |= {"source": str(camera), "loop": True}
    config["state_dir"] = "state"
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    (tmp_path / "embedder").symlink_to(zoo / "models/embedder")
    heard = broker.subscriber()

    *commands, run = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.S)).splitlines()
    for command, scene in zip(commands, (door(0), door(70), door(0)), strict=True):
        write_video(camera, scene, fps=1)
        done = edgesight(*shlex.split(command)[1:], cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert len(list(tmp_path.glob("pictures/*/*.jpg"))) == 40

    write_video(camera, door(65), fps=1)
    with subprocess.Popen([*EDGESIGHT, *shlex.split(run)[1:]], cwd=tmp_path) as daemon:
        try:
            event = heard.wait("edgesight/garage/camera/door/event")
            heard.wait("homeassistant/device/edgesight_garage/config", has_the_sensors)
        finally:
            daemon.terminate()
    assert (event["type"], event["label"]) == ("changed", "open")
