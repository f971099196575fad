"""What tiles find of distant people, and what the motion gate saves of their cost."""

import argparse
import csv
import json
import os
import resource
import subprocess
from collections import defaultdict
from pathlib import Path

from benchmarks.rig import Figure, rig
from tests.harness.zoo import overlap

SEQUENCE = "tracks/TUD-Stadtmitte"
FRAME = (1920, 1080)
HALF_SIZE = (320, 240)
#: In the middle, the people stand on the seam between the two rows of tiles.
MIDDLE = (800, 420)
LEAST_OVERLAP = 0.4


def film(zoo, path, corner):
    place = "scale={}:{},pad={}:{}:{}:{}:gray".format(*HALF_SIZE, *FRAME, *corner)
    encoding = ["-c:v", "libx264", "-preset", "veryfast", "-crf", "12", "-pix_fmt", "yuv420p"]
    source = zoo / f"{SEQUENCE}.mp4"
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", source, "-vf", place, *encoding, path], check=True
    )
    return path


def read_truth(zoo, corner):
    """Each frame's boxes, by its number from 0."""
    truth = defaultdict(list)
    for row in csv.reader((zoo / f"{SEQUENCE}.txt").read_text().splitlines()):
        left, top, width, height = (float(value) / 2 for value in row[2:6])
        left, top = left + corner[0], top + corner[1]
        truth[int(row[0]) - 1].append((left, top, left + width, top + height))
    return truth


def score(results, truth):
    """Recall and precision. The best findings choose their true box first."""
    right = 0
    for result in results:
        unfound = list(truth[result["frame"]])
        for finding in result["results"]:
            shares = [overlap(finding["box"], box) for box in unfound]
            if max(shares, default=0) >= LEAST_OVERLAP:
                del unfound[shares.index(max(shares))]
                right += 1
    found = sum(len(result["results"]) for result in results)
    return right / sum(map(len, truth.values())), right / max(found, 1)


def run(rig, model, video, **camera):
    """The results of every frame, and the CPU seconds of the whole run of the daemon."""
    daemon = rig.daemon(model, source=video, realtime=False, **camera)
    daemon.configure(models={"default": {"path": model, "classes": ["person"]}})
    subscriber = rig.broker.subscriber(daemon.topic("#"))
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    assert daemon.start().wait(600) == 0, daemon.log
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    subscriber.wait(daemon.topic("camera/front/summary"), lambda seen: not seen["available"])
    results = [
        json.loads(each.payload) for each in subscriber.on(daemon.topic("camera/front/result"))
    ]
    subscriber.close()
    return results, seconds


def figures(rig, corner):
    zoo = Path(os.environ["EDGESIGHT_ZOO"]).absolute()
    [model] = (zoo / "models/yolov8n-int8").glob("*.tflite")
    video, truth = film(zoo, rig.folder / "distant.mp4", corner), read_truth(zoo, corner)
    # The first run also tunes the model.
    plain = score(run(rig, model, video)[0], truth)[0]
    costs = {}
    for motion in (False, True):
        results, costs[motion] = run(rig, model, video, tiles=[3, 2], motion=motion)
        recall, precision = score(results, truth)
        name = f"Tiles 3×2{' with motion' * motion}"
        yield Figure(f"{name}, recall", recall, "", 0.75, True, f"{plain:.3f} without tiles")
        yield Figure(f"{name}, precision", precision, "", 0.99, True)
    detail = f"{costs[True]:.1f} s against {costs[False]:.1f} s, start-up included"
    yield Figure("Tiles, gated to ungated CPU", costs[True] / costs[False], "×", 0.5, False, detail)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corner", type=int, nargs=2, default=MIDDLE, metavar=("LEFT", "TOP"))
    corner = parser.parse_args().corner
    with rig() as made:
        for figure in figures(made, corner):
            print(figure, flush=True)
