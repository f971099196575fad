"""As the root unit's sitecustomize: it dies, or freezes, at the step that /run/step names."""

import logging
import os
import signal
from pathlib import Path

ORDER = Path("/run/step")
_handle = logging.Logger.handle


def handle(logger, record):
    _handle(logger, record)
    if ORDER.exists():
        name, _, step = ORDER.read_text().strip().partition(" ")
        if record.getMessage().startswith(step):
            ORDER.unlink()
            os.kill(os.getpid(), signal.Signals[name])


logging.Logger.handle = handle
