"""The footfall recipe, with the real daemon and detector."""

import csv
import shlex

import cv2
import numpy as np

from tests.harness.cameras import write_video
from tests.harness.programs import edgesight
from tests.harness.waiting import free_port, wait_until
from tests.home.recipes import sections, ssd_from
from tests.newcomer.pages import Section


def film_passers(zoo, path, ways):
    """A picture of someone slides across the line, once for each of `ways`."""
    video = cv2.VideoCapture(str(zoo / "videos/people.mp4"))
    video.set(cv2.CAP_PROP_POS_MSEC, 14_000)
    scene = video.read()[1]
    frames = []
    for way in ways:
        for shift in range(-220, 221, 20)[:: 1 if way == "right" else -1]:
            moved = np.float32([[1, 0, shift], [0, 1, 0]])
            frames.append(cv2.warpAffine(scene, moved, (768, 432), borderMode=cv2.BORDER_REPLICATE))
        frames += [np.full_like(scene, 150)] * 30
    return write_video(path, frames)


def test_people_are_counted_each_way_through_a_restart(zoo, broker, make_daemon, tmp_path):
    listener = broker.subscriber()
    for number, ways in enumerate([("right", "left"), ("right",)]):
        recipe = sections("footfall.yaml", broker.url) | {"web": {"port": free_port()}}
        ssd_from(zoo, recipe["models"]["default"])
        film = film_passers(zoo, tmp_path / f"{number}.avi", ways)
        recipe["cameras"]["entrance"].update(source=film, realtime=False)
        daemon = make_daemon(broker, state_dir=tmp_path / "state", **recipe).start()
        assert daemon.wait() == 0, daemon.log
    summary = daemon.topic("camera/entrance/summary")
    totals = {"door": {"left": 1, "right": 2}}
    wait_until(
        lambda: listener.json(summary)[-1]["lines"] == totals, lambda: listener.json(summary)
    )

    command = Section("docs/recipes.md", "A footfall").command("edgesight events")
    command = command.partition(">")[0].replace("footfall.yaml", str(daemon.config_path))
    table = edgesight(*shlex.split(command)[1:]).stdout.splitlines()
    counted = {"left": 0, "right": 0}
    for row in csv.DictReader(table):
        counted[row["direction"]] += int(row["count"])
    assert counted == totals["door"]
    assert not (tmp_path / "state/pictures").exists()
