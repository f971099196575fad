"""`edgesight.load`, and the model that it gives."""

import json
from concurrent.futures import ThreadPoolExecutor

import cv2
import msgspec
import numpy as np
import pytest

import edgesight
from tests.harness.models import blob_detector, blob_frame, colour_classifier, colour_frame
from tests.harness.zoo import case_settings, check_case, zoo_cases


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "colours.tflite"
    colour_classifier(path)
    return path


@pytest.fixture(scope="module")
def model(colours):
    return edgesight.load(colours, tune=False, top_k=np.int64(1))


def test_every_public_name_exists():
    assert all(getattr(edgesight, name) for name in edgesight.__all__)
    assert not hasattr(edgesight, "nothing")


def test_arrays_views_and_paths_give_the_same_answer(model, tmp_path):
    blue, path = colour_frame("blue"), tmp_path / "blue.png"
    cv2.imwrite(str(path), blue)
    blue.flags.writeable = False
    views = (colour_frame("red")[..., ::-1], blue[::2, 3:], np.asfortranarray(blue), blue[:1, :1])
    for picture in (blue, path, str(path), *views):
        assert [finding.label for finding in model(picture)] == ["blue"]
    assert (model.task, model.labels) == ("classification", ("red", "green", "blue"))


def test_boxes_are_in_pixels_of_a_colour_or_grey_picture(tmp_path):
    blob_detector(tmp_path / "blob.tflite")
    detector = edgesight.load(tmp_path / "blob.tflite", tune=False)
    frame = blob_frame((80, 60, 160, 120))
    (finding,) = detector(frame)
    assert finding.box == pytest.approx((80, 60, 160, 120), abs=20)
    assert list(detector(frame[..., 0])) == list(detector(frame[..., :1])) == [finding]
    assert not detector(blob_frame())


def test_threads_share_a_model(model):
    names = ["red", "green", "blue"] * 50
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda name: model(colour_frame(name))[0].label, names)) == names


@pytest.mark.parametrize(
    ("picture", "found"),
    [
        (None, "found None"),
        (np.zeros((8, 8, 3), np.float32), "found float32"),
        (np.zeros((8, 8, 4), np.uint8), r"\(8, 8, 4\)"),
        (np.zeros((1, 8, 8, 3), np.uint8), r"\(1, 8, 8, 3\)"),
        (np.zeros((0, 8, 3), np.uint8), r"\(0, 8, 3\)"),
        ("missing.jpg", "missing.jpg"),
    ],
)
def test_a_bad_picture_is_named(model, picture, found):
    with pytest.raises(edgesight.InputError, match=found):
        model(picture)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"treshold": 0.5}, "treshold: unknown key; the nearest is threshold"),
        ({"threshold": 60}, "threshold: expected a number from 0 to 1, found 60"),
        ({"threads": 0}, "threads: expected"),
        ({"labels": object()}, "found object"),
        ({"catalog": "ssd"}, "first argument"),
    ],
)
def test_a_bad_setting_is_named(colours, settings, message):
    with pytest.raises(edgesight.InputError, match=message):
        edgesight.load(colours, **settings)


@pytest.mark.parametrize("name", ["missing.zip", "", None, __file__])
def test_what_is_no_model_is_refused(name):
    with pytest.raises(edgesight.InputError, match="expected"):
        edgesight.load(name)


@pytest.mark.slow
@pytest.mark.parametrize("case", zoo_cases())
def test_real_exports(zoo, case):
    model = edgesight.load(zoo / case["model"], tune=False, **case_settings(case))
    height, width = cv2.imread(str(zoo / case["picture"])).shape[:2]
    results = json.loads(msgspec.json.encode(list(model(zoo / case["picture"]))))
    check_case(case, {"results": results, "size": [width, height]}, zoo)
