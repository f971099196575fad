"""The reader and writer against real files, the runtime's own schema, and damage."""

import contextlib
import io
import re
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.runtime.session import LITERT, Session, installed_runtimes
from agent.support.errors import InputError
from agent.tflite import schema
from agent.tflite.archive import MAX_ARCHIVE_BYTES, append_archive, read_archive
from agent.tflite.builder import GraphBuilder
from agent.tflite.editing import join, narrow_points, prune
from agent.tflite.graph import Quantization
from agent.tflite.metadata_reader import read_metadata
from agent.tflite.reader import read_graph
from agent.tflite.repair import repair
from agent.tflite.table_writer import TableWriter
from agent.tflite.writer import write_graph
from tests.harness.programs import missing
from tests.tflite.running import each_runtime, noise, run
from tests.tflite.test_metadata import EVERYTHING

QUICK = ["custom-vision-recent", "mnist-logits", "movenet", "person-gray", "ssd-calibrated"]


def small_model():
    builder = GraphBuilder()
    x = builder.input((1, 2, 2, 3), "uint8", Quantization.of(0.5, 3))
    x = builder.reshape(builder.conv2d(x, noise(4, 1, 1, 3)), (1, 4, 4))
    graph = builder.finish(*builder.detection_postprocess(x, x, np.ones((4, 4))))
    return write_graph(graph, EVERYTHING, {"labels.txt": "a\nb\n"})


SMALL = small_model()


def check_round_trip(path, runtime):
    content = path.read_bytes()
    graph = read_graph(content)
    written = write_graph(graph, read_metadata(graph), read_archive(content))
    again = read_graph(written)
    assert [vars(op) for op in again.operators] == [vars(op) for op in graph.operators]
    assert read_metadata(again) == read_metadata(graph)
    assert read_archive(written) == read_archive(content)
    try:
        picture = np.abs(noise(*Session(repair(content), runtime).input().shape)) * 25
    except InputError:
        return  # it needs an Edge TPU, or a newer runtime
    before, after = run(repair(content), picture, runtime), run(written, picture, runtime)
    for expected, found in zip(before, after, strict=True):
        np.testing.assert_array_equal(found, expected)


@each_runtime
@pytest.mark.parametrize("name", QUICK)
def test_real_models_survive_a_round_trip(zoo, name, runtime):
    check_round_trip(zoo / "models" / name / "model.tflite", runtime)


@pytest.mark.slow
@each_runtime
def test_every_real_model_survives_a_round_trip(zoo, runtime):
    for path in zoo.glob("models/*/*.tflite"):
        check_round_trip(path, runtime)


def test_weights_are_views_of_the_file():
    weights = [tensor.data for tensor in read_graph(SMALL).tensors if tensor.data is not None]
    assert weights
    assert all(np.shares_memory(data, np.frombuffer(SMALL, np.uint8)) for data in weights)


def test_codes_and_options_match_the_official_schema():
    if LITERT not in installed_runtimes():
        missing("the official schema comes with ai-edge-litert")
    from ai_edge_litert import schema_py_generated as official

    for code, name in enumerate(schema.OPERATOR_NAMES):
        assert getattr(official.BuiltinOperator, name, code) == code
    for code, name in enumerate(schema.TENSOR_TYPES):
        assert getattr(official.TensorType, name.upper(), code) == code
    for name, layout in schema.OPTIONS.items():
        values = {
            option.name: {"i": 7 + slot, "f": 0.5 + slot, "b": 1, "[i": (2, 3)}.get(
                option.kind, not option.default
            )
            for slot, option in enumerate(layout.fields)
            if option.kind
        }
        readable = values | {o.name: o.names[1] for o in layout.fields if o.names}
        builder = GraphBuilder()
        content = write_graph(
            builder.finish(builder.operator(name, [builder.input([1])], None, readable))
        )
        parsed = official.ModelT.InitFromPackedBuf(content, 0).subgraphs[0].operators[0]
        for field, value in values.items():
            camel = re.sub(r"_(.)", lambda match: match[1].upper(), field)
            np.testing.assert_array_equal(getattr(parsed.builtinOptions, camel), value)
        assert read_graph(content).operators[0].options == readable


def test_an_operator_that_cannot_be_written_is_refused_by_name():
    builder = GraphBuilder()
    graph = read_graph(write_graph(builder.finish(builder.operator("WHILE", [builder.input([1])]))))
    with pytest.raises(InputError, match="cannot write the operator WHILE"):
        write_graph(graph)


def test_repair_mends_only_what_needs_it(zoo):
    content = (zoo / "models/person-gray/model.tflite").read_bytes()
    mended = repair(content)
    biases = [t for t in read_graph(mended).tensors if len(t.shape) == 1 and t.quantization]
    assert {bias.quantization.axis for bias in biases} == {0}
    assert run(mended, 0)[0].shape == (1, 2)
    assert repair(mended) is mended
    assert repair(SMALL) is SMALL


def test_a_graph_can_be_cut_and_joined():
    builder = GraphBuilder()
    first = builder.mul(builder.input((1, 4)), 2.0)
    merged = builder.add(builder.mul(first, first), first)
    graph = builder.finish(builder.sub(merged, 1.0))
    assert narrow_points(graph) == [first, merged, graph.outputs[0]]
    early = prune(graph, [first])
    graph.inputs = (first,)
    assert run(early, 3)[0][0, 0] == 6
    assert run(join(early, prune(graph)), 3)[0][0, 0] == 41


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "an empty file"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1", "a Git LFS pointer"),
        (SMALL[:200], "cut short"),
    ],
    ids=["empty", "html", "lfs", "truncated"],
)
def test_other_files_are_named(content, message):
    with pytest.raises(InputError, match=message):
        read_graph(content)


def read_everything(content):
    repair(content)
    with contextlib.suppress(InputError):
        read_archive(content)
    with contextlib.suppress(InputError):
        read_metadata(read_graph(content))


@pytest.mark.parametrize("value", [0xFF, pytest.param(0, marks=pytest.mark.slow)])
def test_damage_to_any_byte_is_an_input_error_at_worst(value):
    for position in range(len(SMALL)):
        read_everything(SMALL[:position] + bytes([value]) + SMALL[position + 1 :])


@given(st.lists(st.tuples(st.integers(0, len(SMALL) - 1), st.integers(0, 255)), max_size=12))
def test_scattered_damage_is_an_input_error_at_worst(changes):
    content = bytearray(SMALL)
    for position, value in changes:
        content[position] = value
    read_everything(bytes(content))


def test_a_small_file_cannot_ask_for_endless_work():
    out = TableWriter()
    tensor = out.table(None, None, None, out.text("x" * 100_000))
    subgraph = out.table(out.vector([tensor] * 50_000))
    content = out.finish(out.table(None, None, out.vector([subgraph])), b"TFL3")
    with pytest.raises(InputError, match="far more than it holds"):
        read_graph(content)


def test_archives_are_optional_and_bounded():
    assert read_archive(b"no archive here") == {}
    assert read_archive(append_archive(b"model", {"é.txt": "é"})) == {"é.txt": "é".encode()}
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("labels.txt", bytes(MAX_ARCHIVE_BYTES + 1))
    with pytest.raises(InputError, match="the limits are"):
        read_archive(b"model" + stream.getvalue())
