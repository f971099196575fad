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
        if needed.intersection(operator.outputs):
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
