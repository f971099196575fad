"""A network camera's URL, taken apart so that messages never hold its secrets."""

import string
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from agent.support.errors import InputError
from agent.support.logins import split_login


@dataclass(frozen=True)
class CameraAddress:
    scheme: str
    host: str
    port: int | None
    #: What messages call it. Paths and queries are left out, since they may hold tokens.
    name: str
    #: All that follows the login.
    rest: str = field(repr=False)
    login: tuple[str, str] | None = field(repr=False)

    def url(self, *, with_login: bool) -> str:
        if not (with_login and self.login):
            return f"{self.scheme}://{self.rest}"
        user, password = (quote(part, safe="") for part in self.login)
        return f"{self.scheme}://{user}:{password}@{self.rest}"


def parse_address(url: str) -> CameraAddress:
    scheme, _, rest = url.strip().partition("://")
    scheme, (login, rest) = scheme.lower(), split_login(rest)
    rest = quote(rest, safe=string.punctuation)
    try:
        parts = urlsplit(f"//{rest}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host:
        raise InputError(
            f"expected {scheme}://[user:password@]host[:port]/path, found no valid host and port"
        )
    # After a further "@", or one in a query, what looks like a host may be part of a secret.
    unsure = "@" in rest or (login and "=" in login[1].partition("?")[2])
    name = f"the {scheme} camera" if unsure else f"{scheme}://{parts.netloc}"
    return CameraAddress(scheme, host, port, name, rest, login)
