"""Blocking calls from asyncio: a cancellation either abandons one or waits for it."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


async def abandonable(call: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but a call that hangs (DNS, say) cannot delay the exit."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def in_thread(call: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Like `asyncio.to_thread`, but cancelling waits for the call, so no two writers overlap."""
    work = asyncio.get_running_loop().run_in_executor(None, call, *arguments)
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.gather(work, return_exceptions=True)
        raise
