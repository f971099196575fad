"""What cannot be read rightly is refused by name."""

import json

import numpy as np
import pytest

from agent.support.errors import InputError
from agent.tflite.graph import Quantization
from agent.tflite.metadata import Metadata, TensorMetadata
from tests.models.exports import FLOAT, Export, giving, load

YOLO_INPUT, CELLS = (1, 64, 64, 3), 84


def refusal(path, **settings):
    with pytest.raises(InputError) as caught:
        load(path, **settings)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_an_unknown_ultralytics_task(tmp_path):
    inside = {"metadata.json": json.dumps({"task": "depth", "names": {"0": "a"}})}
    path = giving(tmp_path, np.zeros((1, 6, CELLS)), shape=YOLO_INPUT, inside=inside)
    assert "Ultralytics 'depth' model" in refusal(path, decoder="yolo")


@pytest.mark.parametrize(
    ("operator", "name"),
    [("ethos-u", "Vela build"), ("PosenetDecoderOp", "Coral's PoseNet")],
)
def test_operators_for_other_hardware(tmp_path, operator, name):
    export = Export()
    outputs = export.custom(operator, [export.image], [export.tensor((1, 3))])
    assert name in refusal(export.save(tmp_path, *outputs))


def test_a_keras_export_without_weights(tmp_path):
    export = Export()
    handle = export.operator("VAR_HANDLE", [export.image])
    path = export.save(tmp_path, export.operator("READ_VARIABLE", [handle]))
    assert "Keras export without its weights" in refusal(path)
    assert "model.export(" in refusal(path, decoder="classifier")


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((1, 49, 10, 1), FLOAT),
        ((1, 124, 129, 1), FLOAT),
        ((1, 30, 12, 1), ("int8", Quantization.of(0.5847, 83))),
    ],
)
def test_audio_features_in_the_shape_of_a_picture(tmp_path, shape, kind):
    path = giving(tmp_path, [[0, 1]], shape=shape, kind=kind)
    assert "audio" in refusal(path)
    assert load(path, preprocess={"mean": 0, "std": 10})


@pytest.mark.parametrize(
    ("outputs", "name"),
    [
        ([(1, CELLS, 112)], "NanoDet"),
        ([(1, n, width) for n in (64, 16, 4) for width in (3, 32)], "NanoDet"),
        ([(1, 896, 16), (1, 896, 1)], "without the anchors"),
        ([(1, 64, 64, 1)], "depth"),
        ([(1, 64, 64, 3)], "picture-to-picture"),
        ([(1, 2), (1, 5, 5)], "not all vectors"),
    ],
)
def test_by_output_shapes(tmp_path, outputs, name):
    export = Export(YOLO_INPUT)
    path = export.save(tmp_path, *(export.fixed(np.zeros(shape)) for shape in outputs))
    assert name in refusal(path)


def test_a_narrow_grey_input_may_be_audio(tmp_path):
    assert "not audio" in load(giving(tmp_path, [[0, 1]], shape=(1, 61, 20, 1))).spec.warnings[0]


def test_nanodet_with_its_own_classes(tmp_path):
    export = Export(YOLO_INPUT)
    parts = [export.fixed(np.zeros((1, width, CELLS))) for width in (3, 32)]
    rows = export.transpose(export.concatenation(parts, 1), (0, 2, 1))
    assert "a NanoDet detector" in refusal(export.save(tmp_path, rows))


def test_audio(tmp_path):
    assert "audio" in refusal(giving(tmp_path, [[0, 1]], shape=(1, 15600)))
    assert "audio" in refusal(giving(tmp_path, [[0, 1]], shape=(15600,), name="waveform_binary"))
    metadata = Metadata(inputs=(TensorMetadata(content="audio"),))
    assert "audio" in refusal(giving(tmp_path, [[0, 1]], shape=(1, 49, 40, 1), metadata=metadata))


def test_flex_operators(tmp_path):
    export = Export()
    outputs = export.custom("FlexErf", [export.image], [export.tensor((1, 3))])
    assert "Flex operators (FlexErf)" in refusal(export.save(tmp_path, *outputs))


def test_inputs_that_are_not_one_picture(tmp_path):
    assert "1, 3 or 4 channels" in refusal(giving(tmp_path, [[0, 1]], shape=(1, 32, 32, 5)))
    assert "up to 4096" in refusal(giving(tmp_path, [[0, 1]], shape=(1, 4097, 8, 3)))
    export = Export()
    export.input((1, 4), name="state")
    assert "found 2 inputs" in refusal(export.save(tmp_path, export.fixed([[0, 1]])))


def test_notes_are_parsed_and_never_evaluated(tmp_path):
    inside = {"temp_meta.txt": f"{{'names': open({str(tmp_path / 'made')!r}, 'w')}}"}
    assert "dictionary literal" in refusal(giving(tmp_path, [[0, 1]], inside=inside))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": ["a", "b"]}, "expected 3 labels, one for each class of the model, found 2"),
        ({"labels": "coco8"}, "one of coco80, coco90"),
        (
            {"classes": ["persn"]},
            "classes: the model has no class 'persn'; the nearest is 'person'",
        ),
        ({"ignore": ["dogs"]}, "ignore: the model has no class 'dogs'; the nearest is 'dog'"),
        ({"decoder": "yolov9"}, "decoder: expected one of ssd"),
        ({"decoder": "ssd"}, "expected outputs that ssd can read"),
        ({"scale": 2}, "scale: expected a model with `decoder: values`, found classifier"),
        ({"anchors": [[1, 2]]}, "anchors: expected a model with `decoder: darknet`"),
        ({"label_axis": 5}, "label_axis: expected an axis"),
        ({"preprocess": {"data_format": "nchw"}}, "channels_last, channels_first, tf, th"),
        ({"preprocess": {"data_format": "th"}}, "expected channels_last for the input"),
        ({"preprocess": {"std": 0}}, "a std to divide by"),
        ({"preprocess": {"mean": [1, 2]}}, "one number or three"),
        ({"preprocess": {"size": [8, 8]}}, "the model's fixed [32, 32]"),
    ],
)
def test_settings_that_do_not_fit(tmp_path, settings, message):
    path = giving(tmp_path, [[0, 1, 2]], beside={"labels.txt": "person\ncat\ndog"})
    assert message in refusal(path, **settings)
