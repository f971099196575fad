"""How closely each rewrite of a uint8 model follows the original, over the zoo's videos.

python -m benchmarks.agreement [--every N]
"""

import os
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import click
import cv2
import numpy as np

from agent.config.model import ModelSettings
from agent.model.bundle import locate
from agent.model.describe import describe
from agent.model.families.registry import make_decoder
from agent.model.findings import Finding, Findings
from agent.model.preprocess.preprocessor import Preprocessor
from agent.runtime.session import Session
from agent.runtime.tuning.variants import REWRITES
from agent.support.paths import cache_dir
from agent.tflite.reader import read_graph
from agent.tflite.writer import write_graph
from tests.harness.zoo import overlap as box_overlap

MODELS = {
    "SSD MobileNet v1": "ssd-metadata",
    "MobileNet v2": "mobilenet-v2-uint8",
    "MobileNet v1 0.25": "mobilenet-v1-uint8-metadata",
}
CONFIDENT = 0.5
SAME_BOX = 0.5


@dataclass
class Tally:
    frames: int = 0
    same_top: int = 0
    confident: int = 0
    kept: int = 0
    moves: list[float] = field(default_factory=list)

    def add(self, original: Findings, rewritten: Findings) -> None:
        """A confident class is kept if it stays first; a confident object, if it is still found."""
        self.frames += 1
        self.same_top += original[0].index == rewritten[0].index
        for rank, finding in enumerate(original):
            twins = [other for other in rewritten if is_same(finding, other)]
            twin = max(twins, key=lambda other: overlap(finding, other), default=None)
            if finding.score >= CONFIDENT:
                self.confident += 1
                self.kept += twin is not None and (bool(finding.box) or twin is rewritten[0])
            if twin and (rank == 0 or finding.score >= CONFIDENT):
                self.moves.append(abs(twin.score - finding.score))

    def cells(self) -> list[str]:
        return [
            f"{self.same_top} of {self.frames}",
            f"{self.kept} of {self.confident}",
            f"{statistics.mean(self.moves):.3f}",
            f"{max(self.moves):.3f}",
        ]


def overlap(first: Finding, second: Finding) -> float:
    return box_overlap(first.box, second.box) if first.box and second.box else 1.0


def is_same(first: Finding, second: Finding) -> bool:
    return first.index == second.index and overlap(first, second) >= SAME_BOX


def frames(zoo: Path, every: int) -> Iterator[np.ndarray]:
    for path in sorted(zoo.glob("videos/*.mp4")):
        video, index = cv2.VideoCapture(str(path)), 0
        while video.grab():
            if index % every == 0:
                yield video.retrieve()[1]
            index += 1


def compare(model: Path, zoo: Path, every: int) -> dict[str, Tally]:
    settings = ModelSettings(path=str(model), threshold=0.0, top_k=20)
    spec = describe(locate(model, cache_dir()), settings)
    preprocessor, decoder = Preprocessor(spec), make_decoder(spec)
    graph = read_graph(model.read_bytes())
    shipped = Session(model)
    sessions = {name: Session(write_graph(rewrite(graph))) for name, rewrite in REWRITES.items()}

    def findings(session: Session, frame: np.ndarray) -> Findings:
        placement = preprocessor.write(frame, session.input())
        session.invoke()
        return decoder.find(session.outputs(), placement, frame.shape[1::-1])

    tallies = {name: Tally() for name in sessions}
    for frame in frames(zoo, every):
        original = findings(shipped, frame)
        for name, session in sessions.items():
            tallies[name].add(original, findings(session, frame))
    return tallies


@click.command(help=__doc__)
@click.option("--every", default=10, show_default=True, help="Take one frame in this many.")
def main(every: int) -> None:
    if not os.environ.get("EDGESIGHT_ZOO"):
        raise click.UsageError("EDGESIGHT_ZOO must name the folder of public models")
    zoo = Path(os.environ["EDGESIGHT_ZOO"])
    print(
        "| Model | Variant | Same top class | Confident results kept | Score moved, mean | Most |"
    )
    print("|---|---|---|---|---|---|")
    for title, folder in MODELS.items():
        for name, tally in compare(zoo / "models" / folder / "model.tflite", zoo, every).items():
            print("|", " | ".join([title, name, *tally.cells()]), "|", flush=True)


if __name__ == "__main__":
    main()
