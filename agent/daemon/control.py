"""A socket in the state folder, by which commands on the same device reach a running daemon.

Whoever may enter the state folder may use it. One request and one reply go over a connection.
"""

import asyncio
import contextlib
import fcntl
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Literal

import msgspec

from agent.daemon.device import Device
from agent.messages.payloads import State
from agent.support.errors import EdgesightError, Failure, one_line

MAX_REQUEST_BYTES = 1024
ANSWER_SECONDS = 150.0


class _Request(msgspec.Struct):
    name: Literal["state", "picture", "reset"]
    camera: str = ""


class _Response(msgspec.Struct):
    error: str | None = None
    state: State | None = None
    jpeg: bytes = b""


@contextlib.contextmanager
def _opened(state_dir: Path) -> Iterator[tuple[int, str]]:
    """The folder's descriptor, and the socket's path through it: a socket's path must be short."""
    folder = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield folder, f"/proc/self/fd/{folder}/control.sock"
    finally:
        os.close(folder)


@contextlib.asynccontextmanager
async def serving(
    state_dir: Path, device: Device, reset: Callable[[], Awaitable[None]]
) -> AsyncIterator[None]:
    """Claim the state folder for this daemon alone, and answer requests."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
            line = await asyncio.wait_for(reader.readline(), ANSWER_SECONDS)
            response = await _respond(line, device, reset)
            writer.write(msgspec.msgpack.encode(response))
            await writer.drain()

    with contextlib.ExitStack() as stack:
        try:
            state_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
            folder, address = stack.enter_context(_opened(state_dir))
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            server = await asyncio.start_unix_server(answer, address, limit=MAX_REQUEST_BYTES)
            stack.callback(Path(address).unlink, missing_ok=True)
            stack.callback(server.close)
            Path(address).chmod(0o660)
        except BlockingIOError:
            raise Failure(
                f"{state_dir} is in use by another edgesight; stop it, or set another state_dir"
            ) from None
        except OSError as error:
            # A card that has turned read-only must not stop live results.
            device.problems.set("state_dir", f"cannot use {state_dir}: {error.strerror}")
        yield


async def _respond(line: bytes, device: Device, reset: Callable[[], Awaitable[None]]) -> _Response:
    try:
        request = msgspec.json.decode(line, type=_Request)
        if request.name == "picture":
            return _Response(jpeg=await device.picture(request.camera, "plain"))
        if request.name == "reset":
            await reset()
        return _Response(state=device.state())
    except (EdgesightError, msgspec.DecodeError) as error:
        return _Response(error=one_line(error))


def _ask(state_dir: Path, request: _Request) -> _Response | None:
    try:
        with _opened(state_dir) as (_, address), socket.socket(socket.AF_UNIX) as daemon:
            daemon.settimeout(ANSWER_SECONDS if request.name == "reset" else 20)
            daemon.connect(address)
            daemon.sendall(msgspec.json.encode(request) + b"\n")
            with daemon.makefile("rb") as stream:
                response = msgspec.msgpack.decode(stream.read(), type=_Response)
    except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
        return None
    except PermissionError:
        raise Failure(f"{state_dir}: permission denied; run this with sudo") from None
    except (OSError, msgspec.DecodeError) as error:
        raise Failure(f"the daemon in {state_dir} does not answer: {one_line(error)}") from None
    if response.error:
        raise Failure(response.error)
    return response


def ask_state(state_dir: Path) -> State | None:
    """None when no daemon runs there."""
    response = _ask(state_dir, _Request("state"))
    return response.state if response else None


def ask_picture(state_dir: Path, camera: str) -> bytes | None:
    """A fresh JPEG as the model sees it, or None when no daemon runs there."""
    response = _ask(state_dir, _Request("picture", camera))
    return response.jpeg if response else None


def ask_reset(state_dir: Path) -> bool:
    """Have the daemon forget its overlay. False when no daemon runs there."""
    return _ask(state_dir, _Request("reset")) is not None
