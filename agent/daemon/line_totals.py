"""Line totals that outlast the worker, whose own begin at zero at each start and each new model."""

from collections import Counter
from collections.abc import Mapping

from agent.daemon.device import RunningDevice
from agent.history.store import Crossing
from agent.messages.payloads import Summary
from agent.messages.worker import Observed

#: Totals of lines that were moved or removed are kept up to this many, in case they come back.
MAX_RETIRED = 1000


class LineTotals:
    def __init__(self, device: RunningDevice) -> None:
        self._device = device
        self._counts: Counter[Crossing] = Counter()

    def restore(self, stored: Mapping[Crossing, int]) -> None:
        self._counts.update(stored)

    def to_store(self) -> dict[Crossing, int]:
        retired = [each for each in self._counts if each.points != self._points(*each[:2])]
        for crossing in retired[:-MAX_RETIRED]:
            del self._counts[crossing]
        return dict(self._counts)

    def amend(self, observed: Observed) -> None:
        camera = observed.camera
        for event in observed.events:
            if event.type == "crossed" and event.line and event.direction:
                way = camera, event.line, self._points(camera, event.line), event.direction
                self._counts[Crossing(*way, event.label or "")] += 1
                event.count = sum(self._by_label(camera, event.line, event.direction).values())
        if observed.summary:
            self._amend_summary(camera, observed.summary)

    def _amend_summary(self, camera: str, summary: Summary) -> None:
        summary.lines = {
            line: {way: sum(self._by_label(camera, line, way).values()) for way in ways}
            for line, ways in summary.lines.items()
        }

    def _by_label(self, camera: str, line: str, direction: str) -> dict[str, int]:
        way = camera, line, self._points(camera, line), direction
        return {each.label: count for each, count in self._counts.items() if each[:4] == way}

    def _points(self, camera: str, line: str) -> str:
        """Whichever end it was drawn from."""
        settings = self._device.settings.cameras.get(camera)
        return str(sorted(settings.line_points.get(line, ()))) if settings else ""
