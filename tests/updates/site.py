"""A real daemon that looks at a red picture, with its operator."""

import contextlib
import os
from pathlib import Path

from tests.harness.daemon import Daemon
from tests.harness.waiting import wait_until
from tests.updates import models
from tests.updates.operator import Operator, sha256


class Site(Operator):
    def __init__(self, folder, broker, **updates):
        super().__init__(folder, broker.subscriber(self.topic("#")))
        self.folder, self.broker = folder, broker
        (folder / "red.png").write_bytes(models.picture("red"))
        (folder / "local.tflite").write_bytes(models.right("local"))
        modules = str(Path(__file__).with_name("shim")), os.environ.get("PYTHONPATH")
        self.daemon = Daemon(
            folder,
            broker.url,
            env={"PYTHONPATH": os.pathsep.join(filter(None, modules)), "SHIM_FOLDER": str(folder)},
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
        states = self.listener.json(self.topic("state"))
        return {message["boot"] for message in [*states, *self.results()]}

    def close(self):
        self.daemon.kill()
        print(self.daemon.log)
        assert "Traceback" not in self.daemon.log

    @contextlib.contextmanager
    def trials_that(self, misbehave):
        """Makes each model's test "crash" or "hang"."""
        (self.folder / "trial").write_text(misbehave)
        try:
            yield
        finally:
            (self.folder / "trial").unlink()

    def results(self):
        return self.listener.json(self.topic("camera/front/result"))

    def result(self, condition=lambda _: True):
        """A result that arrives from now on."""
        return self.listener.wait_new(self.topic("camera/front/result"), condition)

    def runs(self, content, version):
        return self.result(
            lambda r: (r["model"]["sha256"], r["config_version"]) == (sha256(content), version)
        )

    def state(self, condition):
        return self.listener.wait_new(self.topic("state"), condition)

    def retained(self, rest):
        return self.listener.on(self.topic(rest))[-1].payload

    def stored_files(self):
        return {path.name for path in self.store.glob("files/*")}

    def stores_only(self, *contents):
        wanted = set(map(sha256, contents))
        wait_until(lambda: self.stored_files() == wanted, lambda: f"not {self.stored_files()}")

    def assert_no_result_lost(self):
        numbers = [result["seq"] for result in self.results()]
        assert numbers == list(range(len(numbers)))
