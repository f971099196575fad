"""The interpreters of one model file, on the CPU or a TPU."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from agent.config.model import MAX_MODEL_BYTES
from agent.config.settings import InferenceSettings
from agent.model.runtime import Session, resolve_runtime
from agent.model.tuning import Tuning, tune, usable_cores
from agent.support.errors import Failure
from agent.support.files import read_bounded
from agent.tflite.repair import repair

if TYPE_CHECKING:
    from agent.model.edgetpu import Tpu

#: Past this share of one interpreter's best rate, throughput matters more than latency.
BUSY_SHARE = 0.7


@dataclass(frozen=True)
class Layout:
    """What makes two engines interchangeable."""

    sha256: str
    input_shape: tuple[int, ...]
    runtime: str
    accelerator: str
    variant: str
    interpreters: int
    threads: int


class Engine:
    def __init__(
        self, layout: Layout, file: Path, tpu: "Tpu | None" = None, usual_ms: float = 0.0
    ) -> None:
        self.layout = layout
        self.usual_ms = usual_ms
        #: Set once the TPU has failed an inference: it stays unusable in this process.
        self.tpu_fault: str | None = None
        self._tpu = tpu
        # A user's file may be overwritten while it runs, so only our own copies are mapped.
        model = repair(read_bounded(file, MAX_MODEL_BYTES)) if layout.variant == "shipped" else file
        delegate = tpu.delegate if tpu else None
        self.sessions = [
            Session(model, layout.runtime, layout.threads, delegate, layout.input_shape)
            for _ in range(layout.interpreters)
        ]
        #: One for each session, held from writing its input to reading its outputs.
        self.locks = [threading.Lock() for _ in self.sessions]
        self._busy_since: list[float | None] = [None] * len(self.sessions)

    def invoke(self, runner: int) -> list[NDArray[Any]]:
        if self._tpu is None:
            return self._invoke(runner)
        with self._tpu.lock:
            try:
                return self._invoke(runner)
            except Failure as error:
                self.tpu_fault = str(error)
                raise

    def _invoke(self, runner: int) -> list[NDArray[Any]]:
        session = self.sessions[runner]
        self._busy_since[runner] = time.monotonic()
        try:
            session.invoke()
        finally:
            self._busy_since[runner] = None
        return session.outputs()

    def busy_for(self, now: float) -> float:
        """Seconds for which the longest inference under way has run."""
        return max((now - since for since in self._busy_since if since), default=0.0)


def cpu_engine(
    file: Path,
    sha256: str,
    input_shape: Sequence[int],
    inference: InferenceSettings,
    cache_dir: Path,
    demand: float,
    reuse: Engine | None,
) -> Engine:
    runtime = resolve_runtime(inference.runtime)
    tuning = tune(file, sha256, runtime, cache_dir) if inference.tune else None
    variant, path = (tuning.variant, tuning.path) if tuning else ("shipped", file)
    layout = Layout(
        sha256, tuple(input_shape), runtime, "cpu", variant, *_share_out(inference, tuning, demand)
    )
    if reuse and reuse.layout == layout:
        return reuse
    return Engine(layout, path, usual_ms=tuning.timings.get(variant, 0.0) if tuning else 0.0)


def tpu_engine(
    file: Path, sha256: str, input_shape: Sequence[int], tpu: "Tpu", reuse: Engine | None
) -> Engine:
    layout = Layout(sha256, tuple(input_shape), tpu.runtime, "edgetpu", "shipped", 1, 1)
    return reuse if reuse and reuse.layout == layout else Engine(layout, file, tpu)


def _share_out(
    inference: InferenceSettings, tuning: Tuning | None, demand: float
) -> tuple[int, int]:
    """How many interpreters, with how many threads each."""
    if inference.threads != "auto":
        return 1, inference.threads
    if tuning is None:
        return (usable_cores(), 1) if demand == float("inf") else (1, usable_cores())
    if demand > BUSY_SHARE * tuning.rates.get(f"1x{tuning.threads}", 0.0):
        return tuning.interpreters, tuning.parallel_threads
    return 1, tuning.threads
