"""Cameras on HTTP. JPEGs are read here, since FFmpeg would decode every one in full."""

import http.client
import select
import ssl
import time
import urllib.error
import urllib.request

from agent.config.camera import CameraSettings
from agent.support.errors import Failure
from agent.video.frames import Picture, Size
from agent.video.sources.address import Address
from agent.video.sources.base import STALLED, Source
from agent.video.sources.mjpeg import MAX_JPEG_BYTES, READ_BYTES, JpegStream, decode_frame
from agent.video.sources.opencv import STALL_SECONDS
from agent.video.sources.stream import NetworkStream, network_cause

_ERRORS = (OSError, ValueError, http.client.HTTPException)
_LOGIN_HINT = "check the user and password"
_HINTS = {401: _LOGIN_HINT, 403: _LOGIN_HINT, 404: "check the path"}
_MJPEG_TYPES = ("multipart/", "video/x-motion-jpeg", "video/x-mjpeg")
#: Polled pictures come at least this often, so that a loss shows in time.
LONGEST_POLL_SECONDS = 2.0


def open_web_camera(address: Address, settings: CameraSettings) -> Source:
    client = _Client(address)
    response = client.get()
    kind = response.headers.get_content_type()
    if kind.startswith(_MJPEG_TYPES):
        return MjpegCamera(client, response)
    response.close()
    if kind.startswith("image/"):
        return PolledCamera(client, settings.fps or settings.max_fps or 30)
    if kind == "text/html":
        raise Failure(
            f"{address.name}: expected a stream or a picture, found a web page; "
            "use the address of the picture on that page"
        )
    return NetworkStream(address)


class _Client:
    def __init__(self, address: Address) -> None:
        self.name = address.name
        self._url = address.url(with_login=False)
        passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        if address.login:
            # For this host alone: a redirect elsewhere gets no password.
            host = address.rest.partition("/")[0].partition("?")[0]
            passwords.add_password(None, f"{address.scheme}://{host}/", *address.login)
        self._opener = urllib.request.OpenerDirector()
        for handler in (
            urllib.request.HTTPHandler(),
            urllib.request.HTTPSHandler(),
            urllib.request.UnknownHandler(),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPDigestAuthHandler(passwords),
            urllib.request.HTTPBasicAuthHandler(passwords),
            urllib.request.HTTPDefaultErrorHandler(),
            urllib.request.HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)

    def get(self) -> http.client.HTTPResponse:
        try:
            response: http.client.HTTPResponse = self._opener.open(self._url, timeout=STALL_SECONDS)
        except urllib.error.HTTPError as error:
            hint = _HINTS.get(error.code, "check the address")
            raise Failure(f"{self.name}: HTTP status {error.code}; {hint}") from None
        except _ERRORS as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            raise Failure(f"{self.name}: {_explain(cause)}") from None
        return response

    def read(self, response: http.client.HTTPResponse) -> bytes:
        try:
            return response.read1(READ_BYTES)
        except TimeoutError:
            raise Failure(f"{self.name}: {STALLED}") from None
        except _ERRORS:
            raise Failure(f"{self.name}: the connection broke") from None


def _explain(cause: object) -> str:
    if isinstance(cause, ssl.SSLCertVerificationError):
        return f"{cause.verify_message}; name the camera's certificate in SSL_CERT_FILE"
    if isinstance(cause, OSError | UnicodeError):
        return network_cause(cause)
    # The text of other errors may quote the URL.
    return "expected an HTTP answer, found something else; check the scheme and port"


class MjpegCamera(JpegStream):
    def __init__(self, client: _Client, response: http.client.HTTPResponse) -> None:
        super().__init__(client.name)
        self._client, self._response = client, response
        self._poller = select.poll()
        self._poller.register(response, select.POLLIN)

    def _read(self, timeout: float) -> bytes:
        if timeout == 0 and not self._poller.poll(0):
            return b""
        if chunk := self._client.read(self._response):
            return chunk
        raise Failure(f"{self._name}: the stream ended")

    def close(self) -> None:
        self._response.close()


class PolledCamera(Source):
    """An address that gives one picture for each request."""

    #: Such pictures are often cached, or cut from a compressed stream.
    hides_noise = True

    def __init__(self, client: _Client, rate: float) -> None:
        self._client = client
        self._period = min(1 / rate, LONGEST_POLL_SECONDS)
        self._due = 0.0
        self._content = b""

    def grab(self) -> bool:
        time.sleep(max(self._due - time.monotonic(), 0))
        started, name = time.monotonic(), self._client.name
        self._due = started + self._period
        content = bytearray()
        with self._client.get() as response:
            while chunk := self._client.read(response):
                content += chunk
                if len(content) > MAX_JPEG_BYTES:
                    raise Failure(f"{name}: expected at most {MAX_JPEG_BYTES:,} bytes, found more")
                if time.monotonic() - started > STALL_SECONDS:
                    raise Failure(f"{name}: {STALLED}")
        self._content = bytes(content)
        return True

    def retrieve(self, least_size: Size | None) -> Picture | None:
        return decode_frame(self._content, least_size)
