"""The daemon, its worker, the model's tester and the operator's tool, all as Arm code."""

import pytest

from tests.harness.programs import edgesight

EMULATED_SECONDS = 900

pytestmark = [pytest.mark.arm, pytest.mark.timeout(2 * EMULATED_SECONDS)]


def test_a_signed_push_swaps_the_model(zoo, make_broker, make_daemon, tmp_path):
    broker, keys = make_broker().start(), tmp_path / "keys"
    listener = broker.subscriber("edgesight/porch/#")
    assert edgesight("keygen", "-o", keys, "--no-password").returncode == 0
    daemon = make_daemon(
        broker,
        inference={"tune": True, "timeout": 300},
        updates={"trusted_keys": [keys / "edgesight.pub"], "probation": 1, "test_timeout": 600},
        models={"default": {"path": zoo / "models/person-gray/model.tflite"}},
        cameras={"front": {"source": zoo / "pictures/burger.jpg", "loop": True, "max_fps": 0.5}},
    ).start()
    results = daemon.topic("camera/front/result")
    assert listener.wait(results, timeout=EMULATED_SECONDS)["config_version"] == 0

    model = zoo / "models/mobilenet-v1-uint8-metadata/model.tflite"
    pushed = edgesight(
        *("push", daemon.id, "--broker", broker.url, "--key", keys / "edgesight.key"),
        *("--model", model),
        timeout=EMULATED_SECONDS,
    )
    assert pushed.returncode == 0, pushed.stdout + pushed.stderr
    after = listener.wait(results, lambda result: result["config_version"] == 1)
    assert after["results"][0]["label"] == "cheeseburger"
    state = listener.wait_new(daemon.topic("state"))
    assert (state["models"]["default"]["state"], state["worker_restarts"]) == ("running", 0)
    assert daemon.stop() == 0
