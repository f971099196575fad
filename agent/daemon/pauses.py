"""The cameras whose pause outlasts a restart."""

import asyncio
import os
from pathlib import Path

import msgspec

from agent.support.errors import Failure, InputError, one_line
from agent.support.files import read_bounded, write_atomically
from agent.support.problems import Problems
from agent.support.threads import in_thread

MAX_FILE_BYTES = 65_536
_PROBLEM = "pause"


class LastingPauses:
    def __init__(self, state_dir: Path, problems: Problems) -> None:
        self._path = state_dir / "paused.json"
        self._problems = problems
        self._writing = asyncio.Lock()
        self._damaged = False
        self.cameras: set[str] = set()
        try:
            # A folder that cannot be entered has a problem of its own, which clears by itself.
            if os.path.lexists(self._path):
                content = read_bounded(self._path, MAX_FILE_BYTES)
                self.cameras = msgspec.json.decode(content, type=set[str])
        except (InputError, ValueError):
            self._damaged = True
            remedy = "so every camera runs; send pause or resume again"
            problems.set(_PROBLEM, f"{self._path} cannot be read, {remedy}")

    async def change(self, add: set[str], remove: set[str]) -> None:
        async with self._writing:
            cameras = (self.cameras | add) - remove
            if cameras == self.cameras and not self._damaged:
                return
            try:
                await in_thread(write_atomically, self._path, msgspec.json.encode(sorted(cameras)))
            except OSError as error:
                raise Failure(f"done, but only until a restart: {one_line(error)}") from None
            self.cameras, self._damaged = cameras, False
            self._problems.set(_PROBLEM, None)
