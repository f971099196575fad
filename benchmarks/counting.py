"""How well people are counted across lines, against MOTChallenge's ground truth."""

from collections import defaultdict

from agent.config.camera import CameraSettings

LINES = {f"x{tenth}": ((tenth / 10, 0.0), (tenth / 10, 1.0)) for tenth in range(2, 9)}
CAMERA = CameraSettings(source="0", lines=LINES)
#: The width of the frames that a sequence's truth is given in, where the video is smaller.
TRUTH_WIDTHS = {"MOT16-09": 1920}


def true_crossings(truth, width, fps):
    """The seconds at which a box's centre clears each line by a tenth of the box's width."""
    crossings, sides = defaultdict(list), {}
    rows = sorted(tuple(map(float, row.split(","))) for row in truth.read_text().split())
    for frame, person, left, _, box_width, _, counts, *_ in rows:
        for name, ((x, _), _) in LINES.items():
            beyond = left + box_width / 2 - x * TRUTH_WIDTHS.get(truth.stem, width)
            if counts and abs(beyond) >= box_width / 10:
                side = "right" if beyond > 0 else "left"
                if sides.setdefault((person, name), side) != side:
                    crossings[name, side].append((frame - 1) / fps)
                sides[person, name] = side
    return crossings


def matched(truths, counted):
    """How many can be paired within a second. Both are in order of time."""
    pairs, waiting = 0, list(counted)
    for moment in truths:
        waiting = [other for other in waiting if other >= moment - 1]
        if waiting and waiting[0] <= moment + 1:
            pairs, waiting = pairs + 1, waiting[1:]
    return pairs
