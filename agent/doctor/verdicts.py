"""The outcome of one check."""

import re
from typing import Literal

from msgspec import Struct

from agent.support.errors import one_line
from agent.support.redact import redact
from agent.support.terminal import printable

Level = Literal["ok", "skipped", "warning", "failed"]

_BEFORE_ADVICE = re.compile(
    r"; (?=(?:add|check|export|give|(?:re)?install|name|push|run|see|set|stop|try|unplug|use) )"
)


class Verdict(Struct, frozen=True, omit_defaults=True):
    check: str
    level: Level
    detail: str
    remedy: str | None = None


def ok(check: str, detail: str) -> Verdict:
    return Verdict(check, "ok", _clean(detail))


def skipped(check: str, detail: str) -> Verdict:
    return Verdict(check, "skipped", _clean(detail))


def warning(check: str, detail: str | Exception, remedy: str) -> Verdict:
    return Verdict(check, "warning", _clean(detail), _clean(remedy))


def failed(check: str, detail: str | Exception, remedy: str) -> Verdict:
    return Verdict(check, "failed", _clean(detail), _clean(remedy))


def split_remedy(problem: str | Exception, otherwise: str) -> tuple[str, str]:
    """A problem that knows its remedy gives it after a semicolon, as an instruction."""
    cause, *advice = _BEFORE_ADVICE.split(str(problem), maxsplit=1)
    return cause, advice[0] if advice else otherwise


def _clean(text: str | Exception) -> str:
    return printable(one_line(redact(one_line(text, 2000)), 1000))
