"""Line totals that outlast the worker, whose own begin at zero at each start and each new model."""

from collections import Counter, defaultdict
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
                points = self._points(camera, event.line)
                crossing = Crossing(camera, event.line, points, event.direction, event.label or "")
                self._counts[crossing] += 1
                event.label_count = self._counts[crossing]
                by_label = self._by_label(camera, event.line).values()
                event.count = sum(counts[event.direction] for counts in by_label)
        if observed.summary and observed.summary.lines:
            self._amend_summary(camera, observed.summary)

    def _amend_summary(self, camera: str, summary: Summary) -> None:
        lines, line_labels = {}, {}
        for line, ways in summary.lines.items():
            by_label = self._by_label(camera, line)
            lines[line] = {way: sum(counts[way] for counts in by_label.values()) for way in ways}
            line_labels[line] = {
                label: {way: counts[way] for way in ways} for label, counts in by_label.items()
            }
        summary.lines, summary.line_labels = lines, line_labels

    def _by_label(self, camera: str, line: str) -> dict[str, Counter[str]]:
        """Each label's totals in each direction."""
        wanted = camera, line, self._points(camera, line)
        by_label: dict[str, Counter[str]] = defaultdict(Counter)
        for crossing, count in self._counts.items():
            if crossing[:3] == wanted:
                by_label[crossing.label][crossing.direction] = count
        return by_label

    def _points(self, camera: str, line: str) -> str:
        """Whichever end it was drawn from."""
        settings = self._device.settings.cameras.get(camera)
        return str(sorted(settings.line_points.get(line, ()))) if settings else ""
