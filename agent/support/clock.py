"""Whether the time of day can be believed."""

import time
from pathlib import Path

TIMESYNCD = Path("/run/systemd/timesync")
HARDWARE_CLOCK = Path("/sys/class/rtc/rtc0/since_epoch")
_DAY = 86_400
_AGREEING_SECONDS = 120


def is_before_install(now: float) -> bool:
    return now < Path(__file__).stat().st_mtime - _DAY


def is_trustworthy() -> bool:
    """A board with no battery starts from the time of its last stop, until the network sets it.

    The kernel's own flag is of no use: the service's sandbox forbids the call that reads it.
    """
    now = time.time()
    if (TIMESYNCD / "synchronized").exists():
        return True
    if is_before_install(now):
        return False
    if not TIMESYNCD.exists():
        return True
    try:
        return abs(int(HARDWARE_CLOCK.read_text()) - now) < _AGREEING_SECONDS
    except (OSError, ValueError):
        return False
