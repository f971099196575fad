"""The login of a URL, as people paste it."""

import re
from urllib.parse import unquote

# With a password, all up to the last "@": people paste ones that hold "@", "/" or "#".
_LOGIN = re.compile(r"(?![^/@]*:\d+/)([^/:?\[]*):(.*)@|([^/:?]*)@", re.DOTALL)


def split_login(after_scheme: str) -> tuple[tuple[str, str] | None, str]:
    """The user and password, if there are any, and all that follows them."""
    if not (match := _LOGIN.match(after_scheme)):
        return None, after_scheme
    login = (unquote(match[1] or match[3] or ""), unquote(match[2] or ""))
    return login, after_scheme[match.end() :]
