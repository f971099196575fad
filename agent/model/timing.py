"""Times the stages of a model's frame path."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.model.loading import Model

STAGES = ("preprocess", "invoke", "decode", "total")


@dataclass(frozen=True)
class StageTime:
    p50_ms: float
    p95_ms: float


def time_stages(
    model: Model, image: NDArray[Any], keep_going: Callable[[int], bool]
) -> tuple[int, dict[str, StageTime]]:
    """The number of frames run, one after another, and each stage's times."""
    size, engine = (image.shape[1], image.shape[0]), model.engine
    rows: list[tuple[float, ...]] = []
    model.find(image, runner=0)  # a detector may first be fitted to the picture's shape
    fitted = model.fitted_for(image)
    while not rows or keep_going(len(rows)):
        start = time.perf_counter()
        with engine.lease(0, fitted) as lease:
            placement = model.preprocessor(0, fitted).write(image, lease.input())
            written = time.perf_counter()
            outputs = lease.invoke(model.decoder.least_score)
        invoked = time.perf_counter()
        model.decoder.find(outputs, placement, size)
        end = time.perf_counter()
        rows.append((written - start, invoked - written, end - invoked, end - start))
    p50, p95 = np.percentile(np.array(rows) * 1000, [50, 95], axis=0).round(3).tolist()
    return len(rows), {stage: StageTime(p50[i], p95[i]) for i, stage in enumerate(STAGES)}


def frames_per_second(model: Model, image: NDArray[Any], seconds: float) -> float:
    """With every interpreter kept busy."""
    counts = [0] * len(model.preprocessors)
    for runner in range(len(counts)):
        model.find(image, runner=runner)
    start = time.perf_counter()

    def keep_busy(runner: int) -> None:
        while not counts[runner] or time.perf_counter() - start < seconds:
            model.find(image, runner=runner)
            counts[runner] += 1

    threads = [threading.Thread(target=keep_busy, args=(n,)) for n in range(len(counts))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return round(sum(counts) / (time.perf_counter() - start), 1)
