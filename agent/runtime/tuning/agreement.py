"""Decides whether a rewritten model gives the original's answers.

A model says little about a made-up picture: every probability is near zero, and a broken rewrite
would agree with that. So the comparison is of the evidence, the tensors that go into the last
softmax, logistic or detection step, which differ richly from one picture to the next.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.tflite.graph import DETECTION_OPERATOR, Graph
from agent.tflite.quantization import dequantize

# How far the evidence may move, as a share of how much it differs between pictures.
EVIDENCE_TOLERANCE = 0.3
# How far a picture's scores may move at most, averaged over the pictures.
SCORE_TOLERANCE = 0.15

_SQUASHING = {"SOFTMAX", "LOGISTIC", "ARG_MAX", DETECTION_OPERATOR}
_PASSING = {"RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE"}

Answers = Sequence[Sequence[NDArray[Any]]]  # for each picture, each output


def probe_picture(shape: Sequence[int], seed: int) -> NDArray[np.uint8]:
    """Coloured blocks at several scales, with a photograph's mix of flat areas and edges."""
    random = np.random.default_rng(seed)
    picture = np.full(shape, random.uniform(100, 156), np.float32)
    roughness = 0.5 if seed % 2 else 1.0
    for octave, cells in enumerate((3, 7, 17, 43)):
        counts = [min(length, cells) if length > 4 else length for length in shape]
        blocks = random.normal(0, 45 * roughness**octave, counts).astype(np.float32)
        for axis, length in enumerate(shape):
            blocks = blocks.take(np.sort(random.integers(0, counts[axis], length)), axis)
        picture += blocks
    return picture.clip(0, 255).astype(np.uint8)


def evidence_tensors(graph: Graph) -> list[int]:
    """For each output, the last tensors before its values are squashed or ranked."""
    found: dict[int, None] = {}
    pending = list(graph.outputs)
    seen = set(pending)
    while pending:
        index = pending.pop()
        operator = graph.producer(index)
        if operator is None:
            continue
        if operator.name in _SQUASHING or operator.name in _PASSING:
            sources = operator.inputs[: 2 if operator.name == DETECTION_OPERATOR else 1]
            pending += [source for source in sources if source not in seen]
            seen.update(sources)
        else:
            found[index] = None
    return list(found)


def disagreement(probe: Graph, original: Answers, rewritten: Answers) -> str | None:
    """Why a rewrite cannot be trusted, if so. `probe` has the evidence among its outputs."""
    evidence = evidence_tensors(probe)
    for position, index in enumerate(probe.outputs):
        tensor, source = probe.tensors[index], probe.producer(index)
        expected, found = (
            dequantize(np.stack([outputs[position] for outputs in answers]), tensor.quantization)
            for answers in (original, rewritten)
        )
        if expected.shape != found.shape or not np.isfinite(found).all():
            return "its outputs are not finite or have another shape"
        if index in evidence:
            spread = float(np.sqrt(expected.var(axis=0, ddof=1).mean()))
            error = float(np.sqrt(np.square(expected - found).mean()))
            if (expected == expected[0]).all():
                return "the model gave every test picture the same answer, which proves nothing"
            if error > EVIDENCE_TOLERANCE * spread:
                return f"its answers differ by {error / spread:.0%} of their spread"
        elif source and _is_score(source.name, source.outputs.index(index)):
            moved = float(np.abs(expected - found).reshape(len(found), -1).max(axis=1).mean())
            if moved > SCORE_TOLERANCE:
                return f"its scores differ by {moved:.2f}"
    return None


def _is_score(operator: str, output: int) -> bool:
    # Boxes and classes are in order of score, so near ties shuffle them harmlessly.
    return output == 2 if operator == DETECTION_OPERATOR else operator in ("SOFTMAX", "LOGISTIC")
