"""A container that holds the source tree, a model and keys, and a way to listen to it."""

import json
import re

from tests.harness.waiting import PATIENCE, wait_until
from tests.system.container import Container

CONFIG = "/etc/edgesight/config.yaml"
# The container's own Mosquitto, on its own loopback.
BROKER = "mqtt://127.0.0.1:1883"
SUBSCRIBE = f"mosquitto_sub -C 1 -W 5 -L {BROKER}/edgesight/porch"
INSTALL = "/src/deploy/install.sh"


class Device(Container):
    def hear(self, topic, condition=lambda _: True):
        def fitting():
            done = self.try_run(f"{SUBSCRIBE}/{topic}")
            self.last = json.loads(done.stdout) if done.stdout else done.stderr
            return self.last if done.stdout and condition(self.last) else None

        return wait_until(fitting, lambda: f"{topic}; the last was {self.last}", 2 * PATIENCE)

    def result(self, condition=lambda _: True):
        return self.hear("camera/front/result", lambda r: "delayed" not in r and condition(r))

    def show(self, name):
        return self.run(f"systemctl show --value --property {name} edgesight")

    def edit(self, path, pattern, replacement):
        text, count = re.subn(pattern, replacement, self.path(path).read_text(), count=1)
        assert count, pattern
        self.path(path).write_text(text)

    @property
    def journal(self):
        return self.try_run("journalctl -u edgesight --no-pager -o cat").stdout

    def look_at_a_red_picture(self):
        """There is no camera here, and no network to fetch the catalogue's model over."""
        self.edit(CONFIG, r"catalog: \S+", "path: /srv/files/plain/model.tflite")
        self.edit(CONFIG, r"source: 0", "source: /srv/files/red.png\n    loop: true")
        self.edit(CONFIG, r"#\s+probation: \d+", "  probation: 2")


def label(result):
    return result["results"][0]["label"]
