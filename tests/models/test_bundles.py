import zipfile

import pytest

from agent.model import bundle
from agent.model.bundle import KEPT_EXPORTS, MAX_SIDE_FILE_BYTES, locate
from agent.support.errors import InputError
from agent.support.files import write_atomically
from tests.harness.damage import zero_middle
from tests.harness.models import colour_classifier
from tests.models.exports import giving, load


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("inside", ["", "converted_tflite/", "export/app/", "Export\\"])
def test_a_zip_is_read_like_its_folder(tmp_path, inside):
    files = {
        f"{inside}Model.TFLITE": giving(tmp_path, [[0, 1]]).read_bytes(),
        f"{inside}Labels.txt": "cat\ndog",
        "__MACOSX/._Model.tflite": "resource fork",
    }
    assert load(zipped(tmp_path / "export.zip", files)).spec.labels == ("cat", "dog")


@pytest.mark.parametrize(
    ("names", "chosen", "twin"),
    [
        (["best_int8", "best_float16", "best_float32"], "best_float32", None),
        (["model", "model_unquant"], "model_unquant", None),
        (["model_edgetpu", "model"], "model", "model_edgetpu"),
        (["model_edgetpu"], "model_edgetpu", None),
    ],
)
def test_the_choice_among_an_exports_files(tmp_path, names, chosen, twin):
    for name in names:
        (tmp_path / f"{name}.tflite").touch()
    located = locate(tmp_path, tmp_path)
    assert (located.model.stem, located.edgetpu and located.edgetpu.stem) == (chosen, twin)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"../model.tflite": "x"}, "expected paths inside the zip"),
        ({"model.tflite": "x", "..\\labels.txt": "x"}, "expected paths inside the zip"),
        ({"model.pb": "x"}, "expected a .tflite inside"),
        ({"cats.tflite": "x", "dogs.tflite": "x"}, "found cats.tflite, dogs.tflite"),
        ({"m.tflite": "x", "labels.txt": "a" * (MAX_SIDE_FILE_BYTES + 1)}, "bytes in 'labels.txt'"),
        ({"model.tflite": bytes(100_001)}, "at most 100000 bytes in 'model.tflite'"),
        (dict.fromkeys(map(str, range(51)), ""), "at most 50 files"),
    ],
)
def test_a_bad_zip_writes_nothing(tmp_path, monkeypatch, files, message):
    monkeypatch.setattr(bundle, "MAX_MODEL_BYTES", 100_000)
    monkeypatch.setattr(bundle, "MAX_EXPORT_FILES", 50)
    with pytest.raises(InputError, match=message):
        locate(zipped(tmp_path / "export.zip", files), tmp_path / "cache")
    assert [path.name for path in tmp_path.rglob("*")] == ["export.zip"]


def test_a_zip_that_is_cut_short(tmp_path):
    path = zipped(tmp_path / "export.zip", {"model.tflite": "x" * 100})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="expected a readable zip"):
        locate(path, tmp_path)


def test_only_recent_zips_stay_unpacked(tmp_path):
    for number in range(KEPT_EXPORTS + 2):
        last = locate(zipped(tmp_path / "export.zip", {"model.tflite": str(number)}), tmp_path)
    assert len(list((tmp_path / "exports").iterdir())) == KEPT_EXPORTS
    assert last.model.read_text() == str(number)


def test_a_downloaded_side_file_is_read_by_its_name(tmp_path, monkeypatch):
    def download(url, target, *_):
        write_atomically(target, b'["cat", "dog"]')

    monkeypatch.setattr("agent.support.download.download", download)
    files = {"labels.json": {"url": "http://127.0.0.1/names", "sha256": "ab" * 32}}
    assert load(giving(tmp_path, [[0, 1]]), files=files).spec.labels == ("cat", "dog")


@pytest.mark.parametrize("name", ["model.tflite", "model_edgetpu.tflite", "labels.txt"])
def test_a_damaged_file_of_a_zip_is_unpacked_again(tmp_path, name):
    model = colour_classifier(tmp_path / "model.tflite", size=20_000).read_bytes()
    files = {"model.tflite": model, "model_edgetpu.tflite": model, "labels.txt": b"a\nb\nc\n"}
    export = zipped(tmp_path / "export.zip", files)
    unpacked = locate(export, tmp_path / "cache").model.with_name(name)
    zero_middle(unpacked)
    locate(export, tmp_path / "cache")
    assert unpacked.read_bytes() == files[name]
