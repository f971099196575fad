"""The command line, run in this process."""

import logging
from dataclasses import dataclass

from click.testing import CliRunner

from agent.cli.main import edgesight as group
from agent.support.errors import EdgesightError


@dataclass
class Ran:
    status: int
    out: str
    error: str

    def check(self):
        assert self.status == 0, self.error
        return self.out


def edgesight(*arguments):
    handlers = logging.root.handlers[:]
    result = CliRunner().invoke(group, list(map(str, arguments)))
    logging.root.handlers[:] = handlers
    if isinstance(result.exception, EdgesightError):
        return Ran(result.exception.exit_status, result.stdout, str(result.exception))
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    return Ran(result.exit_code, result.stdout, result.stderr)
