"""A real daemon that looks at a red picture, and an operator who speaks the protocol directly."""

import hashlib
import json
from pathlib import Path

from agent.messages.topics import CHUNK_BYTES, chunk_topic
from agent.updates.envelope import open_envelope, push_id, wrap
from agent.updates.signature import SecretKey, sign
from tests.harness.daemon import Daemon
from tests.harness.waiting import wait_until
from tests.updates import models

ENDS = ("active", "rejected", "rolled_back", "superseded")


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def reference(content):
    return {"sha256": sha256(content), "size": len(content)}


def id_of(payload):
    return open_envelope(payload).id


class Site:
    def __init__(self, folder, broker, **updates):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.broker = folder, broker
        self.key = SecretKey.generate()
        self.version = 0
        (folder / "edgesight.pub").write_text(self.key.public.text())
        (folder / "red.png").write_bytes(models.picture("red"))
        (folder / "local.tflite").write_bytes(models.right("local"))
        self.listener = broker.subscriber("edgesight/porch/#")
        self.daemon = Daemon(
            folder,
            broker.url,
            env={"PYTHONPATH": str(Path(__file__).with_name("shim")), "SHIM_FOLDER": str(folder)},
            updates={"trusted_keys": ["edgesight.pub"], "probation": 0.2, **updates},
            models={"default": {"path": "local.tflite", **models.SETTINGS}},
            cameras={"front": {"source": "red.png", "loop": True, "max_fps": 10}},
        )
        self.store = self.daemon.state_dir / "updates"

    def start(self):
        """Gives the first result of the new daemon."""
        boots = self.boots()
        self.daemon.start()
        return self.result(lambda result: result["boot"] not in boots)

    def boots(self):
        """Every start so far. Results of one may still be waiting in the outbox."""
        states = self.listener.json(self.daemon.topic("state"))
        return {message["boot"] for message in [*states, *self.results()]}

    def close(self):
        self.daemon.kill()
        print(self.daemon.log)
        assert "Traceback" not in self.daemon.log

    def upload(self, content, only=None):
        for index, start in enumerate(range(0, len(content), CHUNK_BYTES)):
            if only is None or index in only:
                self.put_chunk(content, index, content[start : start + CHUNK_BYTES])
        return reference(content)

    def put_chunk(self, content, index, chunk):
        self.listener.publish(chunk_topic("edgesight", sha256(content), index), chunk, retain=True)

    def document(self, **content):
        """The text of a document for this device, under the next version."""
        self.version += 1
        return json.dumps({"version": self.version, "devices": ["porch"], **content})

    def signed(self, text, key=None):
        return wrap(text, sign(text.encode(), key or self.key))

    def send(self, payload):
        self.listener.publish(self.daemon.topic("config/set"), payload, retain=True)
        return payload

    def push(self, **content):
        return self.send(self.signed(self.document(**content)))

    def push_model(self, content, *, only=None, conditions=None, **settings):
        entry = {**self.upload(content, only), **models.SETTINGS, **settings}
        return self.push(models={"default": entry}, conditions=conditions)

    def statuses(self):
        return self.listener.json(self.daemon.topic("config/status"))

    def status(self, condition):
        return self.listener.wait(self.daemon.topic("config/status"), condition)

    def reaches(self, payload, *states, code=None):
        """The first status of a push in one of these states. It must not end elsewhere."""
        wanted = id_of(payload)

        def there(status):
            return status["state"] in states and code in (None, status["code"])

        status = self.status(lambda s: s["id"] == wanted and (there(s) or s["state"] in ENDS))
        assert there(status), status
        return status

    def refusal(self, payload, text=None):
        wanted = push_id(text or payload)
        return self.status(lambda status: (status["refused"] or {}).get("id") == wanted)

    def results(self):
        return self.listener.json(self.daemon.topic("camera/front/result"))

    def result(self, condition=lambda _: True):
        """A result that arrives from now on."""
        return self.listener.wait_new(self.daemon.topic("camera/front/result"), condition)

    def runs(self, content, version):
        return self.result(
            lambda r: (r["model"]["sha256"], r["config_version"]) == (sha256(content), version)
        )

    def state(self, condition):
        return self.listener.wait_new(self.daemon.topic("state"), condition)

    def retained(self, rest):
        return self.listener.on(self.daemon.topic(rest))[-1].payload

    def stored_files(self):
        return {path.name for path in self.store.glob("files/*")}

    def stores_only(self, *contents):
        wanted = set(map(sha256, contents))
        wait_until(lambda: self.stored_files() == wanted, lambda: f"not {self.stored_files()}")

    def assert_no_result_lost(self):
        numbers = [result["seq"] for result in self.results()]
        assert numbers == list(range(len(numbers)))
