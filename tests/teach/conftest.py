import json
from types import SimpleNamespace

import pytest

from tests.harness.programs import edgesight
from tests.teach.pictures import save_room


@pytest.fixture(scope="session")
def room(zoo, tmp_path_factory):
    """A model of "empty" against "occupied", taught from the first half of people.mp4."""
    folder = tmp_path_factory.mktemp("room")
    save_room(zoo, folder)
    model, backbone = folder / "room.tflite", zoo / "models/embedder"
    done = edgesight("teach", folder / "train", "--backbone", backbone, "-o", model, "--json")
    assert (done.returncode, done.stderr) == (0, "")
    unseen = sorted(folder.glob("test/*/*.jpg"))
    return SimpleNamespace(model=model, report=json.loads(done.stdout), unseen=unseen)
