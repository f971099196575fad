"""Runs a model once in another process, since a damaged one can crash its runtime."""

import json
import subprocess
import sys
from pathlib import Path

from agent.model.spec import Shape
from agent.support.child import describe_exit, die_with_parent, run_module
from agent.support.errors import EdgesightError, InputError

MAX_PROBE_SECONDS = 60


def probe(model: Path, input_shape: Shape, runtime: str) -> list[Shape]:
    """The shapes of the outputs. Raises InputError for a model that does not run."""
    arguments = (str(model), runtime, *map(str, input_shape))
    try:
        child = run_module(__name__, *arguments, timeout=MAX_PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(
            f"{model}: expected one inference within {MAX_PROBE_SECONDS} s, found none"
        ) from None
    if child.returncode:
        raise InputError(
            f"{model}: probably damaged; the runtime {describe_exit(child.returncode)}"
        )
    answer: list[list[int]] | str = json.loads(child.stdout.splitlines()[-1])
    if isinstance(answer, str):
        raise InputError(f"{model}: {answer}")
    return [tuple(shape) for shape in answer]


def _print_output_shapes(model: str, runtime: str, *shape: str) -> None:
    from agent.runtime.session import Session
    from agent.tflite.repair import repair

    try:
        session = Session(repair(Path(model).read_bytes()), runtime, input_shape=[*map(int, shape)])
        session.input().fill(0)
        session.invoke()
        print(json.dumps(session.output_shapes))
    except EdgesightError as error:
        print(json.dumps(str(error)))


if __name__ == "__main__":
    die_with_parent()
    _print_output_shapes(*sys.argv[1:])
