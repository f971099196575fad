"""Runs graphs on the installed runtimes."""

import numpy as np
import pytest

from agent.runtime.session import Session, installed_runtimes
from agent.tflite.graph import Graph
from agent.tflite.writer import write_graph

each_runtime = pytest.mark.parametrize("runtime", installed_runtimes())


def run(model, values, runtime="auto"):
    session = Session(write_graph(model) if isinstance(model, Graph) else model, runtime)
    session.input()[...] = values
    session.invoke()
    return session.outputs()


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)
