"""Changes to a graph's structure."""

from collections.abc import Sequence
from dataclasses import replace

from agent.tflite.graph import ABSENT, Graph


def copy_graph(graph: Graph) -> Graph:
    """A graph that can be edited without changing the original. Weights are shared."""
    return replace(
        graph,
        tensors=[replace(tensor) for tensor in graph.tensors],
        operators=[replace(op, options=dict(op.options)) for op in graph.operators],
        metadata=dict(graph.metadata),
    )


def prune(graph: Graph, outputs: Sequence[int] | None = None) -> Graph:
    """A copy with only what is needed to compute `outputs`, by default the graph's own."""
    outputs = graph.outputs if outputs is None else outputs
    needed = {*graph.inputs, *outputs}
    operators = []
    for operator in reversed(graph.operators):
        if needed.intersection(operator.outputs).difference(graph.inputs):
            operators.append(operator)
            needed.update(operator.inputs, operator.outputs)
    kept = sorted(needed - {ABSENT})
    new_index = {old: new for new, old in enumerate(kept)} | {ABSENT: ABSENT}

    def renumber(indices: Sequence[int]) -> tuple[int, ...]:
        return tuple(new_index[index] for index in indices)

    return copy_graph(
        replace(
            graph,
            tensors=[graph.tensors[index] for index in kept],
            operators=[
                replace(op, inputs=renumber(op.inputs), outputs=renumber(op.outputs))
                for op in reversed(operators)
            ],
            inputs=renumber(graph.inputs),
            outputs=renumber(outputs),
        )
    )


def join(first: Graph, second: Graph) -> Graph:
    """One graph that feeds the outputs of `first` to the inputs of `second`."""
    shift = len(first.tensors)
    fixed = dict(zip(second.inputs, first.outputs, strict=True)) | {ABSENT: ABSENT}

    def renumber(indices: Sequence[int]) -> tuple[int, ...]:
        return tuple(fixed.get(index, index + shift) for index in indices)

    later = [
        replace(op, inputs=renumber(op.inputs), outputs=renumber(op.outputs))
        for op in second.operators
    ]
    return prune(
        replace(
            first,
            tensors=first.tensors + second.tensors,
            operators=first.operators + later,
            outputs=renumber(second.outputs),
        )
    )


def narrow_points(graph: Graph) -> list[int]:
    """The activations that alone carry everything from earlier operators to later ones."""
    last_use = {index: step for step, op in enumerate(graph.operators) for index in op.inputs}
    last_use |= dict.fromkeys(graph.outputs, len(graph.operators))
    live = set(graph.inputs)
    points: list[int] = []
    for step, operator in enumerate(graph.operators):
        live.update(operator.outputs)
        live -= {i for i in (*operator.inputs, *operator.outputs) if last_use.get(i, 0) <= step}
        if len(live) == 1 and live.issubset(operator.outputs):
            points.extend(live)
    return points
