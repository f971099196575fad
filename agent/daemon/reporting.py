"""When the retained `state` goes out, and the one-line form of it."""

import asyncio
import time
from collections.abc import Callable

from agent.config.settings import Settings
from agent.link.link import Link
from agent.messages.payloads import State, encode

#: Changes that come together go out as one message.
SETTLE_SECONDS = 0.1
LEAST_GAP_SECONDS = 0.5


class StateReporter:
    def __init__(self, link: Link, topic: str, state: Callable[[], State]) -> None:
        self._link = link
        self._topic = topic
        self._state = state
        self._changed = asyncio.Event()
        link.on_connect.append(self.publish)

    def changed(self) -> None:
        self._changed.set()

    def publish(self) -> None:
        self._changed.clear()
        self._link.publish(self._topic, encode(self._state()), retain=True)

    async def run(self) -> None:
        while True:
            last = time.monotonic()
            try:
                async with asyncio.timeout(self._link.mqtt.state_interval):
                    await self._changed.wait()
                await asyncio.sleep(
                    max(SETTLE_SECONDS, last + LEAST_GAP_SECONDS - time.monotonic())
                )
            except TimeoutError:
                pass
            self.publish()


def lack_of_camera(settings: Settings) -> str | None:
    return None if settings.cameras else "the device gives no results; name a camera in the config"


def lack_of_model(settings: Settings) -> str | None:
    """The problem of cameras that nothing looks at."""
    idle = [name for name in settings.cameras if settings.model_of(name) is None]
    if not idle:
        return None
    which = f"cameras {', '.join(idle)} give" if idle[1:] else f"camera {idle[0]} gives"
    return f"{which} no results; push a model, or name one in the config"


def status_line(state: State) -> str:
    """For `systemctl status`."""
    if state.problems:
        more = f" (and {len(state.problems) - 1} more)" if state.problems[1:] else ""
        return f"degraded: {state.problems[0]}{more}"
    cameras = [
        f"{name} {camera.fps:.0f} fps" if camera.state == "running" else f"{name} {camera.state}"
        for name, camera in state.cameras.items()
    ]
    models = [
        f"{name} on {model.accelerator}" if model.accelerator else f"{name} {model.state}"
        for name, model in state.models.items()
    ]
    return (
        f"ok: {', '.join(cameras)}; "
        f"{', '.join(models) or 'no model'}; "
        f"config version {state.config_version}"
    )
