"""What the root unit does to the machine, apart from files of its own."""

import contextlib
import os
import pwd
from collections.abc import Iterator, Sequence
from pathlib import Path

from agent.service.contents import UNIT_NAME
from agent.service.host import TargetSystem, run
from agent.service.installer import USER, restart_service
from agent.service.upgrade import releases
from agent.service.upgrade.policy import Policy, read_policy
from agent.support.paths import SYSTEM_CONFIG


class System:
    """Methods raise Failure."""

    def policy(self) -> Policy:
        return read_policy(SYSTEM_CONFIG)

    @contextlib.contextmanager
    def as_service(self) -> Iterator[None]:
        """For the service's folders, where a link must not lead root to another's file."""
        user = pwd.getpwnam(USER)
        with contextlib.ExitStack() as undo:
            undo.callback(os.setegid, 0)
            undo.callback(os.seteuid, 0)
            os.setgroups([])
            os.setegid(user.pw_gid)
            os.seteuid(user.pw_uid)
            yield

    def install(self, release: Path, wheels: Sequence[Path], hashes: Sequence[str]) -> None:
        releases.install_wheels(release, wheels, hashes)
        # One that cannot read the config, or take the next upgrade, is not worth a restart.
        releases.run_edgesight(release, "it does not start", "service", "upgrade", "--check")
        run("sync", "--file-system", str(release))

    def write_units(self, current: Path) -> None:
        releases.run_edgesight(current, "it cannot be set up", "service", "install", "--no-start")

    def stop(self) -> None:
        run("systemctl", "stop", UNIT_NAME)

    def start(self) -> None:
        restart_service(TargetSystem())

    def start_later(self) -> None:
        """At boot, the service waits for this unit."""
        run("systemctl", "start", "--no-block", UNIT_NAME)

    def process(self) -> int:
        """The service's, or 0."""
        return int(run("systemctl", "show", "--value", "--property=MainPID", UNIT_NAME))
