"""The system that the service is installed on: this one, or an image mounted at a folder."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from agent.support.errors import Failure, one_line

# Longer than the unit may take to stop and start.
_COMMAND_SECONDS = 180


@dataclass(frozen=True)
class TargetSystem:
    root: Path = Path("/")

    @property
    def is_image(self) -> bool:
        return self.root != Path("/")

    @property
    def is_booted(self) -> bool:
        """Whether its systemd is running. In a chroot that builds an image, it is not."""
        return not self.is_image and Path("/run/systemd/system").is_dir()

    def path(self, absolute: Path) -> Path:
        return self.root / absolute.relative_to("/")

    def number_of(self, database: str, name: str) -> int | None:
        """The id of a name in "passwd" or "group"."""
        for line in (self.root / "etc" / database).read_text(errors="replace").splitlines():
            if line.startswith(f"{name}:"):
                return int(line.split(":")[2])
        return None

    def accounts(self, program: str, *arguments: str) -> None:
        """Run useradd or one of its kin."""
        run(program, *(["--prefix", str(self.root)] if self.is_image else []), *arguments)

    def systemctl(self, *arguments: str) -> None:
        run("systemctl", *([f"--root={self.root}"] if self.is_image else []), *arguments)


def run(program: str, *arguments: str) -> str:
    found = shutil.which(program, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")
    if not found:
        raise Failure(f"expected the program {program}, found it missing")
    name = " ".join([program, *arguments])
    try:
        done = subprocess.run(
            [found, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_COMMAND_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"{name} did not finish within {_COMMAND_SECONDS} s") from None
    if done.returncode:
        raise Failure(f"{name} failed: {one_line(done.stderr or done.stdout)}")
    return done.stdout
