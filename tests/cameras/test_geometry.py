"""Resolution, rotate, flip, crop and shared frames."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.config.camera import CameraSettings
from agent.video.frames import Frame, arrange
from tests.harness.cameras import Played, decoded
from tests.harness.models import blob_detector, blob_frame

_span = st.lists(st.integers(0, 10), min_size=2, max_size=2, unique=True).map(sorted)


@given(
    st.sampled_from([0, 90, 180, 270]),
    st.sampled_from(["none", "horizontal", "vertical", "both"]),
    _span,
    _span,
)
def test_the_order_is_rotate_then_flip_then_crop(rotate, flip, across, down):
    image = np.random.default_rng(0).integers(0, 255, (20, 30, 3), np.uint8)
    expected = np.rot90(image, -rotate // 90)
    expected = expected[:, ::-1] if flip in ("horizontal", "both") else expected
    expected = expected[::-1] if flip in ("vertical", "both") else expected
    row, column = (side // 10 for side in expected.shape[:2])
    expected = expected[down[0] * row : down[1] * row, across[0] * column : across[1] * column]
    crop = (across[0] / 10, down[0] / 10, across[1] / 10, down[1] / 10)
    settings = CameraSettings(source="0", rotate=rotate, flip=flip, crop=crop)
    frame = arrange(Frame(image, (30, 20), 0, 0, 0, 0), settings)
    assert np.array_equal(frame.image, expected)
    assert frame.size == expected.shape[1::-1]


def test_boxes_and_snapshots_refer_to_the_arranged_picture(make_daemon, broker, tmp_path):
    cv2.imwrite(str(tmp_path / "a.jpg"), blob_frame((160, 120, 480, 360), size=(1280, 960)))
    views = {
        "front": ({"source": tmp_path / "a.jpg"}, (1280, 960), (160, 120, 480, 360)),
        "small": ({"resolution": [320, 240]}, (320, 240), (40, 30, 120, 90)),
        "turned": ({"rotate": 90}, (960, 1280), (600, 160, 840, 480)),
        "flipped": ({"flip": "vertical"}, (1280, 960), (160, 600, 480, 840)),
        "cropped": ({"crop": [0, 0, 0.5, 0.5]}, (640, 480), (160, 120, 480, 360)),
        "all": (
            {"resolution": [640, 480], "rotate": 270, "flip": "horizontal", "crop": [0.5, 0, 1, 1]},
            (240, 640),
            (60, 400, 180, 560),
        ),
    }
    shared = {"source": "camera:front", "confirm": 0, "snapshot": {"annotate": False}}
    cameras = {name: {**shared, **settings} for name, (settings, *_) in views.items()}
    played = Played(make_daemon, broker, {"default": blob_detector(tmp_path / "m.tflite")}, cameras)
    for name, (_, size, box) in views.items():
        [result] = played.json(name, "result")
        assert tuple(result["size"]) == size
        assert result["results"][0]["box"] == pytest.approx(box, abs=max(size) / 50), name
        snapshot = decoded(played.heard(name, "snapshot")[0].payload)
        left, top, width, height = cv2.boundingRect((snapshot[..., 0] > 127).astype(np.uint8))
        assert snapshot.shape[1::-1] == size
        assert (left, top, left + width, top + height) == pytest.approx(box, abs=2), name
