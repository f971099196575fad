import contextlib
import json

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.model import tensors
from agent.support.errors import InputError
from agent.tflite.graph import EDGETPU_OPERATOR
from tests.harness.models import blob_detector, colour_classifier
from tests.harness.programs import edgesight
from tests.models.exports import (
    UNIT_UINT8,
    Export,
    found,
    frame,
    giving,
    load,
    picture,
    run_inspect,
)
from tests.models.test_detectors import LEFT, ssd


def rows(done):
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def test_guesses_stand_out_beside_their_settings(tmp_path):
    path = giving(tmp_path, [[0, 1]], name="in\x1b[2J", beside={"labels.txt": "cat\ndog"})
    shown = rows(run_inspect(path, "--set", "preprocess.mean=3"))
    assert "input in?[2J float32 [1, 32, 32, 3]" in shown
    assert "labels 2: cat, dog side file labels.txt" in shown
    assert "preprocess.mean 3 setting set" in shown
    assert any(row.startswith("preprocess.std 255 GUESS nothing in the file") for row in shown)


def test_operators_with_their_options_even_in_a_model_that_is_refused(tmp_path):
    export = Export()
    x = export.conv2d(export.image, np.ones((4, 3, 5, 3)), stride=(2, 1), activation="RELU6")
    x = export.depthwise_conv2d(x, np.ones((1, 3, 3, 4)), dilation=(1, 2), padding="VALID")
    x = export.transpose_conv(export.pool2d(x, "MAX", (2, 7)), np.ones((2, 4, 2, 4)), stride=2)
    path = export.save(tmp_path, x)
    done = run_inspect(path, "--ops")
    shown = "\n".join(rows(done))
    for wanted in (
        "CONV_2D [1, 16, 32, 4] filter 3×5, stride 2×1, dilation 1×1, padding SAME",
        "padding SAME, activation RELU6",
        "filter 3×3, stride 1×1, dilation 1×2, padding VALID",
        "MAX_POOL_2D [1, 7, 4, 4] filter 2×7, stride 2×7, padding VALID",
        "TRANSPOSE_CONV [1, 14, 8, 2] filter 4×2, stride 2×2, padding SAME",
        "Cannot be used: expected the outputs of a known",
    ):
        assert wanted in shown
    report = json.loads(run_inspect(path, "--ops", "--json").stdout)
    assert (done.exit_code, report["spec"]) == (0, None)
    assert report["operators"][0]["options"]["stride_h"] == 2


def test_what_a_compiled_model_leaves_on_the_cpu(tmp_path):
    export = Export(kind=UNIT_UINT8)
    (logits,) = export.custom(EDGETPU_OPERATOR, [export.image], [export.tensor((1, 3))])
    done = run_inspect(export.save(tmp_path, export.softmax(logits)))
    assert "Edge TPU; operators that stay on the CPU: 2 (1 DEQUANTIZE, 1 SOFTMAX)" in done.stdout


def test_try_finds_a_hidden_range_order_and_fit(tmp_path):
    """Class n wins when the input is nearest to its own colour, as BGR from -1 to 1."""
    colours = {"rust": (200, 90, 40), "sky": (60, 150, 220), "dusk": (70, 50, 90)}
    centres = np.array([rgb[::-1] for rgb in colours.values()]) / 127.5 - 1
    export = Export()
    miss = export.sub(export.reshape(export.mean(export.image), (1, 1, 3)), centres[None])
    logits = export.mul(export.mean(export.mul(miss, miss), (2,)), [-20.0])
    path = export.save(tmp_path, export.softmax(logits), beside={"labels.txt": "\n".join(colours)})
    images = {
        name: np.pad(frame(50, 50, rgb), ((0, 0), (50, 50), (0, 0)))
        for name, rgb in colours.items()
    }
    answers = [f"{picture(tmp_path / f'{n}.png', image)}={n}" for n, image in images.items()]
    pasted = yaml.safe_load(run_inspect(path, "--try", *answers).stdout.partition("settings:")[2])
    assert pasted == {"preprocess": {"fit": "crop", "color": "bgr", "mean": 127.5, "std": 127.5}}
    assert all(found(load(path, **pasted), image)[0][0] == n for n, image in images.items())
    with pytest.raises(InputError, match="no class 'skye'; the nearest is 'sky'"):
        run_inspect(path, "--try", f"{tmp_path}/sky.png=skye")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "an empty file"),
        (lambda content: b"<!doctype html>", "a web page"),
        (lambda content: content[:300], "damaged"),
    ],
)
def test_a_file_that_is_not_a_model_is_one_line(tmp_path, damage, message):
    path = colour_classifier(tmp_path / "model.tflite")
    path.write_bytes(damage(path.read_bytes()))
    done = edgesight("inspect", path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert str(path) in done.stderr and message in done.stderr


@pytest.fixture(scope="module")
def sound_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    paths = (
        colour_classifier(folder / "colours.tflite", dtype="int8"),
        blob_detector(folder / "blobs.tflite"),
        ssd(folder, [(0, 0.9, LEFT)]),
    )
    return folder / "damaged.tflite", [path.read_bytes() for path in paths]


@settings(max_examples=200)
@given(seed=st.integers(0, 2**32))
def test_damage_anywhere_gives_a_report_or_one_line(sound_models, seed):
    (path, contents), random = sound_models, np.random.default_rng(seed)
    content = np.frombuffer(contents[seed % len(contents)], np.uint8).copy()
    content[random.integers(8, len(content), 3)] = random.choice([0, 1, 2, 4, 127, 255], 3)
    path.write_bytes(content.tobytes())
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(InputError):
        # A process for each would be slow, and what it answers is not under test.
        patch.setattr(tensors, "probe", refuse_to_run)
        assert "Tensors" in run_inspect(path, "--ops").stdout
        assert json.loads(run_inspect(path, "--ops", "--json").stdout)["schema"] == 1


def refuse_to_run(*_):
    raise InputError("does not run")
