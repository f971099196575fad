"""Just enough HTTP for a read-only page: one bounded GET a connection, on the daemon's loop."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from email.parser import BytesHeaderParser
from http import HTTPStatus
from urllib.parse import parse_qsl

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 32
#: Browsers send the cookies of every other service on the same host.
MAX_HEAD_BYTES = 16_384
MAX_REQUEST_SECONDS = 5.0
MAX_RESPONSE_SECONDS = 30.0
LINGER_SECONDS = 1.0

_REQUEST_LINE = re.compile(rb"([A-Z]+) (/[!->@-~]*)(?:\?([!-~]*))? HTTP/1\.[01]")
_ALWAYS = {
    "Connection": "close",
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    #: By lower-case name.
    headers: dict[str, str]


@dataclass(frozen=True)
class Response:
    body: bytes
    content_type: str
    status: HTTPStatus = HTTPStatus.OK
    headers: Mapping[str, str] = field(default_factory=dict)

    def head(self) -> bytes:
        own = {"Content-Type": self.content_type, "Content-Length": len(self.body)}
        lines = [f"{name}: {value}" for name, value in {**own, **_ALWAYS, **self.headers}.items()]
        start = f"HTTP/1.1 {self.status.value} {self.status.phrase}"
        return "\r\n".join([start, *lines, "", ""]).encode()


def plain(status: HTTPStatus, text: str, headers: Mapping[str, str] | None = None) -> Response:
    body = f"{text}\n".encode(errors="replace")
    return Response(body, "text/plain; charset=utf-8", status, headers or {})


def parse_request(head: bytes) -> Request | None:
    first, _, rest = head.partition(b"\r\n")
    if not (match := _REQUEST_LINE.fullmatch(first)):
        return None
    method, path, query = (part.decode() for part in match.groups(b""))
    headers = BytesHeaderParser().parsebytes(rest).raw_items()
    return Request(
        method,
        path,
        dict(parse_qsl(query)),
        {name.lower(): value.strip() for name, value in headers},
    )


class HttpServer:
    def __init__(self, respond: Callable[[Request], Awaitable[Response]]) -> None:
        self._respond = respond
        self._exchanges: set[asyncio.Task[None]] = set()
        self._listener: asyncio.Server | None = None

    async def listen(self, host: str, port: int) -> None:
        self._listener = await asyncio.start_server(
            self._accept, host, port, limit=MAX_HEAD_BYTES, backlog=MAX_CONNECTIONS
        )

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        for exchange in self._exchanges:
            exchange.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._exchanges) >= MAX_CONNECTIONS:
            writer.transport.abort()
            return
        exchange = asyncio.create_task(self._exchange(reader, writer))
        self._exchanges.add(exchange)
        exchange.add_done_callback(self._exchanges.discard)
        exchange.add_done_callback(lambda _: writer.transport.abort())

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            request = await self._read(reader)
            async with asyncio.timeout(MAX_RESPONSE_SECONDS):
                response = await self._answer(request) if isinstance(request, Request) else request
                head_only = isinstance(request, Request) and request.method == "HEAD"
                # With no buffer allowed, `drain` returns only once the kernel has every byte.
                writer.transport.set_write_buffer_limits(0)
                writer.write(response.head() + (b"" if head_only else response.body))
                await writer.drain()
            # Closing over unread input resets the connection, which can discard the response.
            writer.write_eof()
            async with asyncio.timeout(LINGER_SECONDS):
                await reader.readexactly(4 * MAX_HEAD_BYTES)
        except (OSError, EOFError):
            pass  # The client left or ran out of time.

    @staticmethod
    async def _read(reader: asyncio.StreamReader) -> Request | Response:
        try:
            async with asyncio.timeout(MAX_REQUEST_SECONDS):
                head = await reader.readuntil(b"\r\n\r\n")
        except asyncio.LimitOverrunError:
            return plain(
                HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
                f"expected at most {MAX_HEAD_BYTES:,} bytes of headers, found more",
            )
        return parse_request(head) or plain(HTTPStatus.BAD_REQUEST, "expected an HTTP/1 request")

    async def _answer(self, request: Request) -> Response:
        if request.method not in ("GET", "HEAD"):
            return plain(HTTPStatus.METHOD_NOT_ALLOWED, "read-only", {"Allow": "GET, HEAD"})
        try:
            return await self._respond(request)
        except Exception:
            log.exception("web: could not answer a request")
            return plain(HTTPStatus.INTERNAL_SERVER_ERROR, "the device's log has the cause")
