"""Fuzzes each parser with atheris for a bounded time.

An input that breaks a check, hangs it or exhausts its memory is saved in tests/fuzz/findings/,
where the default tests replay it.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from tests.fuzz.targets import FINDINGS, TARGETS

LIMITS = ("-max_len=8192", "-timeout=20", "-rss_limit_mb=1024")


def fuzz(name, seconds, corpus):
    """Whether the target held."""
    options = (f"-max_total_time={seconds}", f"-artifact_prefix={FINDINGS / name}-", *LIMITS)
    command = [sys.executable, "-m", "tests.fuzz.campaign", name, corpus / name, *options]
    child = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    done = child.returncode == 0 and re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", child.stdout)
    if done:
        click.echo(f"{name}: {int(done[1]):,} inputs, {done[2]} edges, no finding")
    else:
        click.echo("\n    ".join([f"{name}: FAILED", *child.stdout.splitlines()[-35:]]))
    return bool(done)


@click.command(help=__doc__)
@click.argument("targets", nargs=-1, type=click.Choice(list(TARGETS)))
@click.option("--seconds", type=click.IntRange(1), default=30, help="For each target.")
@click.option("--corpus", type=click.Path(path_type=Path), help="Keeps inputs between runs.")
def main(targets, seconds, corpus):
    with tempfile.TemporaryDirectory() as scratch:
        held = [fuzz(name, seconds, corpus or Path(scratch)) for name in targets or TARGETS]
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
