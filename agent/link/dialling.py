"""Finds out by experiment whether the last will is what keeps a connection from opening."""

from collections.abc import Awaitable, Callable

from agent.link.connection import Connection, NotConnected, Will

#: A bad network can cut any one attempt, so the same thing must happen this often in a row.
ROUNDS = 3

NO_RETAIN = "the broker takes no retained messages, which status, state and pushes need"
ALLOW_RETAIN = "allow them (Mosquitto: retain_available true; AWS IoT: iot:RetainPublish)"


async def open_with_lesser_will(
    attempt: Callable[[Will | None], Awaitable[Connection]], will: Will
) -> tuple[Connection, Will | None] | None:
    """After `will` has failed: a connection with as much of it as the broker takes, if any."""
    for lesser in (will._replace(retain=False), None):
        for rounds_left in reversed(range(ROUNDS)):
            try:
                connection = await attempt(lesser)
            except NotConnected:
                break
            if not rounds_left:
                return connection, lesser
            await connection.close()
            try:
                return await attempt(will), will
            except NotConnected:
                continue
    return None
