"""Metadata as real exporters wrote it, and as we write it."""

from dataclasses import replace

import numpy as np
import pytest

from agent.tflite import metadata as meta
from agent.tflite.archive import read_archive
from agent.tflite.metadata_reader import parse_metadata, read_metadata
from agent.tflite.metadata_writer import write_metadata
from agent.tflite.reader import read_graph
from tests.tflite.under_mediapipe import run_with_mediapipe

ANCHORS = np.array([[0.25, 0.5, 0.125, 1], [0, 0.75, 0.5, 0]], np.float32)
EVERYTHING = meta.Metadata(
    name="name",
    description="description",
    version="v2",
    author="author",
    license="licence",
    inputs=(
        meta.TensorMetadata(
            "image",
            content="image",
            color_space="GRAYSCALE",
            normalization=meta.Normalization((1.0, 2.0, 3.0), (4.0,)),
            minimum=(0.0,),
            maximum=(255.0,),
        ),
    ),
    outputs=(
        meta.TensorMetadata(
            "location", content="box", box=meta.BoxProperties((1, 0, 3, 2), "CENTER", "PIXEL")
        ),
        meta.TensorMetadata(
            "score",
            calibration=meta.Calibration("INVERSE_LOGISTIC", 0.25),
            threshold=0.5,
            dimension_names=("batch", "class"),
            files=(
                meta.AssociatedFile("labels.txt", "TENSOR_AXIS_LABELS", "en", "names"),
                meta.AssociatedFile("c.csv", "TENSOR_AXIS_SCORE_CALIBRATION"),
            ),
        ),
    ),
    files=(meta.AssociatedFile("about.txt", "DESCRIPTIONS"),),
    detector=meta.DetectorMetadata(ANCHORS, 3, 2, x_scale=10, h_scale=5, sigmoid_score=True),
    custom={"OTHER": b"\x00\x01"},
)


def test_every_field_survives_a_round_trip():
    found = parse_metadata(write_metadata(EVERYTHING))
    assert replace(found, detector=None) == replace(EVERYTHING, detector=None)
    np.testing.assert_equal(vars(found.detector), vars(EVERYTHING.detector))


def test_a_real_detector_is_read_in_full(zoo):
    content = (zoo / "models/ssd-calibrated/model.tflite").read_bytes()
    found = read_metadata(read_graph(content))
    location, category, score, _ = found.outputs
    assert found.inputs[0].normalization == meta.Normalization((127.5,), (127.5,))
    assert found.inputs[0].color_space == "RGB"
    assert location.box == meta.BoxProperties((1, 0, 3, 2), "BOUNDARIES", "RATIO")
    assert category.files[0].type == "TENSOR_VALUE_LABELS"
    assert score.calibration.transformation == "INVERSE_LOGISTIC"
    assert read_archive(content)[category.files[0].name].startswith(b"person\n")


def test_a_model_may_have_none(zoo):
    assert read_metadata(read_graph((zoo / "models/ssd-bare/model.tflite").read_bytes())) is None


REPACK = """
import json, sys, flatbuffers
from mediapipe.tasks.metadata import metadata_schema_py_generated as m
from mediapipe.tasks.metadata import object_detector_metadata_schema_py_generated as d

def pack(table, identifier):
    builder = flatbuffers.Builder(0)
    builder.Finish(table.Pack(builder), identifier)
    return builder.Output()

model = m.ModelMetadataT.InitFromObj(m.ModelMetadata.GetRootAs(bytes.fromhex(sys.argv[1]), 0))
graph = model.subgraphMetadata[0]
entry = graph.customMetadata[1]
detector = d.ObjectDetectorOptionsT.InitFromObj(
    d.ObjectDetectorOptions.GetRootAs(bytes(entry.data), 0))
entry.data = list(pack(detector, b"V001"))
print(json.dumps({
    "bytes": pack(model, b"M001").hex(),
    "author": model.author.decode(),
    "std": graph.inputTensorMetadata[0].processUnits[0].options.std.tolist(),
    "max": graph.inputTensorMetadata[0].stats.max.tolist(),
    "box": graph.outputTensorMetadata[0].content.contentProperties.type,
    "threshold": graph.outputTensorMetadata[1].processUnits[1].options.globalScoreThreshold,
    "width": detector.ssdAnchorsOptions.fixedAnchorsSchema.anchors[0].width,
    "h_scale": detector.tensorsDecodingOptions.hScale,
}))
"""


@pytest.mark.slow
def test_the_official_schemas_read_ours_and_we_read_theirs():
    theirs = run_with_mediapipe(REPACK, write_metadata(EVERYTHING).hex())
    found = parse_metadata(bytes.fromhex(theirs.pop("bytes")))
    assert replace(found, detector=None) == replace(EVERYTHING, detector=None)
    np.testing.assert_equal(vars(found.detector), vars(EVERYTHING.detector))
    assert theirs == {
        "author": "author",
        "std": [4],
        "max": [255],
        "box": 3,
        "threshold": 0.5,
        "width": 0.125,
        "h_scale": 5,
    }
