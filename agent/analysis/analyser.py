"""Finds what is in one camera's frames."""

from agent.analysis.rules import PlaceRules, with_thresholds
from agent.config.camera import CameraSettings
from agent.model.findings import Findings
from agent.model.loading import Model
from agent.video.frames import Frame, Size


class Analyser:
    """Runs a model on the whole frame. Several threads may analyse at once.

    Each run leases an interpreter for itself, so an analysis may make any number of runs, of any
    models, and its caller need know only what is declared here.
    """

    def __init__(self, model: Model, settings: CameraSettings | None = None) -> None:
        settings = settings or CameraSettings(source="0")
        self._model = with_thresholds(model, settings)
        self._places = PlaceRules(settings)
        #: What the findings mean, and the model that results name.
        self.spec = model.spec
        #: Does most of the work: as many frames are analysed at once as it has interpreters.
        self.engine = model.engine
        #: A frame with more pixels than this gives no better findings.
        self.least_size: Size = model.preprocessors[0].least_size

    def analyse(self, frame: Frame) -> Findings:
        """Findings in pixels of `frame.size`."""
        return self._places.apply(self._model.find(frame.image, frame.size), frame.size)
