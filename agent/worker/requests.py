"""Triggers and picture requests that wait for one camera's next frame."""

import math
import threading
import time
from collections.abc import Callable

from agent.messages.worker import TakePicture, Trigger

#: How long a request may wait for a frame.
REQUEST_SECONDS = 5.0

FrameRequest = Trigger | TakePicture


class FolderTrigger(Trigger):
    """It takes a picture of its own, where triggers on a live camera may share the newest."""


class WaitingRequests:
    """Any thread may call it. Each request is taken out once."""

    def __init__(self) -> None:
        #: Each with the monotonic time of its arrival.
        self.waiting: list[tuple[float, FrameRequest]] = []
        self._lock = threading.Lock()
        #: When a folder's trigger last had its turn. Those behind it are not overdue meanwhile.
        self._last_turn = -math.inf

    def add(self, request: FrameRequest) -> None:
        arrived = request.arrived if isinstance(request, Trigger) else time.monotonic()
        with self._lock:
            self.waiting.append((arrived, request))

    def take_served(self, captured: float, *, triggers: bool) -> list[FrameRequest]:
        """Those that a frame of this time is new enough for."""
        with self._lock:
            served = [
                request
                for arrived, request in self.waiting
                if arrived <= captured and (triggers or isinstance(request, TakePicture))
            ]
            if in_turn := [each for each in served if isinstance(each, FolderTrigger)]:
                served = [each for each in served if each not in in_turn[1:]]
                self._last_turn = time.monotonic()
            self.waiting = [each for each in self.waiting if each[1] not in served]
        return served

    def take_refused(
        self, now: float, obstacle: Callable[[FrameRequest, bool], str | None]
    ) -> list[tuple[FrameRequest, str]]:
        """Those for which `obstacle`, given a request and whether it is overdue, names one."""
        with self._lock:
            causes = [
                obstacle(each, now - max(arrived, self._last_turn) > REQUEST_SECONDS)
                for arrived, each in self.waiting
            ]
            judged = list(zip(self.waiting, causes, strict=True))
            self.waiting = [each for each, cause in judged if not cause]
        return [(request, cause) for (_, request), cause in judged if cause]
