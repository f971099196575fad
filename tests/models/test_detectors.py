"""The frame is 200×100 unless a test gives another."""

import json
import math
import shutil

import numpy as np
import pytest
from pytest import approx

from agent.model.labels.sets import BUILT_IN
from agent.support.errors import Failure
from agent.tflite.graph import Quantization
from agent.tflite.metadata import (
    AssociatedFile,
    BoxProperties,
    DetectorMetadata,
    Metadata,
    Normalization,
    TensorMetadata,
)
from tests.harness.models import blob_detector, blob_frame
from tests.models.exports import (
    FLOAT,
    RGB,
    UNIT_INT8,
    UNIT_UINT8,
    Export,
    centre_pixel,
    fed,
    found,
    frame,
    giving,
    load,
)

ABC = {"labels.txt": "a\nb\nc\n"}
TF1 = ([f"TFLite_Detection_PostProcess{n}" for n in ("", ":1", ":2", ":3")], (0, 1, 2, 3))
TF2 = ([f"StatefulPartitionedCall:{n}" for n in (3, 2, 1, 0)], (2, 0, 3, 1))
LEFT, RIGHT = (0.5, 0.2, 0.4, 0.2), (0.5, 0.8, 0.8, 0.2)  # y, x, height, width
TWO = [("a", 0.9, (20, 30, 60, 70)), ("c", 0.8, (140, 10, 180, 90))]
COCO = BUILT_IN["coco90"]


def ssd(folder, objects, classes=3, writer=TF1, kind=UNIT_UINT8, **files):
    """Finds `objects`, each a class, a score and a box, in any frame that is not black."""
    export = Export((1, 320, 320, 3), kind, "serving_default_input:0")
    table = np.zeros((1, len(objects), classes + 1))
    for row, (index, score, _) in enumerate(objects):
        table[0, row, index + 1] = score
    lit = export.mul(export.mean(export.image, (1, 2, 3)), [1000.0], activation="RELU6")
    outputs = export.detection_postprocess(
        export.fixed(np.zeros((1, len(objects), 4))),
        export.mul(lit, table / 6),
        [box for *_, box in objects],
        writer[0],
        max_detections=max(10, len(objects)),
    )
    return export.save(folder, *(outputs[n] for n in writer[1]), **files)


@pytest.mark.runtimes
@pytest.mark.parametrize("writer", [TF1, TF2], ids=["TF1", "TF2"])
def test_ssd_in_either_output_order_after_an_empty_frame(tmp_path, writer):
    labels = {"labelmap.txt": "0  a\r\n1  b\r\n2  c\r\n"}
    model = load(ssd(tmp_path, [(0, 0.9, LEFT), (2, 0.8, RIGHT)], writer=writer, beside=labels))
    assert found(model, frame(rgb=(0, 0, 0))) == []
    assert found(model) == TWO
    assert (centre_pixel(model), model.spec.warnings) == (list(RGB), ())


def test_a_float_ssd_takes_minus_one_to_one(tmp_path):
    model = load(ssd(tmp_path, [(0, 0.9, LEFT)], kind=FLOAT))
    assert centre_pixel(model) == approx(np.divide(RGB, 127.5) - 1, abs=1e-6)


COCO_FILES = {
    "placeholder first": "\n".join(("???", *COCO)),
    "background first": "\n".join(("__background__", *COCO)),
    "90 lines": "\n".join(COCO),
    "numbered": "\n".join(f"{n}  {name}" for n, name in enumerate(COCO) if name != "???"),
    "from one": "\n".join(f"{n} {name}" for n, name in enumerate(COCO, 1) if name != "???"),
    "pbtxt": "\n".join(
        f'item {{\n name: "/m/0{n}"\n id: {n}\n display_name: "{name}"\n}}'
        for n, name in enumerate(COCO, 1)
        if name != "???"
    ),
}


@pytest.mark.parametrize("form", COCO_FILES)
def test_coco_label_files_agree(tmp_path, form):
    objects = [(0, 0.9, LEFT), (12, 0.8, RIGHT)]
    model = load(ssd(tmp_path, objects, 90, beside={"labels.txt": COCO_FILES[form]}))
    assert [label for label, *_ in found(model)] == ["person", "stop sign"]


def test_a_hundred_detections_are_all_reported(tmp_path):
    cells = [(y / 10 + 0.05, x / 10 + 0.05, 0.08, 0.08) for y in range(10) for x in range(10)]
    model = load(ssd(tmp_path, [(1, 0.9, cell) for cell in cells], beside=ABC))
    assert len(set(found(model))) == 100


def test_a_filter_finds_a_class_below_the_best(tmp_path):
    path = ssd(tmp_path, [(0, 0.9, LEFT), (2, 0.8, RIGHT)], beside=ABC)
    assert found(load(path, classes=["c"], top_k=1)) == found(load(path, ignore=["a"])) == TWO[1:]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1), (3, 2, 1, 0)])
def test_finished_detections_without_the_operator(tmp_path, order):
    export = Export(kind=UNIT_UINT8)
    boxes = [[[0.3, 0.1, 0.7, 0.3], [0.1, 0.7, 0.9, 0.9], [0, 0, 1, 1]]]
    tables = (boxes, [[0, 2, 1]], [[0.9, 0.8, 0.99]], [2])  # the third row is past the count
    outputs = [export.fixed(table, name=name) for table, name in zip(tables, TF2[0], strict=True)]
    beside = {"labelmap.txt": "???\na\nb\nc"}
    assert found(load(export.save(tmp_path, *(outputs[n] for n in order), beside=beside))) == TWO


@pytest.mark.parametrize(
    ("layout", "box"),
    [
        (BoxProperties((1, 0, 3, 2)), (0.3, 0.1, 0.7, 0.3)),
        (BoxProperties(), (0.1, 0.3, 0.3, 0.7)),
        (BoxProperties(type="UPPER_LEFT"), (0.1, 0.3, 0.2, 0.4)),
        (BoxProperties(type="CENTER"), (0.2, 0.5, 0.2, 0.4)),
        (BoxProperties(coordinate_type="PIXEL"), (4, 6, 12, 14)),
    ],
)
def test_box_properties_in_metadata(tmp_path, layout, box):
    export = Export((1, 20, 40, 3), UNIT_UINT8)
    outputs = [export.fixed(table) for table in ([[0.9]], [1], [[0]], [[box]])]
    described = (
        TensorMetadata("score"),
        TensorMetadata("number of detections"),
        TensorMetadata("category", files=(AssociatedFile("labels.txt", "TENSOR_VALUE_LABELS"),)),
        TensorMetadata("location", content="box", box=layout),
    )
    path = export.save(tmp_path, *outputs, metadata=Metadata(outputs=described), inside=ABC)
    assert found(load(path)) == TWO[:1]


@pytest.mark.parametrize("sigmoid", [False, True])
@pytest.mark.parametrize("scores_first", [False, True])
def test_mediapipe_model_maker(tmp_path, sigmoid, scores_first):
    count = 12276
    anchors = np.tile(np.float32([0.5, 0.5, 0.1, 0.1]), (count, 1))
    anchors[[7, 8, 9000]] = [0.1, 0.3, 0.1, 0.4], [0.2, 0.5, 0.2, 0.38], [0.8, 0.5, 0.2, 0.8]
    offsets, scores = np.zeros((1, count, 4)), np.full((1, count, 4), 0.01)
    offsets[0, 7] = 0.5 * 3, 1 * 2, 0, math.log(2) * 4  # y, x, height, width, times the scales
    scores[..., 0] = 0.95  # the background
    scores[0, 7, 1], scores[0, 8, 1], scores[0, 9000, 3] = 0.9, 0.7, 0.8
    export = Export((1, 256, 256, 3), ("uint8", Quantization.of(1 / 127.5, 128)))
    outputs = [
        export.fixed(offsets, ("uint8", Quantization.of(1 / 40, 128))),
        export.fixed(np.log(scores / (1 - scores)), ("uint8", Quantization.of(1 / 20, 128)))
        if sigmoid
        else export.fixed(scores, UNIT_UINT8),
    ]
    described = (
        TensorMetadata("location", content="box", box=BoxProperties((1, 0, 3, 2))),
        TensorMetadata("score", files=(AssociatedFile("labels.txt", "TENSOR_AXIS_LABELS"),)),
    )
    step = -1 if scores_first else 1
    scales = {"x_scale": 2, "y_scale": 3, "w_scale": 4, "h_scale": 5}
    metadata = Metadata(
        inputs=(TensorMetadata(normalization=Normalization((127.5,), (127.5,))),),
        outputs=described[::step],
        detector=DetectorMetadata(anchors, 4, count, **scales, sigmoid_score=sigmoid),
    )
    inside = {"labels.txt": "background\na\nb\nc"}
    model = load(export.save(tmp_path, *outputs[::step], metadata=metadata, inside=inside))
    assert (found(model), centre_pixel(model)) == (TWO, list(RGB))


def test_custom_vision_grid_detector(tmp_path, zoo):
    shutil.copytree(zoo / "models/custom-vision-grid-sidefiles", tmp_path / "export")
    grid = np.full((1, 13, 13, 5, 5 + 3), -20.0)
    size = np.log([0.2 * 13 / 1.87446, 0.4 * 13 / 2.06253])
    grid[0, 6, 2, 1] = math.log(0.6 / 0.4), 0, *size, math.log(9), 20, 0, 0
    grid[0, 6, 2, 2] = 0, 0, *np.log([0.2 * 13 / 3.33843, 0.4 * 13 / 5.47434]), 1, 20, 0, 0
    signature = {"shape": (1, 416, 416, 3), "name": "Placeholder", "output": "model_outputs"}
    (tmp_path / "export").chmod(0o755)
    path = giving(tmp_path / "export", grid.reshape(1, 13, 13, -1), **signature)
    model = load(path, labels=["a", "b", "c"])
    assert (found(model), centre_pixel(model)) == (TWO[:1], list(RGB[::-1]))
    assert model.spec.details["anchors"].origin == "side file"
    alone = load(giving(tmp_path, grid.reshape(1, 13, 13, -1), **signature, beside=ABC))
    assert found(alone) == TWO[:1]


def test_custom_vision_s1_detector(tmp_path):
    export = Export((1, 320, 320, 3), name="image_tensor")
    boxes = [[0.7, 0.1, 0.9, 0.9], [0.1, 0.3, 0.3, 0.7], [0, 0, 1, 1]]
    outputs = (
        export.fixed([2, 0, 1], ("int64", None), "detected_classes"),
        export.fixed(boxes, name="detected_boxes"),
        export.fixed([0.8, 0.9, 0.1], name="detected_scores"),
    )
    model = load(export.save(tmp_path, *outputs, beside={"labels.txt": "background\nb\nc"}))
    assert found(model) == [("background", *TWO[0][1:]), TWO[1]]
    assert centre_pixel(model) == list(RGB)


def cells(width, height=None, strides=(8, 16, 32)):
    return sum(width // stride * ((height or width) // stride) for stride in strides)


def yolo_rows(count, objectness=False, scale=1):
    """TWO in a letterboxed square, and a weaker twin of the first."""
    rows = np.zeros((count, 7))
    rows[3], rows[4] = (0.2, 0.5, 0.2, 0.2, 0.9, 0, 0), (0.21, 0.5, 0.2, 0.2, 0.7, 0, 0)
    rows[-1] = 0.8, 0.5, 0.2, 0.4, 0, 0.1, 0.8
    rows[:, :4] *= scale
    if objectness:
        rows = np.insert(rows, 4, 0.95, axis=1)
        rows[:, 5:] /= 0.95
    return rows[None]


def notes(name="metadata.json", **more):
    record = {"task": "detect", "stride": 32, "names": dict(enumerate("abc")), **more}
    return {name: json.dumps(record) if name.endswith(".json") else repr(record)}


@pytest.mark.parametrize("scale", [1, 96], ids=["fractions", "pixels"])
@pytest.mark.parametrize("shape", [(1, 96, 96, 3), (1, 3, 96, 96)], ids=["last", "first"])
@pytest.mark.parametrize("form", ["v8", "v8 transposed", "v8 P2", "v5", "v5 P6", "v5 tiny"])
def test_raw_yolo(tmp_path, form, shape, scale):
    count = {"v8 P2": cells(96, strides=(4, 8, 16, 32)), "v5 P6": cells(96) + 4}.get(form)
    count = count or cells(96, strides=(16, 32) if "tiny" in form else (8, 16, 32))
    if form.startswith("v5"):
        table, inside = yolo_rows(3 * count, True, scale), notes("meta.txt")
    else:
        table, inside = yolo_rows(count, scale=scale), notes()
        table = table if "transposed" in form else table.transpose(0, 2, 1)
    model = load(giving(tmp_path, table, shape=shape, inside=inside))
    assert (found(model), model.spec.warnings) == (TWO, ())
    assert centre_pixel(model) == approx(np.divide(RGB, 255))
    assert fed(model).flat[0] == approx(114 / 255)


@pytest.mark.parametrize("scale", [1, 160], ids=["fractions", "pixels"])
@pytest.mark.parametrize("recorded", [{"end2end": True}, {"args": {"nms": True}}, None])
def test_end_to_end_yolo(tmp_path, recorded, scale):
    rows = np.zeros((1, 300, 6))
    rows[0, :2] = (0.1, 0.4, 0.3, 0.6, 0.9, 0), (0.7, 0.3, 0.9, 0.7, 0.8, 2)
    rows[..., :4] *= scale
    files = {"inside": notes("temp_meta.txt", **recorded)} if recorded else {"beside": ABC}
    assert found(load(giving(tmp_path, rows, shape=(1, 160, 160, 3), **files))) == TWO


@pytest.mark.parametrize(
    ("size", "output", "decoder"),
    [
        ((64, 64), (252, 85), "yolov5"),  # 85 is also the cell count of a P6 head
        ((64, 64), (252, 6), "yolov5"),
        ((64, 64), (84, 84), "yolo"),
        ((64, 64), (6, 84), "yolo"),
        ((128, 160), (300, 6), "yolo_end2end"),  # 300 is also that of a tiny v5 head
        ((96, 160), (5, cells(96, 160)), "yolo"),
    ],
)
def test_yolo_forms_with_like_shapes_are_told_apart(tmp_path, size, output, decoder):
    path = giving(tmp_path, np.zeros((1, *output)), shape=(1, *size, 3))
    assert load(path).spec.decoder.value == decoder


def test_one_class_yolo_with_labels_named_after_the_model(tmp_path):
    table = yolo_rows(756)[..., :5].transpose(0, 2, 1)
    signature = {"shape": (1, 192, 192, 3), "kind": UNIT_UINT8, "name": "serving_default_images:0"}
    model = load(giving(tmp_path, table, **signature, beside={"model.txt": "a\r\n"}))
    assert (found(model), centre_pixel(model)) == (TWO[:1], list(RGB))


@pytest.mark.parametrize("dequantised", [False, True])
def test_scores_that_share_a_scale_with_pixel_boxes_draw_a_warning(tmp_path, dequantised):
    export = Export((1, 256, 256, 3), UNIT_INT8)
    table = yolo_rows(cells(256), scale=256).transpose(0, 2, 1)
    stored = export.constant(table, "int8", coarse := Quantization.of(1.13, -128))
    output = export.add(export.fixed([0], ("int8", coarse)), stored)
    output = export.dequantize(output) if dequantised else output
    model = load(export.save(tmp_path, output, inside=notes()))
    assert "scores have collapsed" in model.spec.warnings[0]
    label, score, box = found(model)[0]
    assert (label, score, box) == ("a", 1.0, approx(TWO[0][2], abs=1))


def test_overlapping_boxes_of_different_classes_both_stay(tmp_path):
    rows = yolo_rows(cells(96))
    rows[0, 4, 4:] = 0, 0.7, 0
    model = load(giving(tmp_path, rows.transpose(0, 2, 1), shape=(1, 96, 96, 3), inside=notes()))
    assert [label for label, *_ in found(model)] == ["a", "c", "b"]


def test_boxes_are_clipped_and_those_in_the_padding_dropped(tmp_path):
    rows = np.zeros((1, 300, 6))
    rows[0, :2] = (-0.1, 0.1, 1.2, 0.9, 0.9, 0), (0.1, 0, 0.3, 0.2, 0.8, 1)
    assert found(load(giving(tmp_path, rows, beside=ABC))) == [("a", 0.9, (0, 0, 200, 100))]


def test_an_output_that_is_not_finite_is_a_failure(tmp_path):
    model = load(giving(tmp_path, np.full((1, 300, 6), np.nan)))
    with pytest.raises(Failure, match="not finite"):
        found(model)


@pytest.mark.parametrize("fit", ["stretch", "crop", "letterbox"])
@pytest.mark.parametrize("size", [(320, 240), (240, 320)])
def test_boxes_map_back_through_each_fit(tmp_path, fit, size):
    model = load(blob_detector(tmp_path / "model.tflite"), preprocess={"fit": fit})
    ((_, _, box),) = found(model, blob_frame((60, 80, 150, 200), size=size))
    assert box == approx((60, 80, 150, 200), abs=4)


@pytest.mark.parametrize("labels", ["background\na\nb", "a\nb"])
def test_fomo_merges_touching_cells(tmp_path, labels):
    logits = np.zeros((1, 12, 12, 3))
    logits[..., 0] = 5
    logits[0, 2, 3:5], logits[0, 9, 9], logits[0, 2, 5] = (0, 9, 0), (0, 3, 0), (0, 0, 2)
    signature = {"shape": (1, 96, 96, 3), "kind": UNIT_INT8, "name": "serving_default_x:0"}
    model = load(
        giving(tmp_path, logits, **signature, then="softmax", beside={"labels.txt": labels})
    )
    assert found(model, frame(220, 120)) == [
        ("a", 1.0, (80, 20, 100, 30)),
        ("a", 0.91, (140, 90, 150, 100)),
        ("b", 0.79, (100, 20, 110, 30)),
    ]
