"""The figures of one model on one data set. `eval --json` prints these types."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from agent.evaluation.judge import Judge
from agent.evaluation.ranking import THRESHOLDS

DIGITS = 4


class ClassScores(Struct, kw_only=True, omit_defaults=True):
    #: How many pictures or objects of it there are.
    count: int
    precision: float
    recall: float
    f1: float
    best_threshold: float
    map: float | None = None
    map50: float | None = None

    @property
    def score(self) -> float:
        return self.f1 if self.map is None else self.map


class Scores(Struct, kw_only=True, omit_defaults=True):
    sha256: str
    task: str
    pictures: int
    #: Accuracy, or with boxes mAP.
    score: float
    accuracy: float | None = None
    map: float | None = None
    map50: float | None = None
    #: The model's own, at which precision, recall, F1 and accuracy are given.
    threshold: float
    precision: float
    recall: float
    f1: float
    best_threshold: float
    best_f1: float
    classes: dict[str, ClassScores]
    #: By true class, then by answer.
    confusion: dict[str, dict[str, int]] | None = None
    only_in_data: list[str]
    only_in_model: list[str]

    @property
    def measure(self) -> str:
        return "accuracy" if self.map is None else "mAP"


class Curves(Struct):
    #: At each of THRESHOLDS.
    precision: list[float]
    recall: list[float]
    f1: list[float]
    #: Each class's precision at each of RECALLS.
    by_class: dict[str, list[float]]


def summarise(judge: Judge) -> tuple[Scores, Curves]:
    boxes, spec = judge.data.has_boxes, judge.spec
    counts, none = judge.ranking.counts_by_threshold(), np.zeros((2, len(THRESHOLDS)), np.int64)
    classes, by_class = {}, {}
    for name in filter(judge.truths.__getitem__, judge.data.classes):
        truths = judge.truths[name]
        precisions = judge.ranking.precisions(name, truths)
        by_class[name] = precisions[0].tolist()
        classes[name] = ClassScores(
            count=truths,
            **_at_threshold(judge.hits[name], judge.errors[name], truths),
            best_threshold=_best(_rates(counts.get(name, none), truths)[2])[0],
            map=_round(precisions.mean()) if boxes else None,
            map50=_round(precisions[0].mean()) if boxes else None,
        )
    rates = _rates(sum(counts.values(), none), judge.truths.total())
    overall = _at_threshold(judge.hits.total(), judge.errors.total(), judge.truths.total())
    means = [
        _round(sum(getattr(each, key) for each in classes.values()) / max(len(classes), 1))
        for key in (("map", "map50") if boxes else ())
    ]
    confusion: dict[str, dict[str, int]] = {name: {} for name in classes}
    for (true, said), count in judge.confusion.most_common():
        confusion[true][said] = count
    best_threshold, best_f1 = _best(rates[2])
    scores = Scores(
        sha256=spec.sha256,
        task=spec.task,
        pictures=judge.pictures,
        score=means[0] if boxes else overall["recall"],
        accuracy=None if boxes else overall["recall"],
        map=means[0] if boxes else None,
        map50=means[1] if boxes else None,
        threshold=spec.threshold.value,
        precision=overall["precision"],
        recall=overall["recall"],
        f1=overall["f1"],
        best_threshold=best_threshold,
        best_f1=best_f1,
        classes=classes,
        confusion=None if boxes else confusion,
        only_in_data=[name for name in judge.data.classes if name not in judge.classes],
        only_in_model=[name for name in spec.reportable_labels if name not in judge.class_of],
    )
    return scores, Curves(rates[0].tolist(), rates[1].tolist(), rates[2].tolist(), by_class)


def _rates(counts: NDArray[np.int64], truths: int) -> NDArray[np.float64]:
    """Precision, recall and F1, from right and wrong answers."""
    hits, given = counts[0], counts.sum(axis=0)
    precision, recall = hits / np.maximum(given, 1), hits / max(truths, 1)
    return np.array([precision, recall, 2 * hits / np.maximum(given + truths, 1)])


def _at_threshold(hits: int, errors: int, truths: int) -> dict[str, float]:
    rates = map(_round, _rates(np.array([hits, errors]), truths))
    return dict(zip(("precision", "recall", "f1"), rates, strict=True))


def _best(f1: NDArray[np.float64]) -> tuple[float, float]:
    """The middle one of equally good thresholds, which leaves the most room on both sides."""
    equal = np.flatnonzero(f1 == f1.max())
    return float(THRESHOLDS[equal[len(equal) // 2]]), _round(f1.max())


def _round(value: float) -> float:
    return round(float(value), DIGITS)
