"""How well a head does on pictures that it was not trained on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agent.teach.head import Classes, Floats, TrainingOptions, train, unit

FOLDS = 5
ENOUGH_PICTURES = 10
UNTESTED = -1

# Cosine similarities of embeddings. Different photographs of one subject stay under 0.9.
_NEAR_DUPLICATE = 0.97
_IDENTICAL = 0.99999
_FLATTERING_SHARE = 0.2
_BLOCK = 512


@dataclass(frozen=True)
class Evaluation:
    """One entry for each picture. The only picture of a class is UNTESTED."""

    classes: Classes
    folds: Classes
    predicted: Classes
    confidence: Floats

    @property
    def tested(self) -> int:
        return int(np.count_nonzero(self.folds != UNTESTED))

    @property
    def wrong(self) -> list[int]:
        """The pictures that it got wrong, surest first."""
        rows = np.flatnonzero((self.folds != UNTESTED) & (self.predicted != self.classes))
        return sorted(map(int, rows), key=lambda row: -self.confidence[row])

    @property
    def accuracy(self) -> float | None:
        return 1 - len(self.wrong) / self.tested if self.tested else None

    def confusion(self, class_count: int) -> NDArray[np.intp]:
        """Counts by true class (rows) and predicted class (columns)."""
        tested = self.folds != UNTESTED
        cells = self.classes[tested] * class_count + self.predicted[tested]
        return np.bincount(cells, minlength=class_count**2).reshape(class_count, class_count)


def assign_folds(classes: Classes, class_count: int, seed: int) -> Classes:
    """Deals each class's pictures round the folds, so no fold takes all of a class."""
    random = np.random.default_rng(seed)
    folds = np.full(len(classes), UNTESTED, np.intp)
    dealt = 0
    for label in range(class_count):
        rows = random.permutation(np.flatnonzero(classes == label))
        if len(rows) > 1:
            folds[rows] = (dealt + np.arange(len(rows))) % FOLDS
            dealt += len(rows)
    return folds


def cross_validate(
    embeddings: Floats, classes: Classes, class_count: int, recipe: TrainingOptions
) -> Evaluation:
    folds = assign_folds(classes, class_count, recipe.seed)
    predicted = np.full(len(classes), UNTESTED, np.intp)
    confidence = np.zeros(len(classes), np.float32)
    for fold in range(folds.max() + 1):
        held = folds == fold
        head = train(embeddings[~held], classes[~held], class_count, recipe)
        scores = head.scores(embeddings[held])
        predicted[held], confidence[held] = scores.argmax(axis=1), scores.max(axis=1)
    return Evaluation(classes, folds, predicted, confidence)


def warnings(
    embeddings: Floats, evaluation: Evaluation, labels: list[str], names: list[str]
) -> list[str]:
    """Reasons to doubt the accuracy. `names` are those of the pictures."""
    found = []
    sizes = np.bincount(evaluation.classes, minlength=len(labels))
    if small := [f"{labels[i]} ({size})" for i, size in enumerate(sizes) if size < ENOUGH_PICTURES]:
        found.append(
            f"Too few pictures of {', '.join(small)} to trust the accuracy: "
            f"give each class at least {ENOUGH_PICTURES}."
        )
    twinned, conflicts = _lookalikes(unit(embeddings), evaluation)
    if twinned > _FLATTERING_SHARE * evaluation.tested:
        found.append(
            f"{twinned} of the {evaluation.tested} tested pictures had a near-duplicate among "
            "those trained on, which flatters the accuracy: add pictures from other times of "
            "day, and try the model on new ones."
        )
    if conflicts:
        first, second = conflicts[0]
        more = f" (and {len(conflicts) - 1} more like it)" if len(conflicts) > 1 else ""
        found.append(f"One picture is in two classes: {names[first]} and {names[second]}{more}.")
    return found


def _lookalikes(rows: Floats, evaluation: Evaluation) -> tuple[int, list[tuple[int, int]]]:
    """How many were tested against a near-duplicate, and identical pairs across classes."""
    classes, folds = evaluation.classes, evaluation.folds
    twinned, conflicts = 0, []
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        similarity = rows[block] @ rows.T
        same_class = classes[block, None] == classes
        near = (similarity > _NEAR_DUPLICATE) & same_class & (folds[block, None] != folds)
        twinned += int(near.any(axis=1).sum())
        clashing = (similarity > _IDENTICAL) & (classes[block, None] < classes)
        conflicts += [
            (start + int(row), int(clashing[row].argmax()))
            for row in np.flatnonzero(clashing.any(axis=1))
        ]
    return twinned, conflicts
