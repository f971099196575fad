"""`edgesight capture`, with and without a daemon that holds the camera."""

import json
import shutil

import cv2
import numpy as np
import pytest

from agent.daemon.control import ask_state
from tests.harness.cameras import write_video
from tests.harness.models import BGR, colour_classifier, colour_frame
from tests.harness.programs import edgesight
from tests.harness.waiting import wait_until
from tests.teach.pictures import save
from tests.teach.running import teach

RIGHT_HALF = [0.5, 0, 1, 1]


@pytest.fixture
def video(tmp_path):
    """Blue on the left. On the right, a second of red and then one of green."""
    red, green = (np.hstack([colour_frame("blue"), colour_frame(c)]) for c in ("red", "green"))
    return write_video(tmp_path / "light.avi", [red] * 10 + [green] * 10, fps=10)


def configure(folder, **cameras):
    config = {"state_dir": str(folder / "state"), "cameras": cameras}
    (folder / "config.yaml").write_text(json.dumps(config, default=str))
    return folder / "config.yaml"


def colours(done, folder):
    """Of the pictures that the command says it saved."""
    pictures = [cv2.imread(str(folder / line)) for line in done.stdout.splitlines()]
    assert {picture.shape for picture in pictures} == {(48, 64, 3)}, done.stderr
    return [list(BGR)[2 - picture.mean(axis=(0, 1)).argmax()] for picture in pictures]


def test_a_shared_camera_is_cropped_and_sampled_by_its_own_time(tmp_path, video):
    configure(tmp_path, wide={"source": video}, light={"source": "camera:wide", "crop": RIGHT_HALF})
    (tmp_path / "pictures/Lit").mkdir(parents=True)
    done = edgesight("capture", " lit", "--camera", "light", "--interval", 0.55, cwd=tmp_path)
    assert colours(done, tmp_path) == ["red", "red", "green", "green"]
    assert (done.returncode, done.stderr) == (0, "camera light ended after 4 of 20 pictures\n")

    more = edgesight("capture", "lit", "--camera", "light", "--count", 1, cwd=tmp_path)
    assert (more.returncode, more.stderr) == (0, "")
    assert len(list(tmp_path.glob("pictures/Lit/*"))) == 5


def test_a_daemon_with_no_model_yet_takes_the_pictures(tmp_path, video, broker, make_daemon):
    camera = {"source": video, "loop": True, "crop": RIGHT_HALF}
    daemon = make_daemon(broker, cameras={"light": camera}).start()
    wait_until(lambda: ask_state(daemon.state_dir))
    # From here on, only the daemon knows where the camera is.
    daemon.configure(cameras={"light": {**camera, "source": tmp_path / "absent.avi"}})
    options = ("-c", daemon.config_path, "--count", 3, "--interval", 0.1)
    done = edgesight("capture", "lit", *options, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert [colour != "blue" for colour in colours(done, tmp_path)] == [True] * 3


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["lit"], 2, "--camera: expected one of front, back, found nothing"),
        (["../lit", "--camera", "front"], 2, "LABEL: expected a bare file name"),
        (["lit", "--camera", "back"], 1, "camera back: "),
    ],
)
def test_refusals_are_one_line(tmp_path, video, arguments, status, message):
    configure(tmp_path, front={"source": video}, back={"source": tmp_path / "absent.avi"})
    done = edgesight("capture", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert message in done.stderr
    assert not (tmp_path / "pictures").exists()


def test_unsure_frames_can_be_sorted_in_for_another_round(tmp_path, broker, make_daemon):
    backbone, model = colour_classifier(tmp_path / "backbone.tflite"), tmp_path / "light.tflite"
    save(tmp_path / "pictures/stop/0.png", colour_frame("red"))
    save(tmp_path / "pictures/go/0.png", colour_frame("green"))
    save(tmp_path / "amber.png", np.full((48, 64, 3), (0, 245, 240), np.uint8))

    def look():
        camera = {"source": tmp_path / "amber.png", "save": {"unsure": [0, 0.8]}}
        heard = broker.subscriber()
        daemon = make_daemon(broker, models={"light": {"path": model}}, cameras={"front": camera})
        assert daemon.start().wait() == 0
        result = heard.wait(daemon.topic("camera/front/result"))
        return result["results"][0]["label"], list(daemon.state_dir.glob("pictures/front/*.jpg"))

    teach(tmp_path / "pictures", backbone, model)
    label, [unsure] = look()
    assert label == "go"
    shutil.move(unsure, tmp_path / "pictures/stop")
    teach(tmp_path / "pictures", backbone, model)
    assert look() == ("stop", [])
