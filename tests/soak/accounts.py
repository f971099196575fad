"""Accounts for every `seq` of a device's results and events."""

import itertools
import json
from collections import defaultdict
from datetime import datetime

#: What was captured this shortly before a SIGKILL of the daemon may be lost.
GRACE_SECONDS = 1.0


class Accounts:
    def __init__(self):
        #: The time of capture, by topic and boot, then by seq.
        self.streams = defaultdict(dict)
        #: The time of each SIGKILL, by boot.
        self.kills = {}
        self.models = set()
        self.last_topic = None
        self.duplicates = 0
        self.delayed = 0

    def hear(self, _client, _data, message):
        if message.topic.endswith(("/result", "/event")):
            self.enter(message.topic, json.loads(message.payload))
        self.last_topic = message.topic

    def enter(self, topic, message):
        stream = self.streams[topic, message["boot"]]
        self.duplicates += message["seq"] in stream
        self.delayed += message.get("delayed", False)
        self.models.add(message["model"]["sha256"])
        stream[message["seq"]] = datetime.fromisoformat(message["time"]).timestamp()

    def count(self, ending=""):
        streams = list(self.streams.items())
        return sum(len(stream) for (topic, _), stream in streams if topic.endswith(ending))

    def holes(self):
        """Each run of missing numbers, unless what came before it was in a kill's last second."""
        found = []
        for (topic, boot), stream in self.streams.items():
            excused_from = self.kills.get(boot, float("inf")) - GRACE_SECONDS
            for before, after in itertools.pairwise([-1, *sorted(stream)]):
                if after > before + 1 and stream.get(before, 0) < excused_from:
                    found.append(f"{topic} of {boot}: {before + 1} to {after - 1}")
        return found

    def silence_before_kills(self, topic):
        """Seconds from the last result kept to each kill: a lost tail leaves no hole."""
        return [
            killed - max(self.streams[topic, boot].values(), default=0)
            for boot, killed in self.kills.items()
        ]
