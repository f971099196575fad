"""The board's temperature and throttling, where the kernel offers them."""

from collections.abc import Iterator
from pathlib import Path

from agent.messages.payloads import Board

SYS = Path("/sys")
UNDER_VOLTAGE = "under-voltage"

# The Raspberry Pi firmware's flags, from bit 0. They stand again from bit 16 for "has happened".
_FLAGS = (UNDER_VOLTAGE, "frequency-capped", "throttled", "soft-temperature-limit")
_EARLIER_SHIFT = 16


def read_board(root: Path = SYS) -> Board:
    """`throttled` lists what holds right now; it is None on a board that cannot tell."""
    zones = _numbers(root, "class/thermal/thermal_zone*/temp")
    # A sensor that is switched off reads as absolute zero, or as some huge number.
    hottest = max((milli / 1000 for milli in zones if -60_000 < milli < 200_000), default=None)
    return Board(
        temperature_c=None if hottest is None else round(hottest, 1), throttled=_throttled(root)
    )


def earlier_throttling(root: Path = SYS) -> list[str]:
    """What the firmware remembers having happened."""
    return _names((_firmware_flags(root) or 0) >> _EARLIER_SHIFT)


def _throttled(root: Path) -> list[str] | None:
    if (flags := _firmware_flags(root)) is not None:
        return _names(flags)
    for alarm in root.glob("class/hwmon/hwmon*/in0_lcrit_alarm"):
        if _text(alarm.with_name("name")) == "rpi_volt":
            return [UNDER_VOLTAGE] if _text(alarm) == "1" else []
    return None


def _firmware_flags(root: Path) -> int | None:
    return next(_numbers(root, "devices/platform/soc*/*firmware/get_throttled", base=16), None)


def _names(flags: int) -> list[str]:
    return [name for bit, name in enumerate(_FLAGS) if flags >> bit & 1]


def _numbers(root: Path, pattern: str, base: int = 10) -> Iterator[int]:
    for path in root.glob(pattern):
        try:
            yield int(_text(path), base)
        except ValueError:
            continue


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
