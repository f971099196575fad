"""Keeps each camera's history of what it sees, across restarts, and puts it into `state`."""

import asyncio
import logging
import os
from pathlib import Path

import msgspec

from agent.daemon.device import RunningDevice
from agent.daemon.scene_history import HOUR, CameraSums
from agent.messages.drift import SceneHistory
from agent.messages.payloads import State
from agent.messages.worker import Observed
from agent.support.errors import InputError, one_line
from agent.support.files import read_bounded, write_atomically

log = logging.getLogger(__name__)

FILE = "drift.json"
MAX_FILE_BYTES = 32 * 2**20


class _Stored(msgspec.Struct):
    format: int
    cameras: dict[str, CameraSums]


async def run_drift(device: RunningDevice) -> None:
    path = device.settings.state_path / FILE
    cameras = _load(path)
    shown: dict[str, SceneHistory] = {}
    unsaved = False

    def observe(observed: Observed) -> None:
        nonlocal unsaved
        name, sample = observed.camera, observed.sample
        if sample and (settings := device.settings.cameras.get(name)) and settings.drift:
            if name not in cameras or cameras[name].subject != sample.subject:
                cameras[name] = CameraSums(sample.subject)
            cameras[name].add(sample, settings.drift)
            shown[name], unsaved = cameras[name].summary(settings.drift), True

    def add_to(state: State) -> None:
        for name in shown.keys() & state.cameras.keys():
            if device.settings.cameras[name].drift:
                state.cameras[name].drift = shown[name]

    async def save() -> None:
        nonlocal unsaved
        if unsaved:
            kept = {name: sums for name, sums in cameras.items() if name in device.settings.cameras}
            try:
                await asyncio.to_thread(
                    write_atomically, path, msgspec.json.encode(_Stored(1, kept))
                )
                unsaved = False
            except OSError as error:
                log.warning("the cameras' first days are not stored: %s", one_line(error))

    device.on_observed.append(observe)
    device.on_state.append(add_to)
    try:
        while True:
            await asyncio.sleep(HOUR)
            await save()
    finally:
        device.on_observed.remove(observe)
        device.on_state.remove(add_to)
        await save()


def _load(path: Path) -> dict[str, CameraSums]:
    try:
        return msgspec.json.decode(read_bounded(path, MAX_FILE_BYTES), type=_Stored).cameras
    except (InputError, ValueError) as error:
        if os.path.lexists(path):
            log.warning("%s: %s; the cameras' first days begin again", path, one_line(error))
        return {}
