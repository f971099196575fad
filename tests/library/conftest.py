from types import SimpleNamespace

import pytest

from tests.harness.cameras import write_video
from tests.harness.models import blob_detector, blob_frame


@pytest.fixture
def porch(broker, make_daemon, tmp_path):
    """A real device, before whose camera a blob comes and goes."""
    model, video = tmp_path / "blob.tflite", tmp_path / "blob.mp4"
    blob_detector(model)
    write_video(video, [blob_frame((80, 60, 160, 120))] * 6 + [blob_frame()] * 6)
    heard = broker.subscriber()
    camera = {"source": video, "loop": True, "max_fps": 10, "confirm": 0, "hold": 0.2}
    make_daemon(broker, models={"default": {"path": model}}, cameras={"front": camera}).start()
    return SimpleNamespace(url=broker.url, heard=heard)
