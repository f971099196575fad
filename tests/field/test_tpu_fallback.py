"""A real daemon whose Edge TPU is absent, late, mismatched or lost."""

import signal

import pytest

from tests.harness.programs import edgesight
from tests.harness.waiting import wait_until

RESULT = "edgesight/porch/camera/front/result"
STATE = "edgesight/porch/state"


@pytest.fixture
def listener(broker):
    return broker.subscriber()


@pytest.fixture
def device(broker, listener, make_daemon, sections, files, tpu):
    """Starts a daemon whose model has a compiled twin."""

    def start(mode, timeout=30, **model):
        tpu.become(mode)
        sections["models"]["default"] |= {"edgetpu": {"path": files / "compiled/model.tflite"}}
        sections["models"]["default"] |= model
        return make_daemon(broker, env=tpu.env, inference={"timeout": timeout}, **sections).start()

    return start


def runs_on(listener, accelerator, words=None):
    """Waits for a state on that accelerator, with that problem or none, then for a right answer."""

    def fits(state):
        told = words in str(state["problems"]) if words else state["health"] == "ok"
        return told and state["models"]["default"]["accelerator"] == accelerator

    state = listener.wait_new(STATE, fits)
    assert listener.wait_new(RESULT)["results"][0]["label"] == "red"
    return state


def assert_uses_tpu(daemon, tpu):
    done = len(tpu.events("invoke"))
    wait_until(lambda: len(tpu.events("invoke")) > done + 3, "inferences on the TPU")
    assert tpu.events("invoke")[-1][0] == daemon.worker().pid


def assert_never_offline(daemon, listener):
    assert [heard.payload for heard in listener.on(daemon.topic("status"))] == [b"online"]
    numbers = [result["seq"] for result in listener.json(RESULT)]
    assert numbers == list(range(len(numbers)))


@pytest.mark.runtimes
def test_a_tpu_that_comes_late_and_drops_out_is_used_whenever_it_is_there(device, listener, tpu):
    daemon = device("unplugged")
    runs_on(listener, "cpu", "no Edge TPU is attached")
    wait_until(lambda: len(tpu.events("open")) >= 2, "a second attempt")
    tpu.become("ok")
    assert runs_on(listener, "edgetpu")["worker_restarts"] == 0
    assert_uses_tpu(daemon, tpu)

    tpu.become("unplugged")
    assert runs_on(listener, "cpu", "Edge TPU")["worker_restarts"] == 1
    assert "SIGABRT" in daemon.log
    tpu.become("ok")
    runs_on(listener, "edgetpu")
    assert_uses_tpu(daemon, tpu)
    assert_never_offline(daemon, listener)


@pytest.mark.runtimes
def test_a_mismatched_library_is_named_and_the_cpu_twin_runs(device, listener):
    device("segfault-on-compiled")
    assert runs_on(listener, "cpu", "does not match")["worker_restarts"] == 0


@pytest.mark.parametrize("mode", ["wedged", pytest.param("error", marks=pytest.mark.slow)])
def test_a_tpu_that_hangs_or_fails_is_left_for_the_cpu(device, listener, tpu, mode):
    daemon = device("ok", timeout=3)
    runs_on(listener, "edgetpu")
    tpu.become(mode)
    runs_on(listener, "cpu", "Edge TPU")
    assert_never_offline(daemon, listener)


@pytest.mark.slow
def test_results_flow_while_each_probe_of_a_hanging_tpu_runs_out_of_time(device, listener, tpu):
    daemon = device("ok", timeout=3)
    runs_on(listener, "edgetpu")
    opened = len(tpu.events("open"))
    tpu.become("hang")
    state = runs_on(listener, "cpu", "did not answer")
    assert (state["worker_restarts"], len(tpu.events("open"))) == (1, opened + 1)
    assert_never_offline(daemon, listener)


@pytest.mark.slow
def test_a_frozen_worker_is_replaced_and_frees_the_tpu(device, listener, tpu):
    daemon = device("ok", timeout=3)
    runs_on(listener, "edgetpu")
    daemon.worker().send_signal(signal.SIGSTOP)
    listener.wait(STATE, lambda state: state["worker_restarts"])
    runs_on(listener, "edgetpu")
    assert_uses_tpu(daemon, tpu)
    assert_never_offline(daemon, listener)


@pytest.mark.slow
def test_accelerator_edgetpu_waits_for_the_tpu_and_never_falls_back(device, listener, tpu):
    device("unplugged", accelerator="edgetpu")
    state = listener.wait(STATE, lambda state: state["models"]["default"]["state"] == "failed")
    assert "no Edge TPU is attached" in str(state["problems"])
    assert listener.json(RESULT) == []
    tpu.become("ok")
    runs_on(listener, "edgetpu")


def test_models_share_the_tpu_and_other_commands_leave_it_alone(
    device, listener, sections, files, tpu
):
    compiled = files / "compiled/model.tflite"
    sections["models"]["second"] = {"path": compiled}
    sections["cameras"]["back"] = {"source": "camera:front", "model": "second"}
    daemon = device("ok")
    assert runs_on(listener, "edgetpu")["models"]["second"]["accelerator"] == "edgetpu"
    assert listener.wait(daemon.topic("camera/back/result"))["results"][0]["label"] == "red"
    opened = tpu.events("open")
    assert len(opened) == 2

    infer = edgesight("infer", compiled, files / "red.png", env=tpu.env)
    assert infer.returncode == 1
    assert "has no CPU twin" in infer.stderr
    assert f"in use by edgesight process {daemon.worker().pid}" in infer.stderr
    bench = edgesight("bench", compiled, env=tpu.env)
    assert "in use by edgesight process" in bench.stderr
    doctor = edgesight("doctor", "-c", daemon.config_path, env=tpu.env)
    assert "in use by the daemon" in doctor.stdout
    assert tpu.events("open") == opened


def test_an_ordinary_model_given_to_the_tpu_is_refused_plainly(files, tpu):
    arguments = (files / "plain/model.tflite", files / "red.png", "--set", "accelerator=edgetpu")
    done = edgesight("infer", *arguments, env=tpu.env)
    assert done.returncode == 2
    assert "expected a model compiled for the Edge TPU" in done.stderr


@pytest.mark.slow
@pytest.mark.runtimes
def test_a_twin_from_the_real_compiler_is_handed_to_the_delegate(zoo, tpu):
    folder = zoo / "models/edgetpu-pair"
    done = edgesight("infer", folder, zoo / "pictures/parrot.jpg", env=tpu.env)
    assert done.returncode == 0, done.stderr
    assert len({pid for pid, _ in tpu.events("invoke")}) == 2
