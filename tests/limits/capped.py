"""Runs a command under a cap on memory and processor time, and says what it used.

This file is also the launcher. A child of pytest itself would inherit pytest's peak memory.
"""

import json
import resource
import subprocess
import sys
from dataclasses import dataclass

ADDRESS_SPACE_BYTES = 3 * 2**30
PROCESSOR_SECONDS = 30


@dataclass
class Run:
    """`seconds` is processor time, which other work on the machine hardly changes."""

    status: int
    stdout: str
    stderr: str
    seconds: float
    megabytes: float


def capped(*arguments, stdin=""):
    command = [sys.executable, "-P", __file__, *map(str, arguments)]
    report = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True)
    return Run(**json.loads(report.stdout))


def _launch(arguments):
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_SECONDS,) * 2)
    command = [sys.executable, "-m", "agent", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, megabytes = used.ru_utime + used.ru_stime, used.ru_maxrss / 1024
    return Run(done.returncode, done.stdout, done.stderr, seconds, megabytes)


if __name__ == "__main__":
    print(json.dumps(vars(_launch(sys.argv[1:]))))
