"""A stand-in Edge TPU, and a small model with a twin that it can run."""

import subprocess
import uuid
from pathlib import Path

import cv2
import numpy as np

from agent.tflite.builder import GraphBuilder
from agent.tflite.graph import Quantization
from agent.tflite.writer import write_graph
from tests.harness.programs import need_program

COLOURS = ["red", "green", "blue"]


def build_library(folder):
    source = Path(__file__).with_name("libedgetpu.c")
    target = folder / "libedgetpu.so.1"
    subprocess.run([need_program("cc"), "-shared", "-fPIC", "-o", target, source], check=True)
    return target


class StandInTpu:
    """Processes started with `env` find it as libedgetpu, under a lock of its own.

    ok: works. unplugged: does not open, and aborts in use. wedged: does not open, and hangs in
    use. error: does not open, and fails in use. abort, hang: opens, and does that in use.
    segfault, segfault-on-open, segfault-on-compiled, segfault-in-litert: mismatched builds.
    """

    def __init__(self, folder, library):
        self.folder = folder
        self.library = folder / library.name
        folder.mkdir()
        self.library.symlink_to(library)
        (folder / "log").touch()
        self.become("ok")
        self.env = {
            "LD_LIBRARY_PATH": str(folder),
            "STAND_IN_TPU": str(folder),
            "EDGESIGHT_TPU_LOCK": f"edgesight-test-{uuid.uuid4().hex}",
        }

    def become(self, mode):
        (self.folder / "next").write_text(mode)
        (self.folder / "next").replace(self.folder / "mode")

    def events(self, kind):
        """The process id and the detail of each "open", "invoke" or "close" so far."""
        lines = [line.split(" ") for line in (self.folder / "log").read_text().splitlines()]
        return [(int(pid), detail) for pid, event, detail in lines if event == kind]


def colour_model(*, compiled=False):
    """Scores red, green and blue by their mean levels."""
    level = Quantization.of(1 / 256, 0)
    builder = GraphBuilder()
    image = builder.input((1, 16, 16, 3), "uint8", level)
    if compiled:
        scores = builder.tensor((1, 3), "uint8", level)
        builder.custom("edgetpu-custom-op", [image], [scores])
    else:
        scores = builder.mean(image)
    return write_graph(builder.finish(scores))


def write_files(folder):
    """The model, its twin and a red picture, each where nothing else finds it by itself."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, compiled in (("plain", False), ("compiled", True)):
        (folder / name).mkdir()
        (folder / name / "model.tflite").write_bytes(colour_model(compiled=compiled))
        (folder / name / "labels.txt").write_text("\n".join(COLOURS))
    picture = np.random.default_rng(0).integers(0, 60, (48, 64, 3), np.uint8)
    picture[..., 2] += 190
    cv2.imwrite(str(folder / "red.png"), picture)
    return folder
