"""Finds what is in one camera's frames."""

from agent.model.findings import Findings
from agent.model.loading import Model
from agent.video.frames import Frame, Size


class Analyser:
    """Runs a model on the whole frame. Several threads may analyse at once.

    Each run leases an interpreter for itself, so an analysis may make any number of runs, of any
    models, and its caller need know only what is declared here.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        #: What the findings mean, and the model that results name.
        self.spec = model.spec
        #: Does most of the work: as many frames are analysed at once as it has interpreters.
        self.engine = model.engine
        #: A frame with more pixels than this gives no better findings.
        self.least_size: Size = model.preprocessors[0].least_size

    def analyse(self, frame: Frame) -> Findings:
        """Findings in pixels of `frame.size`."""
        return self._model.find(frame.image, frame.size)
