"""HTTP(S) downloads that are bounded, resumed and checked by hash."""

import http.client
import os
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path

from agent import __version__
from agent.support.errors import Failure, one_line
from agent.support.files import sha256_of, sync_folder
from agent.support.redact import redact

TIMEOUT_SECONDS = 60
_BLOCK = 1 << 16

Progress = Callable[[int, int | None], None]


class TooLarge(Failure):
    """The server offers more than the caller allows."""


def download(
    url: str, target: Path, sha256: str, limit: int, progress: Progress | None = None
) -> None:
    """Fetch `url` into `target`, continuing `target`.part. `progress` may raise to cancel."""
    if target.exists():
        return
    partial = target.with_name(f"{target.name}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _append_rest(url, partial, limit, progress)
        if (found := sha256_of(partial)) != sha256:
            partial.unlink()
            raise Failure(f"{redact(url)}: expected SHA-256 {sha256}, found {found}")
        partial.replace(target)
        sync_folder(target.parent)
    except TooLarge:
        partial.unlink(missing_ok=True)
        raise
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = error.reason if type(error) is urllib.error.URLError else error
        raise Failure(redact(f"cannot download {url}: {one_line(cause)}")) from None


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


def _append_rest(url: str, partial: Path, limit: int, progress: Progress | None) -> None:
    held = partial.stat().st_size if partial.exists() else 0
    headers = {"User-Agent": f"edgesight/{__version__}"}
    if held:
        headers["Range"] = f"bytes={held}-"
    try:
        response = _web_opener().open(
            urllib.request.Request(url, headers=headers), timeout=TIMEOUT_SECONDS
        )
    except urllib.error.HTTPError as error:
        error.close()
        if held and error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        raise
    if response.status != http.HTTPStatus.PARTIAL_CONTENT:
        held = 0
    total = None if response.length is None else held + response.length
    with response, partial.open("ab" if held else "wb") as file:
        while block := response.read1(_BLOCK):
            held += len(block)
            if max(held, total or 0) > limit:
                raise TooLarge(f"{redact(url)}: expected at most {limit:,} bytes, found more")
            file.write(block)
            if progress:
                progress(held, total)
        file.flush()
        os.fsync(file.fileno())
    if total is not None and held < total:
        raise ConnectionError(f"the connection closed after {held:,} of {total:,} bytes")
