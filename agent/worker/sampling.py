"""Now and then, measures a frame for the camera's history of what it sees."""

import cv2
import numpy as np

from agent.messages.drift import SceneSample
from agent.model.findings import Findings
from agent.video.frames import Frame
from agent.worker.jobs import Route

SAMPLE_SECONDS = 5.0
#: A longer gap, as between triggers or across a pause, counts as this much.
LONGEST_GAP_SECONDS = 600.0
_DETAIL_SIZE = (320, 240)
_LAYOUT_SIZE = (12, 9)


class SceneSampler:
    def __init__(self) -> None:
        self._clock: float | None = None

    def sample(self, route: Route, frame: Frame, found: Findings) -> SceneSample | None:
        settings = route.settings
        if self._clock is None or frame.clock < self._clock or not settings.drift:
            self._clock = frame.clock
        if (seconds := frame.clock - self._clock) < SAMPLE_SECONDS:
            return None
        self._clock = frame.clock
        grey = frame.grey(_DETAIL_SIZE).astype(np.float32)
        # Smoothed, since a sensor's noise would pass for detail.
        edges = cv2.Laplacian(cv2.GaussianBlur(grey, (3, 3), 0), cv2.CV_32F)
        layout = cv2.resize(grey, _LAYOUT_SIZE, interpolation=cv2.INTER_AREA).ravel()
        view = (settings.crop, settings.rotate, settings.flip, sorted(settings.privacy.values()))
        return SceneSample(
            subject=f"{route.analyser.spec.sha256} {view}",
            seconds=min(seconds, LONGEST_GAP_SECONDS),
            labels=sorted({answer.label for answer in found.answers}),
            best_score=found.best.score if found.best else 0.0,
            brightness=float(grey.mean()) / 255,
            # Over the contrast, so that a darker room is not also a blurred one.
            sharpness=float(edges.std() / (grey.std() + 1)),
            layout=((layout - layout.mean()) / (layout.std() + 1)).tolist(),
        )
