import asyncio
import atexit
import socket
import time

import pytest

PATIENCE = 60


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Poll until `condition()` is true, and return its value. `what` may be a function."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(0.03)
    return value


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.005)


def free_port():
    """A loopback port that stays ours, also while its server is down.

    The server must set SO_REUSEADDR, as all the usual ones do.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    atexit.register(holder.close)
    return holder.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
