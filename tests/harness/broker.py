"""A real broker on a free loopback port, and a subscriber that records what it hears."""

import getpass
import json
import re
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from functools import cached_property

from paho.mqtt.client import Client, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion

from tests.harness.programs import find_program, need_program
from tests.harness.waiting import PATIENCE, free_port, listening, wait_until


class Broker:
    """Mosquitto, or the embedded broker where that is missing.

    `extra` is mosquitto.conf text. Only Mosquitto takes any option.
    """

    def __init__(self, folder, extra="", *, persistence=False, anonymous=True):
        if extra or persistence or not anonymous:
            need_program("mosquitto")
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.folder = folder / f"broker-{self.port}"
        self.folder.mkdir(parents=True)
        self.process = None
        self._ports = [self.port, *map(int, re.findall(r"^listener (\d+)", extra, re.M))]
        self._subscribers = []
        (self.folder / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\n"
            f"allow_anonymous {str(anonymous).lower()}\n"
            f"persistence {str(persistence).lower()}\n"
            f"persistence_location {self.folder}/\n"
            "set_tcp_nodelay true\n"
            f"listener {self.port} 127.0.0.1\n{extra}\n"
        )

    def start(self):
        if mosquitto := find_program("mosquitto"):
            command = [mosquitto, "-c", self.folder / "mosquitto.conf"]
        else:
            command = [sys.executable, "-m", "agent.demo.broker", str(self.port)]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(
            lambda: all(map(listening, self._ports)) or self.process.poll() is not None,
            "the broker",
        )
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait(PATIENCE)
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        for subscriber in self._subscribers:
            subscriber.close()
        self.stop()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def subscriber(self, topic="#", **options):
        self._subscribers.append(Subscriber(self.port, topic, **options))
        return self._subscribers[-1]


@dataclass
class Heard:
    topic: str
    payload: bytes
    retained: bool
    at: float

    @cached_property
    def json(self):
        return json.loads(self.payload)


class Subscriber:
    """Reconnects by itself. With a `client_id` the broker keeps its session meanwhile."""

    def __init__(self, port, topic="#", *, client_id=None, username=None, password=None):
        self.heard = []
        self._subscribed = threading.Event()
        self.client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session=not client_id)
        if username:
            self.client.username_pw_set(username, password)
        self.client.reconnect_delay_set(0.1, 0.1)
        self.client.on_connect = lambda client, *_: client.subscribe(topic, 1)
        self.client.on_subscribe = lambda *_: self._subscribed.set()
        self.client.on_message = lambda _, __, message: self.heard.append(
            Heard(message.topic, message.payload, bool(message.retain), time.time())
        )
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        assert self._subscribed.wait(PATIENCE)

    def on(self, topic):
        """Everything heard so far on a topic or filter."""
        matches = {name: topic_matches_sub(topic, name) for name in {m.topic for m in self.heard}}
        return [message for message in self.heard if matches.get(message.topic)]

    def json(self, topic):
        return [message.json for message in self.on(topic) if message.payload]

    def wait(self, topic, condition=lambda _: True, *, skip=0, timeout=PATIENCE):
        """The first JSON payload, after `skip` others, that meets the condition."""
        found = wait_until(
            lambda: [payload for payload in self.json(topic)[skip:] if condition(payload)],
            lambda: f"a fitting message on {topic}; the last was {self.json(topic)[-1:]}",
            timeout,
        )
        return found[0]

    def wait_new(self, topic, condition=lambda _: True, timeout=PATIENCE):
        """Like `wait`, among messages that arrive from now on."""
        return self.wait(topic, condition, skip=len(self.json(topic)), timeout=timeout)

    def wait_last(self, topic, payload, timeout=PATIENCE):
        """Wait until the newest raw payload on a topic is this one."""
        wait_until(
            lambda: [message.payload for message in self.on(topic)[-1:]] == [payload],
            f"{payload!r} on {topic}",
            timeout,
        )

    def publish(self, topic, payload, retain=False):
        payload = json.dumps(payload) if isinstance(payload, dict) else payload
        wait_until(self.client.is_connected, "the subscriber's connection")
        self.client.publish(topic, payload, 1, retain).wait_for_publish(PATIENCE)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()
