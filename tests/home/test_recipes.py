"""Each recipe, with the real daemon."""

import json
import shlex
import subprocess

import cv2
import numpy as np
import pytest

from tests.harness.programs import edgesight, need_program
from tests.harness.waiting import PATIENCE, free_port, wait_until
from tests.home.recipes import block, sections, ssd_from

FPS = 10


def draw_door(is_open, random):
    door = np.full((194, 192, 3), (90, 110, 150), np.uint8)
    door[40:, 20:172] = 25 if is_open else 215
    if not is_open:
        door[40::25, 20:172] = 120
    noisy = door * random.uniform(0.8, 1.1) + random.normal(0, 3, door.shape)
    return noisy.clip(0, 255).astype(np.uint8)


def film_porch(zoo, path, random):
    """An empty room, one visit, and a door in the corner that opens after it."""
    source = cv2.VideoCapture(str(zoo / "videos/people.mp4"))
    film = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), FPS, (768, 432))
    frames = [source.read()[1] for _ in range(22 * FPS)]
    for number, frame in enumerate([*frames[:1] * (8 * FPS), *frames, *frames[-1:] * (12 * FPS)]):
        frame[:194, :192] = draw_door(number > 30 * FPS, random)
        film.write(frame)
    film.release()


@pytest.mark.homeassistant
def test_porch(zoo, broker, assistant, make_daemon, tmp_path):
    random = np.random.default_rng(0)
    for state in ("open", "closed"):
        (tmp_path / "door" / state).mkdir(parents=True)
        for number in range(6):
            cv2.imwrite(f"{tmp_path}/door/{state}/{number}.jpg", draw_door(state == "open", random))
    backbone = zoo / "models/embedder/model.tflite"
    taught = edgesight("teach", "door", "-o", "door.tflite", "--backbone", backbone, cwd=tmp_path)
    assert taught.returncode == 0, taught.stderr
    film_porch(zoo, tmp_path / "porch.avi", random)

    recipe = sections("porch.yaml", broker.url)
    ssd_from(zoo, recipe["models"]["people"])
    recipe["models"]["door"]["path"] = tmp_path / "door.tflite"
    recipe["cameras"]["front"]["source"] = tmp_path / "porch.avi"
    recipe["web"] = {"port": free_port()}
    assistant.ask("automate", block("yaml", "configuration.yaml"), "notify.mobile_app_phone")
    daemon = make_daemon(broker, **recipe).start()

    assistant.wait({"binary_sensor.porch_front_steps_person": "on"})
    picture = bytes.fromhex(assistant.ask("picture", "image.porch_front_picture"))
    (tmp_path / "notification.jpg").write_bytes(picture)
    assert cv2.imread(f"{tmp_path}/notification.jpg").shape == (432, 768, 3)
    assistant.wait({"binary_sensor.porch_garage_open": "on"})
    assistant.ask("call", "switch.turn_on", "switch.porch_garage_pause")
    assistant.wait({"switch.porch_garage_pause": "on", "switch.porch_front_pause": "off"})
    assert daemon.stop() == 0
    assistant.wait({"event.porch_front_event": "unavailable"})
    assert assistant.ask("notifications") == [
        {
            "message": "Someone is on the steps. The garage is closed.",
            "data": {"image": "/api/image_proxy/image.porch_front_picture"},
        },
        {"message": "The garage door opened."},
    ]


@pytest.fixture
def inspection(zoo, make_broker, make_daemon):
    broker = make_broker().start()
    recipe = sections("inspection.yaml", broker.url)
    recipe["models"]["default"]["path"] = zoo / "models/custom-vision-recent"
    recipe["cameras"]["belt"].update(source=zoo / "pictures/apple.jpg", loop=True)
    daemon, listener = make_daemon(broker, **recipe).start(), broker.subscriber()
    listener.wait(daemon.topic("state"), lambda s: s["cameras"]["belt"]["state"] == "running")
    return broker, daemon, listener


def test_inspection_by_mosquitto_rr(inspection):
    broker, daemon, listener = inspection
    program, *arguments = shlex.split(block("sh", "ask.sh").replace("\\\n", ""))
    here = ["-h", "127.0.0.1", "-p", str(broker.port), "-W", str(PATIENCE)]
    command = [need_program(program), *arguments, *here]
    first, again = (json.loads(subprocess.check_output(command)) for _ in range(2))
    assert (first["id"], first["ok"]) == ("part-1042", True)
    assert [finding["label"] for finding in first["result"]["results"]] == ["apple"]
    assert again == first
    state = listener.wait_new(daemon.topic("state"), lambda s: s["cameras"]["belt"]["inferences"])
    assert state["cameras"]["belt"]["inferences"] == 1


@pytest.mark.slow
def test_inspection_by_node_red(inspection, tmp_path):
    node_red = need_program("node-red")
    broker, daemon, listener = inspection
    flow = json.loads(block("json"))
    flow[0]["env"][0]["value"] = "apple"
    flow[1].update(broker="127.0.0.1", port=broker.port)
    (tmp_path / "flows.json").write_text(json.dumps(flow))
    # With no editor and no HTTP nodes, Node-RED opens no port.
    settings = {"httpAdminRoot": False, "httpNodeRoot": False, "telemetry": {"enabled": False}}
    (tmp_path / "settings.js").write_text(f"module.exports = {json.dumps(settings)}")

    def verdict(part):
        listener.publish("line/part", part)
        return listener.wait("line/verdict", lambda heard: heard["id"] == part)["verdict"]

    def flow_answers():
        listener.publish("line/part", "first")
        return listener.on("line/verdict")

    process = subprocess.Popen([node_red, "--userDir", tmp_path, tmp_path / "flows.json"])
    try:
        wait_until(flow_answers)
        assert verdict("1") == "pass"
        listener.publish(daemon.topic("command"), {"name": "pause"})
        assert verdict("2") == "reject"
        daemon.stop()
        assert verdict("3") == "reject"
    finally:
        process.kill()
        process.wait()


def test_wildlife(zoo, broker, make_daemon):
    recipe = sections("wildlife.yaml", broker.url)
    ssd_from(zoo, recipe["models"]["default"])
    recipe["cameras"]["feeder"].update(source=zoo / "pictures/cats_and_dogs.jpg", loop=True)
    listener = broker.subscriber()
    daemon = make_daemon(broker, **recipe).start()
    event = listener.wait(daemon.topic("camera/feeder/event"))
    assert (event["type"], event["label"]) == ("appeared", "cat")
    assert daemon.stop() == 0
    (sent,) = listener.on(daemon.topic("camera/feeder/snapshot"))
    assert cv2.imdecode(np.frombuffer(sent.payload, np.uint8), cv2.IMREAD_COLOR).shape[1] == 640
    assert cv2.imread(f"{daemon.state_dir}/pictures/{event['saved']}").shape[1] == 1200
    assert listener.on(daemon.topic("camera/feeder/result")) == []
