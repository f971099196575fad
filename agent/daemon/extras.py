"""Optional parts, which are imported and run only while their setting is on."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from agent.daemon.device import RunningDevice
from agent.link.link import Link
from agent.support.errors import one_line

log = logging.getLogger(__name__)


async def _discovery(device: RunningDevice, link: Link) -> None:
    from agent.daemon.homeassistant.discovery import run_discovery

    await run_discovery(device, link)


async def _web(device: RunningDevice, link: Link) -> None:
    from agent.daemon.web.server import run_web

    await run_web(device)


_BY_SETTING = {"homeassistant": _discovery, "web": _web}


async def run_extras(device: RunningDevice, link: Link) -> None:
    await asyncio.gather(*(_follow(name, run, device, link) for name, run in _BY_SETTING.items()))


async def _follow(
    name: str,
    run: Callable[[RunningDevice, Link], Awaitable[None]],
    device: RunningDevice,
    link: Link,
) -> None:
    """Start, restart and stop one part as its section of the settings changes."""

    async def guarded() -> None:
        try:
            await run(device, link)
        except Exception as error:
            # An optional part must not take the results down with it.
            log.exception("%s stopped", name)
            device.problems.set(name, f"stopped: {one_line(error)}")

    changed = asyncio.Event()
    device.on_change.append(changed.set)
    while True:
        section = getattr(device.settings, name)
        task = asyncio.create_task(guarded()) if section else None
        try:
            while getattr(device.settings, name) == section:
                await changed.wait()
                changed.clear()
        finally:
            if task:
                task.cancel()
                await asyncio.wait([task])
        device.problems.set(name, None)
