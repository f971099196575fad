"""Threads share a model's interpreters."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from agent.config.model import ModelSettings
from agent.config.settings import InferenceSettings
from agent.model.loading import Model, load_model
from agent.runtime.engine import Engine
from tests.harness.models import colour_classifier, colour_frame
from tests.harness.waiting import PATIENCE


@pytest.fixture
def model(tmp_path):
    """With two interpreters, however many cores there are."""
    file = colour_classifier(tmp_path / "colours.tflite")
    one = load_model(ModelSettings(path=str(file)), InferenceSettings(tune=False), tmp_path)
    return Model(one.spec, Engine(replace(one.engine.layout, interpreters=2, threads=1), file))


def test_a_run_takes_the_interpreter_that_is_free(model):
    with ThreadPoolExecutor(1) as thread, model.engine.lease(0):
        assert thread.submit(model.find, colour_frame("red")).result(PATIENCE)[0].label == "red"


def test_more_threads_than_interpreters_each_get_their_own_answer(model):
    colours = ["red", "green", "blue"] * 100
    with ThreadPoolExecutor(6) as threads:
        answers = threads.map(lambda colour: model.find(colour_frame(colour))[0].label, colours)
        assert list(answers) == colours


def test_an_error_ends_the_lease(model):
    with pytest.raises(ZeroDivisionError), model.engine.lease():
        raise ZeroDivisionError
    assert not any(lock.locked() for lock in model.engine.locks)
