"""The kinds of answer that models give, and how each is treated. It imports no NumPy."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True)
class Behaviour:
    #: Findings are things with a place, followed from frame to frame. Otherwise they are
    #: rival names for the whole picture, and only the first is the answer.
    tracked: bool = True
    #: A finding is all the pixels of one class, so a label is found at most once.
    by_pixel: bool = False
    #: A class that has no name in a list of names is a gap, and is never found.
    label_gaps: bool = False
    #: The defaults of the settings of these names.
    threshold: float = 0.0
    top_k: int | None = None

    @property
    def boxed(self) -> bool:
        """Each finding is one object, in a box."""
        return self.tracked and not self.by_pixel


class Task(StrEnum):
    """Its text is what messages carry. Ask its `behaviour`, and never compare its name."""

    behaviour: Behaviour

    CLASSIFICATION = "classification", Behaviour(tracked=False, top_k=3)
    DETECTION = "detection", Behaviour(label_gaps=True, threshold=0.5)
    SEGMENTATION = "segmentation", Behaviour(by_pixel=True)
    POSE = "pose", Behaviour()
    REGRESSION = "regression", Behaviour(tracked=False)

    def __new__(cls, name: str, behaviour: Behaviour | None = None) -> "Task":
        task = str.__new__(cls, name)
        task._value_ = name
        task.behaviour = behaviour or Behaviour()
        return task

    __repr__ = str.__repr__
