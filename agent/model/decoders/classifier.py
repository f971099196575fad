"""A vector with a score for each class."""

from collections.abc import Sequence

import numpy as np

from agent.model.decoders.base import SCORE_DIGITS, Array, Decoder, Size, activate, finite
from agent.model.findings import Finding, Findings
from agent.model.labels.axis import LabelledAxis
from agent.model.preprocess.preprocessor import Placement
from agent.model.spec import ModelSpec


class Classifier(Decoder):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        count = len(spec.labels)
        self._output = spec.outputs[0]
        self._axis = LabelledAxis.attach(spec.labels, (1, count))
        self._activation = spec.activation.value
        self._calibration = self.details.get("calibration")
        self._binary = self.details.get("binary", False)
        reported = [index for index in range(count) if spec.reports(index)]
        self._among = None if len(reported) == count else np.array(reported, np.intp)
        # Stored values rank like real ones, so only the winners need dequantising.
        self._as_stored = self._activation == "none" and not (self._calibration or self._binary)
        if spec.threshold.value == 0:
            self.threshold = -np.inf  # raw values can be negative

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        values, scale, zero = finite(outputs[0]), self._output.scale or 1.0, self._output.zero_point
        if not self._as_stored:
            values, scale, zero = self._scores(values), 1.0, 0
        ranked = self._axis.ranked(values, self.top_k or values.size, self._among)
        return self.keep(
            [
                Finding(label, index, round((value - zero) * scale, SCORE_DIGITS))
                for index, label, value in ranked
            ]
        )

    def _scores(self, stored: Array) -> Array:
        scores = activate(self._output.real(stored.reshape(-1)), self._activation)
        if self._calibration:
            scores = self._calibration.apply(scores, np.arange(len(scores)))
        return np.array([1 - scores[0], scores[0]]) if self._binary else scores
