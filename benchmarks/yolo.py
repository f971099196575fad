"""What a 640×640 YOLO costs outside `invoke`: python -m benchmarks.yolo"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import cv2

from agent.config.model import ModelSettings
from agent.config.settings import InferenceSettings
from agent.model.loading import load_model
from agent.model.timing import time_stages
from benchmarks.rig import Figure

MODELS = {
    "YOLOv5n, uint8": "yolov5n-uint8",
    "YOLO26n, raw, channels first": "yolo26n-nchw",
    "YOLO26n, end to end": "yolo26n-end2end",
}


def measure(name, folder, image, frames, cache):
    model = load_model(ModelSettings(path=str(folder)), InferenceSettings(), cache, fitting="off")
    model.warm_up()
    _, stages = time_stages(model, image, lambda done: done < frames)
    before, invoke, after = (stages[stage].p50_ms for stage in ("preprocess", "invoke", "decode"))
    return Figure(
        f"{name}: preprocess + decode against invoke",
        100 * (before + after) / invoke,
        "%",
        10,
        at_least=False,
        detail=f"Medians of {frames} 720p frames: {before:.2f} + {after:.2f} ms, {invoke:.1f} ms",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100)
    frames = parser.parse_args().frames
    if "EDGESIGHT_ZOO" not in os.environ:
        sys.exit("set EDGESIGHT_ZOO to the folder of public models and videos")
    zoo = Path(os.environ["EDGESIGHT_ZOO"])
    image = cv2.resize(cv2.imread(str(zoo / "pictures/cats_and_dogs.jpg")), (1280, 720))
    with tempfile.TemporaryDirectory() as cache:
        for name, folder in MODELS.items():
            print(measure(name, zoo / "models" / folder, image, frames, Path(cache)), flush=True)


if __name__ == "__main__":
    main()
