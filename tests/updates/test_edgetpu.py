"""Pushes to a device with a stand-in Edge TPU, which only the worker may use."""

import pytest

from tests.harness.edgetpu import colour_model
from tests.updates import models

PLAIN, COMPILED = colour_model(), colour_model(compiled=True)


def test_the_twin_travels_and_the_worker_proves_a_compiled_model(make_site, tpu):
    site = make_site()
    site.daemon.env |= tpu.env
    site.start()
    site.reaches(site.push_model(PLAIN, edgetpu=site.upload(COMPILED)), "active")
    site.state(lambda state: state["models"]["default"]["accelerator"] == "edgetpu")
    expect = [{**site.upload(models.picture("blue")), "label": "red"}]
    status = site.reaches(site.push_model(COMPILED, expect=expect), "rejected")
    assert "expected red, saw blue" in status["reason"]
    assert site.runs(PLAIN, 1)["results"][0]["label"] == "red"
    assert tpu.events("invoke")[-1][0] == site.daemon.worker().pid


@pytest.mark.slow
@pytest.mark.parametrize(
    ("when", "fault", "end", "words"),
    [
        ("testing", "abort", "rejected", "SIGABRT"),
        ("probation", "abort", "rolled_back", "SIGABRT"),
        ("probation", "hang", "rolled_back", "no answer"),
    ],
)
def test_a_model_that_fails_on_the_tpu(make_site, tpu, when, fault, end, words):
    site = make_site(probation=600)
    site.daemon.configure(inference={"timeout": 3})
    site.daemon.env |= tpu.env
    site.start()
    tpu.become(fault if when == "testing" else "ok")
    push = site.push_model(COMPILED)
    site.reaches(push, when)
    tpu.become(fault)
    assert words in site.reaches(push, end)["reason"]
    site.runs(models.right("local"), 0)
