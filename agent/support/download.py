"""HTTP(S) downloads that are bounded, resumed and checked by hash."""

import base64
import http.client
import os
import re
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path

from agent import __version__
from agent.support.errors import Failure, one_line
from agent.support.files import sha256_of, sync_folder
from agent.support.logins import split_login
from agent.support.redact import redact
from agent.support.waste import MODEL_DOWNLOADS

TIMEOUT_SECONDS = 60
_BLOCK = 1 << 16

Progress = Callable[[int, int | None], None]


class Wasted(Failure):
    """Bytes were fetched and thrown away, as they may well be at each further attempt."""


class WrongHash(Wasted):
    """The file arrived whole, but is another."""


class TooLarge(Wasted):
    """The server offers more than the caller allows."""


def download(
    url: str, target: Path, sha256: str, limit: int, progress: Progress | None = None
) -> None:
    """`download_now`, safe to call again and again: after waste it fails at once for a while."""
    name = f"{url} {sha256}"
    if (wait := MODEL_DOWNLOADS.wait(name)).seconds and not target.exists():
        raise Wasted(wait.cause)
    try:
        download_now(url, target, sha256, limit, progress)
    except Wasted as error:
        advice = "retries are now up to 12 hours apart, so reload to try at once"
        MODEL_DOWNLOADS.note(name, f"{error}; {advice}")
        raise
    MODEL_DOWNLOADS.forget(name)


def download_now(
    url: str, target: Path, sha256: str, limit: int, progress: Progress | None = None
) -> None:
    """Fetch `url` into `target`, continuing `target`.part. `progress` may raise to cancel."""
    partial = target.with_name(f"{target.name}.part")
    began_again = False
    try:
        if target.exists():
            if sha256_of(target) == sha256:
                return
            target.unlink()
        target.parent.mkdir(parents=True, exist_ok=True)
        held = partial.stat().st_size if partial.exists() else 0
        if response := _ask_for_rest(url, held):
            with response:
                began_again = held > 0 and response.status != http.HTTPStatus.PARTIAL_CONTENT
                _append(url, response, partial, 0 if began_again else held, limit, progress)
        if (found := sha256_of(partial)) != sha256:
            partial.unlink()
            raise WrongHash(f"{_shown(url)}: expected SHA-256 {sha256}, found {found}")
        partial.replace(target)
        sync_folder(target.parent)
    except TooLarge:
        partial.unlink(missing_ok=True)
        raise
    except (OSError, ValueError, http.client.HTTPException) as error:
        kind = Wasted if began_again else Failure
        raise kind(f"cannot download {_shown(url)}: {_cause(error)}") from None


def _shown(url: str) -> str:
    scheme, _, rest = url.partition("://")
    return redact(f"{scheme}://{re.split('[/?#]', split_login(rest)[1])[0]}/***")


def _cause(error: Exception) -> str:
    """In our own words where urllib's, or the server's, may quote the path."""
    if isinstance(error, urllib.error.HTTPError):
        return f"HTTP Error {error.code}: {http.client.responses.get(error.code, 'unknown')}"
    if isinstance(error, http.client.InvalidURL | UnicodeError):
        return "expected a valid host and port, and a path in printable ASCII, with % escapes"
    return redact(one_line(error.reason if type(error) is urllib.error.URLError else error))


def _web_opener() -> urllib.request.OpenerDirector:
    """An opener for HTTP(S) alone, so neither a URL nor a redirect can name a file."""
    opener = urllib.request.OpenerDirector()
    for handler in (
        urllib.request.ProxyHandler(),
        urllib.request.HTTPHandler(),
        urllib.request.HTTPSHandler(),
        urllib.request.HTTPRedirectHandler(),
        urllib.request.HTTPDefaultErrorHandler(),
        urllib.request.HTTPErrorProcessor(),
        urllib.request.UnknownHandler(),
    ):
        opener.add_handler(handler)
    return opener


def _request(url: str, headers: dict[str, str]) -> urllib.request.Request:
    """urllib would take a login for part of the host, and quote it in its errors."""
    scheme, _, rest = url.partition("://")
    login, rest = split_login(rest)
    request = urllib.request.Request(f"{scheme}://{rest}", headers=headers)
    if login:
        encoded = base64.b64encode(":".join(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {encoded}")
    return request


def _ask_for_rest(url: str, held: int) -> http.client.HTTPResponse | None:
    """None when the server has no more than is held."""
    headers = {"User-Agent": f"edgesight/{__version__}"}
    if held:
        headers["Range"] = f"bytes={held}-"
    try:
        response: http.client.HTTPResponse = _web_opener().open(
            _request(url, headers), timeout=TIMEOUT_SECONDS
        )
    except urllib.error.HTTPError as error:
        error.close()
        if held and error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return None
        raise
    return response


def _append(
    url: str,
    response: http.client.HTTPResponse,
    partial: Path,
    held: int,
    limit: int,
    progress: Progress | None,
) -> None:
    total = None if response.length is None else held + response.length
    with partial.open("ab" if held else "wb") as file:
        while block := response.read1(_BLOCK):
            held += len(block)
            if max(held, total or 0) > limit:
                raise TooLarge(f"{_shown(url)}: expected at most {limit:,} bytes, found more")
            file.write(block)
            if progress:
                progress(held, total)
        file.flush()
        os.fsync(file.fileno())
    if total is not None and held < total:
        raise ConnectionError(f"the connection closed after {held:,} of {total:,} bytes")
