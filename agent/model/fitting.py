"""Chooses, for each shape of picture, a form of a detector that does no work on the padding."""

import dataclasses
import logging
import threading
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.model.families.registry import DECODERS, make_decoder
from agent.model.findings import Finding, Findings
from agent.model.keypoints import SingleFigure
from agent.model.preprocess.preprocessor import Placement, Preprocessor, covered
from agent.model.spec import ModelSpec, Origin, Value
from agent.runtime.engine import Engine
from agent.runtime.tuning.agreement import probe_picture
from agent.runtime.tuning.fitted import FitCache, FitChoice, FitRequest, FitResult, Form, run_trial
from agent.support.errors import EdgesightError, one_line
from agent.tflite.fitting.grids import Window, grid_strides
from agent.tflite.fitting.window import cut_to_window
from agent.tflite.graph import Graph
from agent.tflite.reader import read_graph
from agent.tflite.rewrite.common import NotRewritable
from agent.tflite.writer import check_writable

log = logging.getLogger(__name__)

#: Each has interpreters of its own.
MAX_SHAPES = 3
MAX_FITTED_BYTES = 128 * 1024 * 1024
#: Pixels of padding that always stay. A model that sees none scores things at the edge lower.
RIM = 4
#: A finding with this score is real enough to prove a form by.
REAL_SCORE = 0.4
#: Its twin may be this much weaker, and must overlap it this much.
SCORE_TOLERANCE = 0.25
SAME_BOX = 0.6
LEAST_KEPT = 0.7
#: Without findings, how far the last convolutions may move. Trained models move by up to 0.8,
#: and the values of another picture by 1.2 or more.
MOST_MOVED = 1.1


def window_step(spec: ModelSpec, graph: Graph) -> int:
    """The pixels by which a window's edges move: half a coarsest cell if the graph allows it.

    Raises an EdgesightError, which says why, for a model that is never fitted.
    """
    if graph.compiled:
        raise NotRewritable("it is compiled for the Edge TPU")
    if not could_fit(spec):
        raise NotRewritable("it is not a detector that pads the picture")
    check_writable(graph)
    if graph.tensors[graph.inputs[0]].shape != spec.input_shape:
        raise NotRewritable("the file does not fix its input's shape")
    if sum(each.data.nbytes for each in graph.tensors if each.data is not None) > MAX_FITTED_BYTES:
        raise NotRewritable("it is too large to rewrite")
    stride = max(grid_strides(graph).values())
    half, picture = max(stride // 2, 1), spec.picture
    try:
        cut_to_window(graph, Window(half, half, picture.width - half, picture.height - half))
    except NotRewritable:
        return stride
    return half


def could_fit(spec: ModelSpec) -> bool:
    # These weigh the whole input to choose their one figure, so its points would move.
    one_figure = issubclass(DECODERS.get(spec.decoder.value, object), SingleFigure)
    return spec.fit.value.startswith("letterbox") and spec.task.behaviour.boxed and not one_figure


def window_for(spec: ModelSpec, step: int, size: tuple[int, int]) -> Window:
    """What a picture of this size covers, with a rim of padding, in whole steps."""
    left, top, right, bottom = covered(spec, *size)
    rimmed = Window(max(left - RIM, 0), max(top - RIM, 0), right + RIM, bottom + RIM)
    left, top, right, bottom = rimmed.widened(step)
    return Window(left, top, min(right, spec.picture.width), min(bottom, spec.picture.height))


def explain(spec: ModelSpec, graph: Graph) -> str:
    """For `inspect`: what becomes of a 16:9 frame."""
    try:
        window = window_for(spec, window_step(spec, graph), (1280, 720))
        cut_to_window(graph, window)
    except EdgesightError as error:
        return f"runs as shipped: {one_line(error)}"
    return f"a 16:9 frame runs at {window}, once that has been checked on the device"


class Fitter:
    """One engine's forms. Threads may share it.

    A form is tried on the first picture of its shape. If that has no real finding, the form is
    tried again on the first picture in which it sees one, before that is reported.
    """

    def __init__(self, spec: ModelSpec, engine: Engine, cache_dir: Path) -> None:
        #: Whether a picture waits for a trial, or meanwhile gets the model as it is.
        self.wait = True
        self._stored, self._runtime = engine.stored, engine.layout.runtime
        self._cache_dir = cache_dir
        self._step = window_step(spec, read_graph(engine.stored.read()))
        self._classes = len(spec.labels)
        #: None for a window that is refused, or on trial.
        self._forms: dict[Window, Form | None] = {}
        self._choosing, self._trying = threading.Lock(), threading.Lock()

    @property
    def in_use(self) -> bool:
        return any(list(self._forms.values()))

    def choose(self, spec: ModelSpec, image: NDArray[Any]) -> Form | None:
        window = window_for(spec, self._step, (image.shape[1], image.shape[0]))
        with self._choosing:
            if window not in self._forms and len(self._forms) < MAX_SHAPES:
                self._forms[window] = None
                if stored := self._cache(window).load():
                    self._adopt(window, *stored)
                else:
                    self._start(spec, window, image)
            if window not in self._forms:
                roomy = (each for each, form in self._forms.items() if form and each.holds(window))
                window = min(roomy, key=lambda each: each.size[0] * each.size[1], default=window)
            return self._forms.get(window)

    def doubts(self, spec: ModelSpec, form: Form, image: NDArray[Any], found: Findings) -> bool:
        """Whether these findings must wait for a proof, and so be looked for again."""
        if form.proven or not any(finding.score >= REAL_SCORE for finding in found):
            return False
        with self._choosing:
            if self._forms[form.window] is form and not form.proven:
                form.withdrawn, self._forms[form.window] = True, None
                self._start(spec, form.window, image, form)
        return True

    def _cache(self, window: Window) -> FitCache:
        return FitCache(self._stored.sha256, self._runtime, window, self._classes, self._cache_dir)

    def _start(
        self, spec: ModelSpec, window: Window, image: NDArray[Any], doubted: Form | None = None
    ) -> None:
        if self.wait:
            self._try(spec, window, image, doubted)
        else:
            arguments = (spec, window, image.copy(), doubted)
            threading.Thread(target=self._try, args=arguments, name="fitting", daemon=True).start()

    def _try(
        self, spec: ModelSpec, window: Window, image: NDArray[Any], doubted: Form | None
    ) -> None:
        with self._trying:
            log.info("fitting the model to %s; this happens once", window)
            real, generated = (np.empty(spec.input_shape, spec.input.dtype) for _ in range(2))
            preprocessor = Preprocessor(spec)
            placement = preprocessor.write(image, real)
            width, height = Window(*covered(spec, image.shape[1], image.shape[0])).size
            preprocessor.write(probe_picture((height, width, 3), 0), generated)
            result = run_trial(
                FitRequest(
                    self._stored.read(), self._runtime, window, self._classes, real, generated
                )
            )
            shown = False
            log.debug("its last convolutions moved by %.2f of their spread", result.moved)
            if result.content:
                result, shown = _judged(spec, result, placement, (width, height))
            choice = self._cache(window).store(result, proven=shown or doubted is not None)
            if doubted and result.content:
                doubted.proven, doubted.withdrawn = True, False
                self._forms[window] = doubted
            else:
                self._adopt(window, choice, result.content)

    def _adopt(self, window: Window, choice: FitChoice, content: bytes) -> None:
        if not content:
            log.info("at %s the model runs as it is: %s", window, choice.reason)
            return
        classes = self._classes if choice.staged else None
        self._forms[window] = Form(window, content, classes, self._cache_dir, proven=choice.proven)


def _judged(
    spec: ModelSpec, result: FitResult, placement: Placement, size: tuple[int, int]
) -> tuple[FitResult, bool]:
    """The result or a refusal in its place, and whether there were real findings to go by."""
    least = Value(REAL_SCORE - SCORE_TOLERANCE, Origin.DEFAULT, "")
    everything: Value[int | None] = Value(None, Origin.DEFAULT, "")
    plain = dataclasses.replace(spec.unfiltered or spec, threshold=least, top_k=everything)
    try:
        sides = [
            make_decoder(plain).find(outputs, placement, size)
            for outputs in (result.expected, result.found)
        ]
    except EdgesightError as error:
        return FitResult(one_line(error), worth_retrying=True), False
    kept = [
        any(_are_twins(finding, other) for other in others)
        for own, others in (sides, sides[::-1])
        for finding in own
        if finding.score >= REAL_SCORE
    ]
    if sum(kept) < LEAST_KEPT * len(kept):
        reason = f"only {sum(kept)} of {len(kept)} findings are in both forms"
        return FitResult(reason, worth_retrying=True), False
    if not kept and result.moved > MOST_MOVED:
        reason = f"its answers differ by {result.moved:.0%} of their spread"
        return FitResult(reason, worth_retrying=True), False
    return result, bool(kept)


def _are_twins(one: Finding, other: Finding) -> bool:
    """Whatever their classes, since two that nearly tie may swap."""
    if abs(one.score - other.score) > SCORE_TOLERANCE or not (one.box and other.box):
        return False
    corners = np.array([one.box, other.box])
    shared = (corners[:, 2:].min(axis=0) - corners[:, :2].max(axis=0)).clip(0).prod()
    areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
    return bool(shared >= SAME_BOX * (areas.sum() - shared))
