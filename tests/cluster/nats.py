"""Three real nats-server nodes on loopback, which speak MQTT and share it through JetStream."""

import json
import signal
import subprocess
import urllib.request

from tests.harness.broker import Subscriber
from tests.harness.waiting import free_port, listening, wait_until

CONFIG = """
server_name: {node.name}
listen: 127.0.0.1:{client_port}
http: 127.0.0.1:{node.monitor_port}
jetstream {{ store_dir: "{node.folder}", max_file_store: 1GB, max_memory_store: 64MB }}
cluster {{ name: edgesight, listen: 127.0.0.1:{node.route_port}, routes: {routes} }}
mqtt {{ listen: 127.0.0.1:{node.port}, stream_replicas: 3 }}
"""


class Node:
    def __init__(self, program, folder):
        self.name, self.folder = folder.name, folder
        self.port, self.route_port, self.monitor_port = free_port(), free_port(), free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._program = program
        self._process = None

    def start(self, cluster):
        self.folder.mkdir(parents=True, exist_ok=True)
        routes = json.dumps([f"nats://127.0.0.1:{node.route_port}" for node in cluster])
        config = self.folder / "nats.conf"
        config.write_text(CONFIG.format(node=self, client_port=free_port(), routes=routes))
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen([self._program, "-c", config], stdout=log, stderr=log)
        wait_until(lambda: listening(self.port), lambda: f"{self.name}:\n{self.log}")

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def freeze(self):
        """As when its machine loses power: no connection is closed."""
        self._process.send_signal(signal.SIGSTOP)

    @property
    def log(self):
        return (self.folder / "log").read_text() if self._process else ""

    def report(self, page):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.monitor_port}/{page}", timeout=30) as answer:
            return json.load(answer)

    def clients(self):
        connections = self.report("connz")["connections"]
        return {each["mqtt_client"] for each in connections if "mqtt_client" in each}


class Cluster:
    """Passes for a `Broker`, whose `url` names every node, the first of `nodes` first."""

    def __init__(self, program, folder):
        self.nodes = [Node(program, folder / name) for name in ("n1", "n2", "n3")]
        self._subscribers = []

    @property
    def url(self):
        return urls(*self.nodes)

    def start(self):
        for node in self.nodes:
            node.start(self.nodes)
        wait_until(lambda: self.nodes[0].report("jsz").get("meta_cluster", {}).get("leader"))
        # A node sets MQTT up for its first client, and the first of all makes the streams.
        for node in self.nodes:
            Subscriber(node.port, "none").close()
        return self

    def put_first(self, stream):
        """Put first the node that leads this stream, whose loss costs most."""

        def leader():
            (account,) = self.nodes[0].report("jsz?streams=true")["account_details"]
            details = {each["name"]: each for each in account["stream_detail"]}
            return details[stream]["cluster"].get("leader")

        name = wait_until(leader, f"a leader of {stream}")
        self.nodes.sort(key=lambda node: node.name != name)

    def subscriber(self, topic="#"):
        """On the last node, with a session that the cluster keeps, as a consumer would have."""
        name = f"consumer{len(self._subscribers)}"
        self._subscribers.append(Subscriber(self.nodes[-1].port, topic, client_id=name))
        return self._subscribers[-1]

    def close(self):
        for subscriber in self._subscribers:
            subscriber.close()
        for node in self.nodes:
            node.kill()


def urls(*nodes):
    return ",".join(node.url for node in nodes)
