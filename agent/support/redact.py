"""Keeps credentials in URLs out of logs and messages."""

import re

# Greedy up to the last "@", since people paste passwords that hold "@" or "/" unescaped.
_USER_INFO = re.compile(r"(?<=://)\S*@")
_QUERY = re.compile(r"(://[^\s?]{0,2000}\?)[^\s'\"]*[^\s'\":,)]")
_PASSWORD_IN_PATH = re.compile(r"(?i)(password|passwd|pwd|token)=[^\s&/]+")


def redact(text: str) -> str:
    if "://" not in text:
        return text
    text = _QUERY.sub(r"\1***", _USER_INFO.sub("***@", text))
    return _PASSWORD_IN_PATH.sub(r"\1=***", text)
