"""Runs scripts under MediaPipe, which is best kept in an environment of its own."""

import importlib.util
import json
import os
import subprocess
import sys

from tests.harness.programs import missing


def run_with_mediapipe(script, *arguments):
    """What the script prints, parsed as JSON."""
    python = os.environ.get("EDGESIGHT_MEDIAPIPE_PYTHON")
    if not python and not importlib.util.find_spec("mediapipe"):
        missing("needs mediapipe, or EDGESIGHT_MEDIAPIPE_PYTHON naming a Python that has it")
    command = [python or sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
