"""Splits a detector so that boxes can be worked out only at the scales that have a score."""

import math
from dataclasses import dataclass

from agent.tflite.editing import prune
from agent.tflite.fitting.grids import grid_strides, heads
from agent.tflite.graph import Graph, Operator

#: A branch with less than this share of the graph's multiplications is not worth an interpreter.
LEAST_SHARE = 0.004


@dataclass(frozen=True)
class Part:
    """Some of a graph's operators. Tensors are numbered as in the whole."""

    graph: Graph
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    #: If there are any, it need run only when one of these holds a high enough logit.
    scores: tuple[int, ...] = ()


def split_branches(graph: Graph, classes: int) -> list[Part]:
    """The trunk, each branch that can be left out, and the rest; none if there is no such branch.

    A head with a channel for each class gives scores, and decides for the other heads on its
    grid. A head on a grid of its own, such as that of masks, runs if any scale has a score.
    """
    by_grid: dict[tuple[int, ...], list[int]] = {}
    for head in heads(graph):
        by_grid.setdefault(graph.tensors[head].shape[1:3], []).append(head)
    scores = [head for head in heads(graph) if graph.tensors[head].shape[3] == classes]
    least_work = LEAST_SHARE * sum(_work(graph, operator) for operator in grid_strides(graph))
    branches = []
    for found in by_grid.values():
        deciding = tuple([head for head in found if head in scores] or scores)
        branch = _only_for(graph, [head for head in found if head not in scores])
        if deciding and sum(_work(graph, operator) for operator in branch) > least_work:
            branches.append((branch, deciding))
    if not branches:
        return []
    optional = {operator for branch, _ in branches for operator in branch}
    later = {index for operator in optional for index in operator.outputs}
    first, last = [], []
    for operator in graph.operators:
        if operator in optional:
            continue
        if later.isdisjoint(operator.inputs):
            first.append(operator)
        else:
            last.append(operator)
            later.update(operator.outputs)
    groups = [(first, ()), *branches, *([(last, ())] if last else [])]
    return [_part(graph, operators, deciding, scores) for operators, deciding in groups]


def _work(graph: Graph, operator: Operator) -> int:
    if "CONV" not in operator.name:
        return 0
    cells = math.prod(graph.tensors[operator.outputs[0]].shape[:3])
    return cells * math.prod(graph.tensors[operator.inputs[1]].shape)


def _only_for(graph: Graph, results: list[int]) -> list[Operator]:
    """The operators that serve nothing but these tensors."""
    needed_elsewhere, needed, branch = set(graph.outputs), set(results), []
    for operator in reversed(graph.operators):
        outputs = set(operator.outputs)
        if outputs & needed and not (outputs & needed_elsewhere).difference(results):
            branch.append(operator)
            needed.update(operator.inputs)
        else:
            needed_elsewhere.update(operator.inputs)
    return branch[::-1]


def _part(
    graph: Graph, operators: list[Operator], deciding: tuple[int, ...], scores: list[int]
) -> Part:
    made = {index for operator in operators for index in operator.outputs}
    computed = {*graph.inputs, *(i for operator in graph.operators for i in operator.outputs)}
    read = {index for operator in operators for index in operator.inputs}
    inside = set(operators)
    wanted = {index for op in graph.operators if op not in inside for index in op.inputs}
    inputs = tuple(sorted((read & computed) - made))
    outputs = tuple(sorted(made & {*wanted, *scores, *graph.outputs}))
    return Part(prune(Graph(graph.tensors, operators, inputs, outputs)), inputs, outputs, deciding)
