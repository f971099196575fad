"""One named model of the worker, loaded or not."""

from dataclasses import dataclass, field

from agent.config.model import ModelSettings
from agent.model.loading import Model
from agent.support.backoff import Backoff
from agent.worker.meter import Meter
from agent.worker.probation import ProbationEvidence


@dataclass(eq=False)
class NamedModel:
    name: str
    settings: ModelSettings
    #: The reading of the local file under which it was loaded.
    reading: int = 0
    model: Model | None = None
    #: Why there is no model, or why it is on the CPU although it has a compiled twin.
    problem: str | None = None
    retry_at: float | None = None
    backoff: Backoff = field(default_factory=lambda: Backoff(1, 30))
    probation: ProbationEvidence | None = None
    meter: Meter = field(default_factory=Meter)
    #: The latest failed inference: its monotonic time and its cause.
    fault: tuple[float, str] | None = None
