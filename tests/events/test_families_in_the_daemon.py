"""Masks, poses and rotated boxes are tracked, and counted in zones and at lines."""

import math

import numpy as np
import pytest

from tests.harness.cameras import Played, write_video
from tests.models.exports import Export
from tests.models.test_yolo_kinds import WIDE, notes, table

PLACES = {
    "zones": {"mat": [[0.4, 0.5], [0.6, 0.5], [0.6, 1], [0.4, 1]]},
    "lines": {"gate": [[0.7, 0], [0.7, 1]]},
}
#: What follows the score: its value in the dark, and how much brightness adds.
FAMILIES = {
    "segment": ([1] * 32, [0] * 32, {}),
    "pose": ([0, 0.5, 0.9], [1, 0, 0], {"kpt_shape": [1, 3]}),
    "obb": ([math.pi / 6], [0], {}),
}


def follower(folder, task):
    """Its one object stands as far to the right as the picture is bright."""
    folder.mkdir()
    dark, gain, more = FAMILIES[task]
    rows = table("columns", 1, dark, box=(0, 0.5, 0.2, 0.4))
    slopes = table("columns", 1, gain, box=(1, 0, 0, 0))
    slopes[:, 4] = 0
    export = Export(WIDE)
    brightness = export.reshape(export.mean(export.image, range(4)), (1,))
    outputs = [export.add(export.mul(brightness, slopes), rows)]
    if task == "segment":
        outputs.append(export.fixed(np.ones((1, 16, 32, 32))))
    return export.save(folder, *outputs, inside=notes(task, 1, **more))


def across(finding):
    """The middle of the family's own shape."""
    if "keypoints" in finding:
        return finding["keypoints"][0]["x"]
    xs = [x for x, _ in finding.get("polygon") or finding["corners"]]
    return (min(xs) + max(xs)) / 2


def test_each_walks_through_a_zone_and_over_a_line(make_daemon, broker, tmp_path):
    frames = (np.full((128, 256, 3), level, np.uint8) for level in range(50, 230, 3))
    source = write_video(tmp_path / "dawn.mp4", frames)
    models = {task: follower(tmp_path / task, task) for task in FAMILIES}
    cameras = {task: {"source": source, "model": task, **PLACES} for task in FAMILIES}
    played = Played(make_daemon, broker, models, cameras)
    for task in FAMILIES:
        events = played.json(task, "event")
        kinds = [event["type"] for event in events]
        assert sorted(kinds) == ["appeared", "crossed", "entered", "gone", "left"], task
        assert events[kinds.index("entered")]["zone"] == "mat"
        assert events[kinds.index("crossed")]["direction"] == "right"
        (track,) = {event["track"] for event in events}
        for result in played.json(task, "result")[10:]:
            (finding,) = result["results"]
            left, _, right, _ = finding["box"]
            assert finding["track"] == track
            assert across(finding) == pytest.approx((left + right) / 2, abs=3), task
