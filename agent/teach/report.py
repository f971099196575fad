"""What `teach` tells its user."""

from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent.support.terminal import printable
from agent.teach.lesson import Lesson

MAX_LISTED = 50  # of each list in the terminal; --json has them all
_WIDEST_MATRIX = 12


def as_json(lesson: Lesson) -> dict[str, Any]:
    return {
        "schema": 1,
        "model": str(lesson.model),
        "labels": lesson.labels,
        "pictures": _sizes(lesson),
        "tested": lesson.evaluation.tested,
        "accuracy": lesson.evaluation.accuracy,
        "confusion": lesson.evaluation.confusion(len(lesson.labels)).tolist(),
        "mistakes": [
            {"path": str(m.path), "label": m.label, "predicted": m.predicted, "score": m.score}
            for m in lesson.mistakes
        ],
        "sheet": str(lesson.sheet) if lesson.sheet else None,
        "skipped": [{"path": str(file.path), "reason": file.reason} for file in lesson.skipped],
        "warnings": lesson.warnings,
    }


def print_report(lesson: Lesson, console: Console) -> None:
    def say(line: str = "", style: str = "") -> None:
        console.print(Text(printable(line), style))

    def listing(title: str, lines: list[str]) -> None:
        if lines:
            say()
            say(title, "bold")
            for line in lines[:MAX_LISTED]:
                say(f"  {line}")
            if len(lines) > MAX_LISTED:
                say(f"  and {len(lines) - MAX_LISTED} more, which --json lists")

    evaluation, mistakes = lesson.evaluation, lesson.mistakes
    say(f"Wrote {lesson.model}: {len(lesson.labels)} classes from {len(lesson.pictures)} pictures")
    if evaluation.accuracy is None:
        say("Cross-validated accuracy: unknown, since each class has only one picture", "bold")
    else:
        right = f"{evaluation.tested - len(mistakes)} of {evaluation.tested}"
        say(f"Cross-validated accuracy: {evaluation.accuracy:.1%} ({right})", "bold")
        say()
        say("Confusion matrix (a row for each folder, a column for each answer)", "bold")
        console.print(_confusion(lesson), soft_wrap=False)
    listing(
        f"Got wrong (contact sheet: {lesson.sheet})",
        [f"{m.path}: taken for {m.predicted} ({m.score:.0%})" for m in mistakes],
    )
    listing("Skipped", [f"{file.path}: {file.reason}" for file in lesson.skipped])
    for warning in lesson.warnings:
        say()
        say(f"Warning: {warning}", "yellow")


def _sizes(lesson: Lesson) -> list[int]:
    return [int(size) for size in np.bincount(lesson.evaluation.classes)]


def _confusion(lesson: Lesson) -> Table:
    labels = lesson.labels
    counts = lesson.evaluation.confusion(len(labels))
    table = Table("", box=box.SIMPLE_HEAD, show_edge=False)
    table.add_column("pictures", justify="right")
    if len(labels) <= _WIDEST_MATRIX:
        for label in labels:
            table.add_column(Text(label), justify="right", overflow="fold")
    else:
        table.add_column("answers")
    for true, (row, size) in enumerate(zip(counts, _sizes(lesson), strict=True)):
        if len(labels) <= _WIDEST_MATRIX:
            styles = ["green" if index == true else "red" for index in range(len(row))]
            cells = [
                Text(str(n), style if n else "dim") for n, style in zip(row, styles, strict=True)
            ]
        else:
            cells = [Text(", ".join(f"{labels[i]} {row[i]}" for i in np.flatnonzero(row)))]
        table.add_row(Text(labels[true]), str(size), *cells)
    return table
