"""Races a uint8 model against its rewrites, and picks the fastest that agrees with it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.runtime.session import Session
from agent.runtime.tuning.agreement import disagreement, evidence_tensors, probe_picture
from agent.runtime.tuning.choice import Variant
from agent.support.errors import EdgesightError, one_line
from agent.tflite.archive import read_archive
from agent.tflite.editing import prune
from agent.tflite.graph import Graph
from agent.tflite.reader import read_graph
from agent.tflite.rewrite.common import NotRewritable, check_rewritable
from agent.tflite.rewrite.float32 import to_float32
from agent.tflite.rewrite.int8 import to_int8
from agent.tflite.rewrite.mixed import to_mixed
from agent.tflite.writer import write_graph

# In the order that they are tried when there is not time for all.
REWRITES: dict[Variant, Callable[[Graph], Graph]] = {
    "int8": to_int8,
    "float32": to_float32,
    "mixed": to_mixed,
}

MAX_REWRITTEN_BYTES = 64 * 1024 * 1024
MAX_FLOAT32_BYTES = 64 * 1024 * 1024
_LEAST_PICTURES = 2
_MOST_PICTURES = 10

# How much faster a variant must be to be worth leaving the file as shipped, or worth its memory.
_HANDICAPS: dict[Variant, float] = {"shipped": 1.0, "int8": 1.05, "mixed": 1.08, "float32": 1.12}
_HANDICAP_PER_FLOAT_MB = 0.02


@dataclass
class Contender:
    variant: Variant
    session: Session
    handicap: float
    seconds: list[float] = field(default_factory=list)
    answers: list[list[NDArray[Any]]] = field(default_factory=list)

    def run(self, picture: NDArray[np.uint8]) -> None:
        feed(self.session, picture)
        # Processor time, so that whatever else the device is doing does not decide the race.
        started = time.thread_time()
        self.session.invoke()
        self.seconds.append(time.thread_time() - started)
        self.answers.append(self.session.outputs())


@dataclass
class ChosenVariant:
    variant: Variant
    reason: str
    content: bytes = b""  # of a rewrite
    timings: dict[str, float] = field(default_factory=dict)


def feed(session: Session, picture: NDArray[np.uint8]) -> None:
    view = session.input()
    if view.dtype.kind == "f":
        view[...] = picture / np.float32(255)
    else:
        view[...] = (picture ^ 128).view(np.int8) if view.dtype == np.int8 else picture


def choose_variant(content: bytes, runtime: str, deadline: float) -> ChosenVariant:
    """`deadline` is on the clock of time.process_time."""
    graph = read_graph(content)
    try:
        check_rewritable(graph)
    except NotRewritable as error:
        return ChosenVariant("shipped", str(error))
    if len(content) > MAX_REWRITTEN_BYTES:
        return ChosenVariant("shipped", "it is too large to rewrite")
    probe = _with_evidence(graph)
    shape = graph.tensors[graph.inputs[0]].shape
    float_bytes = 4 * len(content)
    shipped, *rivals = contenders = _enter(probe, runtime, float_bytes, deadline)
    if not rivals:
        return ChosenVariant(
            "shipped", "it is too slow to compare with a rewrite in the time allowed"
        )
    for seed in range(1, _MOST_PICTURES):
        lap = sum(min(contender.seconds) for contender in contenders)
        if seed >= _LEAST_PICTURES and time.process_time() + 2 * lap > deadline:
            break
        picture = probe_picture(shape, seed)
        for contender in contenders:
            contender.run(picture)

    timings: dict[str, float] = {c.variant: round(min(c.seconds) * 1000, 3) for c in contenders}
    refusals: list[str] = []
    for best in sorted(contenders, key=lambda c: min(c.seconds) * c.handicap):
        if best is shipped:
            break
        problem = disagreement(probe, shipped.answers, best.answers)
        if problem is None:
            rewritten = write_graph(REWRITES[best.variant](graph), files=_files(content))
            problem = _differs_from_probe(rewritten, runtime, probe_picture(shape, 0), graph, best)
        if problem is None:
            gain = min(shipped.seconds) / min(best.seconds)
            reason = f"{gain:.1f} times as fast as shipped, and it agrees"
            return ChosenVariant(best.variant, "; ".join([reason, *refusals]), rewritten, timings)
        refusals.append(f"{best.variant} was refused: {problem}")
    return ChosenVariant(
        "shipped", "; ".join(refusals) or "no rewrite is clearly faster", b"", timings
    )


def as_int8(graph: Graph, runtime: str) -> Graph:
    """A uint8 graph's int8 rewrite if that agrees with it, and else the graph. Nothing is timed."""
    try:
        check_rewritable(graph)
        probe = _with_evidence(graph)
        original = Contender("shipped", Session(write_graph(probe), runtime), 1.0)
        rewritten = Contender("int8", Session(write_graph(to_int8(probe)), runtime), 1.0)
        for seed in range(_LEAST_PICTURES):
            picture = probe_picture(graph.tensors[graph.inputs[0]].shape, seed)
            original.run(picture)
            rewritten.run(picture)
    except EdgesightError:
        return graph
    if disagreement(probe, original.answers, rewritten.answers):
        return graph
    return to_int8(graph, integers_only=True)


def _with_evidence(graph: Graph) -> Graph:
    return prune(graph, list(dict.fromkeys([*graph.outputs, *evidence_tensors(graph)])))


def _enter(probe: Graph, runtime: str, float_bytes: int, deadline: float) -> list[Contender]:
    """The original, then each rewrite that loads and fits the time, all run on a first picture."""
    picture = probe_picture(probe.tensors[probe.inputs[0]].shape, 0)
    contenders = [Contender("shipped", Session(write_graph(probe), runtime), 1.0)]
    contenders[0].run(picture)
    for variant, rewrite in REWRITES.items():
        # Those entered still owe a run each; this one needs its own, and one more if it wins.
        owed = [contender.seconds[0] for contender in contenders]
        if time.process_time() + sum(owed) + (_LEAST_PICTURES + 1) * min(owed) * 0.8 > deadline:
            break
        handicap = _HANDICAPS[variant]
        if variant == "float32":
            if float_bytes > MAX_FLOAT32_BYTES:
                continue
            handicap += _HANDICAP_PER_FLOAT_MB * float_bytes / 1e6
        try:
            rival = Contender(variant, Session(write_graph(rewrite(probe)), runtime), handicap)
            rival.run(picture)
        except EdgesightError:
            continue
        contenders.append(rival)
    return contenders


def _files(content: bytes) -> dict[str, bytes]:
    try:
        return read_archive(content)
    except EdgesightError:
        return {}


def _differs_from_probe(
    content: bytes, runtime: str, picture: NDArray[np.uint8], graph: Graph, probed: Contender
) -> str | None:
    """The race was between graphs with extra outputs; the file to be kept must match its own."""
    try:
        final = Contender(probed.variant, Session(content, runtime), 1.0)
        final.run(picture)
    except EdgesightError as error:
        return one_line(error)
    for index, found, expected in zip(
        graph.outputs, final.answers[0], probed.answers[0], strict=False
    ):
        step = 1 if graph.tensors[index].quantization else 1e-3
        if found.shape != expected.shape or not np.allclose(found, expected, rtol=0, atol=step):
            return "its file differs from the graph that was compared"
    return None
