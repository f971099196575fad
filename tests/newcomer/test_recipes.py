"""Each recipe, with its files as printed, as far as the messages that it promises."""

import json
import re
import shutil

import cv2
import numpy as np
import pytest

from tests.harness.waiting import wait_until
from tests.home.test_recipes import draw_door
from tests.newcomer.debian import PASSWORD
from tests.newcomer.pages import Section

pytestmark = [
    pytest.mark.newcomer,
    pytest.mark.timeout(1800),
    pytest.mark.usefixtures("empty_folder"),
]
random = np.random.default_rng(0)


def assert_announces(mosquitto, device, recipe):
    """Home Assistant names an entity after its device and itself."""
    discovery = json.loads(mosquitto.heard(f"homeassistant/device/edgesight_{device}/config")[-1])
    entities = set(re.findall(rf"\b\w+\.{device}_\w+", recipe.text))
    announced = {
        f"{entity['platform']}.{device}_{str(entity.get('name')).lower().replace(' ', '_')}"
        for entity in discovery["components"].values()
    }
    assert entities and entities <= announced


def porch(zoo, *, visitor, door_open):
    video = cv2.VideoCapture(zoo / "videos/people.mp4")
    video.set(cv2.CAP_PROP_POS_MSEC, 14_000 if visitor else 0)
    scene = video.read()[1]
    scene[:194, :192] = draw_door(door_open, random)
    return scene


def test_porch(laptop, mosquitto, cameras, zoo):
    recipe = Section("docs/recipes.md", "A porch")
    settings = recipe.file("porch.yaml")
    first = re.sub(r"  door: .*\n", "", settings).replace("model: door", "model: people")
    laptop.save("porch.yaml", first)
    cameras.show(porch(zoo, visitor=False, door_open=False))
    daemon = laptop.start(recipe.command("edgesight run"))
    mosquitto.wait("edgesight/porch/camera/garage/summary", lambda summary: summary["available"])
    for state in ("closed", "open"):
        cameras.show(porch(zoo, visitor=False, door_open=state == "open"))
        laptop.run(recipe.command(f"edgesight capture {state}"))
    laptop.run(recipe.command("edgesight teach"))
    assert daemon.interrupt() == 0

    cameras.show(porch(zoo, visitor=False, door_open=False))
    laptop.save("porch.yaml", settings)
    daemon = laptop.start(recipe.command("edgesight run"))
    door = "edgesight/porch/camera/garage/event"
    mosquitto.wait(door, lambda event: event["label"] == "closed")
    cameras.show(porch(zoo, visitor=True, door_open=True))
    mosquitto.wait(door, lambda event: event["label"] == "open")
    mosquitto.wait("edgesight/porch/camera/front/event", lambda e: e.get("zone") == "steps")
    assert mosquitto.heard("edgesight/porch/camera/front/snapshot")
    assert daemon.interrupt() == 0
    assert_announces(mosquitto, "porch", recipe)


def test_inspection(laptop, mosquitto, cameras, zoo):
    recipe = Section("docs/recipes.md", "One verdict")
    for name in ("inspection.yaml", "ask.sh"):
        laptop.save(name, recipe.file(name))
    shutil.copytree(zoo / "models/custom-vision-recent", laptop.path("export"))
    cameras.show(cv2.imread(zoo / "pictures/apple.jpg"))
    laptop.start(recipe.command("edgesight run"))
    mosquitto.wait("edgesight/line1/state", lambda s: s["cameras"]["belt"]["state"] == "running")
    reply = json.loads(laptop.run("sh ask.sh"))
    assert (reply["id"], reply["ok"]) == ("part-1042", True)
    assert reply["result"]["results"][0]["label"] == "apple"


def test_wildlife(laptop, mosquitto, cameras, zoo):
    recipe = Section("docs/recipes.md", "A wildlife")
    laptop.save("wildlife.yaml", recipe.file("wildlife.yaml"))
    cameras.show(cv2.imread(zoo / "pictures/cats_and_dogs.jpg"))
    daemon = laptop.start(recipe.command("edgesight run"))
    event = mosquitto.wait("edgesight/hide/camera/feeder/event")
    assert (event["type"], event["label"]) == ("appeared", "cat")
    assert daemon.interrupt() == 0
    assert mosquitto.heard("edgesight/hide/camera/feeder/snapshot")
    assert laptop.path(f"../.local/state/edgesight/pictures/{event['saved']}").exists()


def test_teaching(laptop, mosquitto, cameras):
    recipe = Section("docs/teach.md", "From an empty folder")
    laptop.save("config.yaml", recipe.file("config.yaml"))
    capturing, teaching = recipe.blocks("sh")
    for command in capturing.splitlines():
        cameras.show(cv2.resize(draw_door("open" in command, random), (640, 480)))
        laptop.run(command)
    job = laptop.start(teaching)
    (topic,) = recipe.quoted("edgesight/.*?")
    mosquitto.wait(topic, lambda event: event["label"] == "open")
    cameras.show(cv2.resize(draw_door(False, random), (640, 480)))
    mosquitto.wait(topic, lambda event: event["label"] == "closed")
    assert "2 classes from 40 pictures" in job.output
    assert_announces(mosquitto, "garage", recipe)
    assert job.interrupt() == 0

    first_push = Section("docs/push.md", "The first push")
    laptop.run(first_push.blocks("sh")[0], typed=PASSWORD)
    trust = "updates: {trusted_keys: [keys/edgesight.pub], probation: 1}\n"
    laptop.save("config.yaml", recipe.file("config.yaml") + trust)
    laptop.start(recipe.command("edgesight run"))
    wait_until(lambda: mosquitto.heard("edgesight/garage/status")[-1] == b"online")
    assert "done: 1 active" in laptop.run(recipe.command("edgesight push"), typed=PASSWORD)
