"""Mends files that a microcontroller accepts and the desktop runtimes refuse."""

from agent.support.errors import InputError
from agent.tflite.reader import MAX_SUBGRAPHS, MAX_TENSORS
from agent.tflite.schema import FILE_IDENTIFIER
from agent.tflite.tables import FlatBuffer, reporting_damage


def repair(content: bytes) -> bytes:
    """The model with its known faults mended, or `content` itself when it has none.

    Some converters gave a depthwise convolution's one-dimensional bias the quantised dimension
    of its weights, 3. A damaged file is returned as it is, for its reader to report.
    """
    if content[4:8] != FILE_IDENTIFIER:
        return content
    try:
        with reporting_damage("the model"):
            faults = _wrong_bias_axes(content)
    except InputError:
        return content
    if not faults:
        return content
    mended = bytearray(content)
    for position in faults:
        mended[position : position + 4] = bytes(4)
    return bytes(mended)


def _wrong_bias_axes(content: bytes) -> list[int]:
    return [
        parameters.field(6)
        for subgraph in FlatBuffer(content).root().tables(2, MAX_SUBGRAPHS, "subgraphs")
        for tensor in subgraph.tables(0, MAX_TENSORS, "tensors")
        if tensor.span(0, 4)[1] == 1 and (parameters := tensor.table(4))
        if parameters.scalar(6, "i")
    ]
