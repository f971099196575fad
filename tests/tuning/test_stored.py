"""A model's bytes are kept on the disk, and out of memory."""

import numpy as np
import psutil
import pytest

from agent.runtime import stored
from agent.runtime.session import Session
from agent.runtime.stored import StoredModel
from agent.support.errors import Failure
from agent.tflite.builder import GraphBuilder
from agent.tflite.writer import write_graph


@pytest.fixture(scope="module")
def content():
    b = GraphBuilder()
    weights = np.random.default_rng(0).random((1024, 3, 3, 256), np.float32)
    return write_graph(b.finish(b.conv2d(b.input((1, 2, 2, 256)), weights, np.zeros(1024))))


def answer(session):
    session.input()[...] = 1
    session.invoke()
    return session.outputs()[0]


def test_weights_that_are_packed_leave_memory_and_the_file_has_no_name(content, tmp_path):
    model = StoredModel(content, tmp_path)
    sessions = [Session(model), Session(model)]
    for session in sessions * 2:
        np.testing.assert_array_equal(answer(session), answer(Session(content)))
    held = [m.rss for m in psutil.Process().memory_maps(False) if str(tmp_path) in m.path]
    assert len(held) == 2 and max(held) < len(content) / 2
    assert model.read() == content and not list(tmp_path.iterdir())


def test_the_disk_gets_its_room_back(content, tmp_path):
    model = StoredModel(content, tmp_path)
    path = model.source()
    assert path.exists()
    del model
    assert not path.exists()


def test_a_folder_that_is_missing_or_nearly_full_leaves_it_in_memory(
    content, tmp_path, monkeypatch
):
    assert StoredModel(content, tmp_path / "missing").source() is content
    monkeypatch.setattr(stored, "SPARE_DISK_BYTES", 2**60)
    assert StoredModel(content, tmp_path).source() is content


def test_a_damaged_copy_is_never_opened(content, tmp_path):
    model = StoredModel(content, tmp_path)
    with model.source().open("r+b") as file:
        file.seek(len(content) // 2)
        file.write(b"rot")
    with pytest.raises(Failure, match="copy in the cache folder is damaged"):
        Session(model)
