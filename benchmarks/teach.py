"""Teaching from 200 pictures, against a script that only runs the backbone over them.

python -m benchmarks.teach [--rounds N]
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import cv2

from benchmarks.rig import ROOT, Figure
from tests.harness.programs import EDGESIGHT
from tests.teach.pictures import occupancy, save

PICTURES = 200


def save_frames(video: Path, folder: Path) -> None:
    numbers = [number for number in range(0, 1390, 5) if occupancy(number / 10)][:PICTURES]
    assert len(numbers) == PICTURES
    capture = cv2.VideoCapture(str(video))
    for number in range(numbers[-1] + 1):
        capture.grab()
        if number in numbers:
            save(folder / occupancy(number / 10) / f"{number}.jpg", capture.retrieve()[1])


def seconds(*command: object) -> float:
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, cwd=ROOT)
    return time.perf_counter() - started


@click.command(help=__doc__)
@click.option("--rounds", default=5, show_default=True)
def main(rounds: int) -> None:
    if not os.environ.get("EDGESIGHT_ZOO"):
        raise click.UsageError("EDGESIGHT_ZOO must name the folder of public models")
    zoo = Path(os.environ["EDGESIGHT_ZOO"]).absolute()
    backbone = zoo / "models/embedder/model.tflite"
    compileall.compile_dir(ROOT / "agent", quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        pictures, model = Path(scratch, "pictures"), Path(scratch, "room.tflite")
        save_frames(zoo / "videos/people.mp4", pictures)
        pairs = [
            (
                seconds(*EDGESIGHT, "teach", pictures, "--backbone", backbone, "-o", model),
                seconds(sys.executable, "benchmarks/peers/embed.py", backbone, pictures),
            )
            for _ in range(rounds)
        ]
    taught, bare = map(statistics.median, zip(*pairs, strict=True))
    detail = f"{taught:.2f} s against {bare:.2f} s, each a whole process on every core."
    name = f"Teaching from {PICTURES} pictures, against running the backbone over them"
    print(Figure(name, taught / bare, "×", 1.5, at_least=False, detail=detail))


if __name__ == "__main__":
    main()
