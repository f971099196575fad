"""The package works away from the checkout."""

import json
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import cv2
import pytest

from tests.harness.models import colour_classifier, colour_frame

ROOT = Path(__file__).parents[2]


def pip(python, *arguments):
    subprocess.run([python, "-m", "pip", "--quiet", *arguments], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip(sys.executable, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    wanted = {
        path.relative_to(ROOT).as_posix()
        for package in ("agent", "edgesight")
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert wanted <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_installs_and_runs_elsewhere(origin, wheel, tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    pip(
        tmp_path / "venv/bin/python",
        "install",
        wheel if origin == "wheel" else f"git+file://{ROOT}",
    )
    colour_classifier(tmp_path / "colours.tflite")
    cv2.imwrite(str(tmp_path / "blue.png"), colour_frame("blue"))
    infer = ["venv/bin/edgesight", "infer", "colours.tflite", "blue.png", "--json"]
    answer = json.loads(subprocess.check_output(infer, cwd=tmp_path))
    assert answer["results"][0]["label"] == "blue"
