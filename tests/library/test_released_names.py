"""Programs that import from the first release keep working."""

import importlib
import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest

#: Each module of the first release, with its public names and their parameters.
RELEASED = json.loads((Path(__file__).parents[1] / "fixtures" / "names-v1.json").read_text())
#: Things that no longer exist under any name, by module. Functions and classes of
#: agent.config, messages, model and tflite have their parameters recorded, and may never go.
GONE = {
    "agent.link.connection": "Unacknowledged",
    "agent.link.symptoms": "SAFE_BYTES PROMPT_SECONDS REMEMBER_SECONDS PacketLimit",
    "agent.vision.camera": "EARLY_SHARE",
    "agent.vision.sources.stream": "WAITED_SECONDS CATCH_UP_SECONDS",
    "agent.vision.sources.video": "open_ffmpeg frame_size",
}


def parameters(thing):
    return list(inspect.signature(thing).parameters.values())


def faults_of(owner, name, released):
    if not hasattr(owner, name):
        yield f"{name} is missing"
        return
    thing = getattr(owner, name)
    if "parameters" in released:
        now = parameters(thing)
        places = [each.name for each in now if each.kind is not each.KEYWORD_ONLY]
        old = released["parameters"] + released["keywords"]
        required = {each.name for each in now if each.default is each.empty}
        if (
            places[: len(released["parameters"])] != released["parameters"]
            or not set(old) <= {each.name for each in now}
            or not required <= set(released["required"])
        ):
            yield f"{name} took {old}, and now takes {inspect.signature(thing)}"
    for member, was in released.get("members", {}).items():
        yield from (f"{name}.{fault}" for fault in faults_of(thing, member, was))


def test_every_released_name_is_there_with_its_arguments():
    faults = []
    for path, names in RELEASED.items():
        module = importlib.import_module(path)
        for name, released in names.items():
            if name not in GONE.get(path, "").split():
                faults += [f"{path}: {fault}" for fault in faults_of(module, name, released)]
            elif released or hasattr(module, name):
                faults.append(f"{path}: {name} may not be listed as gone")
    assert not faults, "\n".join(faults)


def test_an_old_path_gives_the_very_same_thing():
    from agent.model.label_files import parse_labels as released

    from agent.model.labels.files import parse_labels as today

    assert released is today


def test_an_unknown_name_is_still_an_error():
    with pytest.raises(ImportError):
        from agent.vision.frames import Nothing  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import agent.vision.nothing  # noqa: F401


def test_old_paths_work_in_a_fresh_program_in_each_form():
    program = """
from agent.vision import frames
from agent.vision.sources.pictures import *
import agent.model.preprocess
print(frames.Frame.__name__, read_picture.__name__, agent.model.preprocess.Preprocessor.__name__)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["Frame", "read_picture", "Preprocessor"], done.stderr
