"""A node of a real cluster is killed under a device or an operator, and nothing is lost."""

import cv2
import pytest

from tests.cluster.nats import Cluster, Node, urls
from tests.fleet.conftest import Site
from tests.harness.models import colour_classifier, colour_frame
from tests.harness.programs import need_program
from tests.harness.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.cluster

MESSAGES, RETAINED = "$MQTT_msgs", "$MQTT_rmsgs"
NAMES = ("a", "b", "c", "d", "e", "f")


@pytest.fixture
def cluster(tmp_path):
    made = Cluster(need_program("nats-server"), tmp_path)
    try:
        yield made.start()
    finally:
        made.close()
        for node in made.nodes:
            print(f"--- log of {node.name}\n{node.log[-3000:]}")


@pytest.fixture
def site(tmp_path, cluster):
    cluster.put_first(RETAINED)
    made = Site(tmp_path, cluster)
    yield made
    for process in made.started:
        process.kill()
        process.communicate()
    made.devices.close()
    print(f"--- log of the devices\n{made.devices.log[-6000:]}")
    assert "Traceback" not in made.devices.log


@pytest.fixture
def cameras(tmp_path):
    cv2.imwrite(str(tmp_path / "red.png"), colour_frame("red"))
    return {"front": {"source": tmp_path / "red.png", "loop": True, "max_fps": 20}}


def await_every_seq(heard, daemon):
    """Waits until all is there, up to a result that the device has yet to make."""

    def numbers():
        messages = heard.json(daemon.topic("camera/front/result"))
        messages += heard.json(daemon.topic("camera/front/event"))
        return {message["seq"] for message in messages}

    wanted = set(range(1, max(wait_until(numbers, "a result")) + 100))
    wait_until(
        lambda: wanted <= numbers(), lambda: f"seq {sorted(wanted - numbers())}", 2 * PATIENCE
    )
    state = heard.wait_new(daemon.topic("state"), lambda state: state["health"] == "ok")
    assert state["outbox"]["dropped"] == 0


def listing(site):
    """What the nodes that are left retain."""
    (devices,) = site.fleet("--json").lines
    return {each["device"]: (each["status"], each["config_version"]) for each in devices}


@pytest.mark.parametrize("end", [Node.kill, Node.freeze])
def test_the_node_of_a_device_dies_during_results(tmp_path, cluster, cameras, make_daemon, end):
    cluster.put_first(MESSAGES)
    first = cluster.nodes[0]
    heard = cluster.subscriber()
    daemon = make_daemon(
        cluster,
        mqtt={"url": [node.url for node in cluster.nodes], "keepalive": 10},
        models={"default": {"path": colour_classifier(tmp_path / "model.tflite")}},
        cameras=cameras,
    ).start()
    heard.wait(daemon.topic("camera/front/result"), skip=20)
    assert "edgesight-porch" in first.clients()

    end(first)
    await_every_seq(heard, daemon)
    assert heard.on(daemon.topic("status"))[-1].payload == b"online"


def test_the_node_of_a_device_dies_during_a_push(tmp_path, site, cameras, make_daemon):
    cluster, heard = site.broker, site.heard
    first, *others = cluster.nodes
    daemon = make_daemon(
        cluster,
        models={"default": {"path": colour_classifier(tmp_path / "old/model.tflite")}},
        updates={"trusted_keys": [tmp_path / "keys/edgesight.pub"], "probation": 0},
        cameras=cameras,
    ).start()
    site.await_online("porch")
    assert "edgesight-porch" in first.clients()
    model = colour_classifier(tmp_path / "new/model.tflite", order=(1, 0, 2), labels=None)
    (tmp_path / "new/labels.txt").write_text("red\ngreen\nblue\n")
    # The runtime ignores what follows a model, which here makes the download long enough to cut.
    model.write_bytes(model.read_bytes() + bytes(8_000_000))

    cluster.nodes = [*others, first]
    push = site.start_push("porch", "--model", model.parent)
    heard.wait(daemon.topic("config/status"), lambda status: status["state"] == "downloading")
    first.kill()
    ran = site.finish(push)
    assert (ran.status, ran.states) == (0, {"porch": "active"}), ran.output
    result = heard.wait(daemon.topic("camera/front/result"), lambda r: r["config_version"] == 1)
    assert result["results"][0]["label"] == "green"
    await_every_seq(heard, daemon)
    assert listing(site) == {"porch": ("online", 1)}


@pytest.mark.parametrize("moment", ["upload", "second stage"])
def test_the_node_of_the_operator_dies_during_a_rollout(site, moment):
    first, second, third = site.broker.nodes
    site.add(*NAMES[:2], mqtt={"url": urls(second, third, first)})
    site.add(*NAMES[2:4], mqtt={"url": urls(first, third, second)})
    site.add(*NAMES[4:], mqtt={"url": urls(third, first, second)})
    stall = site.devices.folder / "stall"
    stall.touch()
    model = site.model("model", 3_000_000, stalls_on=["b", "c"])

    push = site.start_push("--group", "birds", "--stages", "1,50%,100%", *model)
    if moment == "upload":
        wait_until(lambda: site.heard.on("edgesight/_files/#"), "a chunk")
    else:
        site.await_status("b", state="probation")
    assert len(first.clients() - {f"edgesight-{name}" for name in NAMES}) == 1
    first.kill()
    stall.unlink()
    ran = site.finish(push)
    assert (ran.status, ran.states) == (0, dict.fromkeys(NAMES, "active")), ran.output
    # What the cluster failed to store during its election is still being sent again.
    wait_until(lambda: listing(site) == dict.fromkeys(NAMES, ("online", 1)), "a true listing")
