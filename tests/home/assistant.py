"""A real Home Assistant in a process of its own: it needs a newer Python, and pins its packages."""

import json
import os
import subprocess
from pathlib import Path

from tests.harness.programs import missing
from tests.harness.waiting import PATIENCE, wait_until

PYTHON_VARIABLE = "EDGESIGHT_HOMEASSISTANT_PYTHON"


class HomeAssistant:
    def __init__(self, folder, broker_port):
        python = os.environ.get(PYTHON_VARIABLE) or missing(f"{PYTHON_VARIABLE} is not set")
        folder.mkdir(parents=True)
        (folder / "configuration.yaml").touch()
        self._log = folder / "log"
        self._command = [python, Path(__file__).with_name("core.py"), folder, str(broker_port)]
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self.ask("states")

    def stop(self):
        try:
            self._process.communicate(timeout=PATIENCE)
        finally:
            self._process.kill()

    @property
    def complaints(self):
        lines = self._log.read_text().splitlines()
        return [line for line in lines if line.startswith(("WARNING", "ERROR", "Traceback"))]

    def ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, self._log.read_text()
        return json.loads(answer)

    def values(self):
        return {entity: state["state"] for entity, state in self.ask("states").items()}

    def attributes(self, entity):
        return self.ask("states")[entity]["attributes"]

    def wait(self, expected):
        """Until each entity has this state; None means that it does not exist."""

        def reached():
            values = self.values()
            return all(values.get(entity) == state for entity, state in expected.items())

        wait_until(reached, lambda: f"{expected} in {self.values()}\n{self._log.read_text()}")
