"""Improving a device's model from afar: save, pull, teach, measure, shadow, promote."""

import json

import cv2
import pytest

from agent.fleet.keys import write_key_pair
from tests.harness.cameras import write_video
from tests.harness.models import colour_classifier
from tests.harness.programs import edgesight
from tests.harness.waiting import wait_until
from tests.teach.pictures import save
from tests.teach.test_recipe import door

OPEN, CLOSED = range(50, 80, 3), range(0, 20, 2)


@pytest.mark.slow
def test_unsure_pictures_teach_a_model_that_replaces_the_old(zoo, broker, make_daemon, tmp_path):
    def run(*arguments):
        done = edgesight(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    write_key_pair(tmp_path)
    afar = ("--key", "edgesight.key", "--broker", broker.url)
    frames = [door(height, 1)[0] for height in (*CLOSED, *OPEN)]
    write_video(tmp_path / "camera.avi", frames, fps=5)
    # It goes by colour, so it has no idea.
    old = colour_classifier(tmp_path / "old.tflite", ("closed", "open", "ajar"))
    daemon = make_daemon(
        broker,
        updates={
            "trusted_keys": [tmp_path / "edgesight.pub"],
            "allow": ["pictures"],
            "probation": 1,
        },
        models={"default": {"path": old, "classes": ["closed", "open"]}},
        cameras={"door": {"source": tmp_path / "camera.avi", "loop": True, "max_fps": 0}},
    )
    heard = broker.subscriber()
    daemon.start()
    heard.wait(daemon.topic("camera/door/result"))

    run("push", "porch", "--set", "cameras.door.save={unsure: [0, 0.8], interval: 0}", *afar)
    wait_until(lambda: len(list(daemon.state_dir.glob("pictures/door/*.jpg"))) > 2 * len(frames))
    run("remote", "porch", "pull", "-o", "pictures", "--unsure", "--since", "7d", *afar)
    pulled = list(tmp_path.glob("pictures/*/*.jpg"))
    assert len(frames) / 2 < len(pulled) <= len(frames), "the second time round, all are copies"

    for path in pulled:
        right = (
            tmp_path / "pictures" / ("open" if cv2.imread(str(path))[70, 80, 0] < 99 else "closed")
        )
        right.mkdir(exist_ok=True)
        path.rename(right / path.name)
    (tmp_path / "pictures/clip.mp4").touch()
    run("teach", "pictures", "--backbone", zoo / "models/embedder", "-o", "new.tflite")
    assert json.loads(run("eval", "new.tflite", "pictures", "--no-tune", "--json"))["accuracy"] == 1
    for label, height in (("closed", 5), ("open", 66)):
        save(tmp_path / f"unseen/{label}/0.jpg", door(height, 1)[0])
    run("eval", "new.tflite", "unseen", "--against", old, "--min", "1", "--no-tune")

    shadow = ("--model", "new.tflite", "--shadow", "1d", "--timeout", "0")
    assert edgesight("push", "porch", *shadow, *afar, cwd=tmp_path).returncode == 3
    wait_until(lambda: list(daemon.state_dir.glob("pictures/door/*_differs_*.jpg")))
    assert "version 2 shadow" in run("fleet", "--broker", broker.url)
    run("promote", "porch", *afar)
    for label in ("open", "closed"):
        heard.wait(
            daemon.topic("camera/door/event"),
            lambda event, label=label: (event["config_version"], event["label"]) == (3, label),
        )
