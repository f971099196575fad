"""Writes a graph as a .tflite file."""

from collections.abc import Mapping

from flatbuffers import flexbuffers

from agent.support.errors import InputError
from agent.tflite import schema
from agent.tflite.archive import append_archive
from agent.tflite.graph import Graph, Operator, Tensor
from agent.tflite.metadata import METADATA_ENTRY, Metadata
from agent.tflite.metadata_writer import write_metadata
from agent.tflite.table_writer import Field, TableWriter

_LAST_SHORT_CODE = 127
_BYTES_PER_TENSOR = 512  # a guess that saves the writer from growing by doubling


def write_graph(
    graph: Graph,
    metadata: Metadata | None = None,
    files: Mapping[str, bytes | str] | None = None,
) -> bytes:
    """The model's bytes, with `metadata` in place of the graph's own and `files` appended.

    Raises InputError, naming it, for an operator or tensor that would not be written faithfully.
    """
    check_writable(graph)
    entries = dict(graph.metadata)
    if metadata is not None:
        entries[METADATA_ENTRY] = write_metadata(metadata)
    out = TableWriter(sum(map(_expected_size, graph.tensors)) + sum(map(len, entries.values())))
    buffers = [out.table()]  # buffer 0 is the empty one that activations share

    def store(content: bytes) -> int:
        buffers.append(out.table(out.blob(content)))
        return len(buffers) - 1

    # A FlatBuffer grows backwards: writing the weights first keeps the structure together.
    stored = [
        0 if tensor.data is None else store(tensor.data.tobytes()) for tensor in graph.tensors
    ]
    named = [out.table(out.text(name), ("I", store(value))) for name, value in entries.items()]
    codes = list(dict.fromkeys(map(_code, graph.operators)))
    subgraph = out.table(
        out.vector([_tensor(out, *pair) for pair in zip(graph.tensors, stored, strict=True)]),
        out.numbers(graph.inputs, "<i4"),
        out.numbers(graph.outputs, "<i4"),
        out.vector([_operator(out, op, codes.index(_code(op))) for op in graph.operators]),
        out.text("main"),
    )
    model = out.table(
        ("I", schema.SCHEMA_VERSION),
        out.vector([_operator_code(out, *code) for code in codes]),
        out.vector([subgraph]),
        out.text(graph.description),
        out.vector(buffers),
        None,
        out.optional_vector(named),
    )
    content = out.finish(model, schema.FILE_IDENTIFIER)
    return append_archive(content, files) if files else content


def check_writable(graph: Graph) -> None:
    """Raises InputError if the graph was read from a file that says more than a Graph holds."""
    for operator in graph.operators:
        if operator.unwritable:
            raise InputError(
                f"cannot write the operator {operator.name}, which has {operator.unwritable}"
            )
    for tensor in graph.tensors:
        if tensor.unwritable:
            raise InputError(
                f"cannot write the tensor {tensor.name!r}, which has {tensor.unwritable}"
            )


def _expected_size(tensor: Tensor) -> int:
    scales = len(tensor.quantization.scale) if tensor.quantization else 0
    return _BYTES_PER_TENSOR + 12 * scales + (0 if tensor.data is None else tensor.data.nbytes)


def _code(operator: Operator) -> tuple[str, bool, int]:
    return operator.name, operator.custom, operator.version


def _operator_code(out: TableWriter, name: str, custom: bool, version: int) -> int:
    code = schema.OPERATOR_CODES["CUSTOM" if custom else name]
    custom_code = out.text(name) if custom else None
    return out.table(("b", min(code, _LAST_SHORT_CODE)), custom_code, ("i", version), ("i", code))


def _tensor(out: TableWriter, tensor: Tensor, buffer: int) -> int:
    if tensor.data is not None and tensor.dtype in schema.NUMPY_TYPES:
        stated, held = (tensor.dtype, tensor.shape), (tensor.data.dtype.name, tensor.data.shape)
        if stated != held:
            raise ValueError(f"the tensor {tensor.name!r} is {stated}, but its data is {held}")
    parameters = None
    if quantization := tensor.quantization:
        parameters = out.table(
            None,
            None,
            out.numbers(quantization.scale, "<f4"),
            out.numbers(quantization.zero_point, "<i8"),
            None,
            None,
            # The only axis of a bias is 0, whatever its converter said (see repair).
            ("i", quantization.axis if len(tensor.shape) > 1 else 0),
        )
    return out.table(
        out.numbers(tensor.shape, "<i4"),
        ("b", schema.TENSOR_TYPES.index(tensor.dtype)),
        ("I", buffer),
        out.text(tensor.name),
        parameters,
        ("?", True) if tensor.variable else None,
        None,
        out.numbers(tensor.shape_signature, "<i4") if tensor.shape_signature else None,
    )


def _operator(out: TableWriter, operator: Operator, code_index: int) -> int:
    options: list[Field] = []
    if operator.custom:
        content = operator.custom_options
        if content is None:
            content = bytes(flexbuffers.Dumps(operator.options)) if operator.options else b""
        options = [None, None, out.blob(content) if content else None]
    elif operator.options:
        options = _builtin_options(out, operator)
    inputs, outputs = out.numbers(operator.inputs, "<i4"), out.numbers(operator.outputs, "<i4")
    return out.table(("I", code_index), inputs, outputs, *options)


def _builtin_options(out: TableWriter, operator: Operator) -> list[Field]:
    layout = schema.OPTIONS.get(operator.name, schema.OptionsTable(0, ()))
    if unknown := operator.options.keys() - {option.name for option in layout.fields}:
        raise ValueError(f"{operator.name} has no option {', '.join(sorted(unknown))}")
    fields: list[Field] = []
    for option in layout.fields:
        value = operator.options.get(option.name)
        if value is None:
            fields.append(None)
        elif option.kind == "[i":
            fields.append(out.numbers(value, "<i4"))
        else:
            fields.append((option.kind, option.names.index(value) if option.names else value))
    return [("B", layout.code), out.table(*fields)]
