"""Keyword arguments to typed settings, checked as those of a config are."""

import os
from typing import Any, TypeVar

import msgspec

from agent.config.typed import to_typed
from agent.support.errors import InputError

T = TypeVar("T")


def typed(arguments: object, kind: type[T], key: str = "") -> T:
    return to_typed(msgspec.to_builtins(arguments, enc_hook=_plain), kind, key)


def _plain(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # numpy's numbers and arrays
        return value.tolist()
    raise InputError(
        f"expected settings of text, numbers, paths, lists and dicts, found {type(value).__name__}"
    )
