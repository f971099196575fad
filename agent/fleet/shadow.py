"""The operator's side of a push that runs in shadow."""

import re

from agent.config.overlay import MAX_SHADOW_SECONDS, Conditions
from agent.fleet import history
from agent.fleet.change import PlannedOverlay
from agent.fleet.devices import Device
from agent.fleet.signer import Content, PushMessage, Signer
from agent.support.errors import Failure, InputError

_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *([wdhms]) *")


def parse_duration(text: str) -> float:
    """Seconds, from 90, 90s, 30m, 1h30m, 2d or 1w. Raises InputError."""
    typed = text.strip().casefold()
    typed += "s" * typed.replace(".", "").isdigit()
    seconds = sum(float(count) * _UNITS[unit] for count, unit in _PART.findall(typed))
    if _PART.sub("", typed) or not 1 <= seconds <= MAX_SHADOW_SECONDS:
        raise InputError(
            f"--shadow: expected a time from 1s to {MAX_SHADOW_SECONDS // _UNITS['d']}d, "
            f"such as 30m, 12h or 2d; found {text[:80]!r}"
        )
    return seconds


def duration_in_words(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds >= 2 * _UNITS[unit]), "s")
    return f"{round(seconds / _UNITS[unit], 1):g}{unit}"


def model_hashes(content: Content) -> frozenset[str]:
    return frozenset(filter(None, map(history.file_hash, content.get("models", {}).values())))


def stays_in_shadow(waiting: PushMessage, plan: PlannedOverlay) -> bool:
    """Whether a plan carries on what an unfinished push has in shadow."""
    if not waiting.overlay.header.shadow or plan.promotes or plan.content == plan.active:
        return False
    if candidates := model_hashes(waiting.overlay.content) - model_hashes(plan.active or {}):
        return bool(candidates & model_hashes(plan.content))
    return plan.content == waiting.overlay.content or bool(plan.built_on and plan.keeps_conditions)


class Promote:
    """What a device has in shadow, sent again with no shadow and no conditions."""

    def plan(self, device: Device, signer: Signer) -> PlannedOverlay:
        active, waiting = signer.active(device), signer.waiting(device)
        if waiting:
            header = waiting.overlay.header
            if not header.shadow and header.conditions != Conditions():
                raise Failure("it has nothing in shadow; its unfinished push asked for none")
            return PlannedOverlay(waiting.overlay.content, active, promotes=True)
        if device.busy:
            raise Failure(
                "its unfinished push is not on the broker, or another key signed it (see --trust)"
            )
        status = device.status
        if not status or not status.id or status.id != status.active_id:
            ended = f"; its last push was {status.state}" if status and status.state else ""
            raise Failure(f"it has nothing in shadow{ended}")
        return PlannedOverlay(active, active)

    def origin(self, device: Device, signer: Signer, content: Content) -> Content | None:
        return None
