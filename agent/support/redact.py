"""Keeps the logins, paths and queries of URLs out of logs and messages."""

import re

# Greedy up to the last "@", since people paste passwords that hold "@", "/" or a space. One slash
# will do, as that is what remains of a URL that was given in place of a file.
_USER_INFO = re.compile(r"(:/{1,2})([^\s/:@\[]{0,256}:(?!\d+\b|\s).{0,4096}|\S{0,4096})@(\S*)")
_LOGIN_WITHOUT_SCHEME = re.compile(r"(?<=\w:)[^\s/]\S{0,256}@(?=[\w\[])")
_QUERY = re.compile(r"(:/[^\s?]{0,2000}\?)\S*[^\s'\":,)]")
# A path may be all that guards a stream or a model, and a token in it looks like any other name.
_PATH = re.compile(r"((?:://|(?<=http):/|(?<=https):/)[^\s/?#]{1,300}[/#])\S*[^\s'\":;,)}\]]")
_HOST_AND_PATH = re.compile(r"(\[[^/]*\]|[^/:]*)(:\d+)?/")
_PASSWORD_IN_PATH = re.compile(r"(?i)(password|passwd|pwd|token)=[^\s&/]+")


def redact(text: str) -> str:
    if "@" in text:
        text = _LOGIN_WITHOUT_SCHEME.sub("***@", _USER_INFO.sub(_without_login, text))
    if ":/" not in text:
        return text
    return _PASSWORD_IN_PATH.sub(r"\1=***", _PATH.sub(r"\1***", _QUERY.sub(r"\1***", text)))


def _without_login(match: re.Match[str]) -> str:
    slashes, login, rest = match.groups()
    # The "@" may be part of a path or a query, whose secrets then follow it.
    if "=" in login.partition("?")[2] or _HOST_AND_PATH.match(login):
        return f"{slashes}***"
    return f"{slashes}***@{rest}"
