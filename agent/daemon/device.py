"""The running device, as the web page and Home Assistant discovery see it."""

from collections.abc import Callable
from typing import Protocol

from agent.config.settings import Settings
from agent.messages.payloads import State, Summary
from agent.messages.topics import Topics
from agent.messages.worker import Observed, View
from agent.support.problems import Problems


class RunningDevice(Protocol):
    topics: Topics
    problems: Problems
    #: In force: the local file with any overlay.
    settings: Settings
    #: Each loaded model's reportable labels.
    labels: dict[str, list[str]]
    #: Each loaded model's task; it changes together with `labels`.
    tasks: dict[str, str]
    summaries: dict[str, Summary]
    #: Called when `settings` or `labels` change.
    on_change: list[Callable[[], None]]
    on_observed: list[Callable[[Observed], None]]

    def state(self) -> State: ...

    async def picture(self, camera: str, view: View, max_width: int | None = None) -> bytes:
        """A fresh JPEG. Raises Failure when the camera cannot give one."""
