"""What the root unit does to the machine, apart from files of its own."""

import contextlib
import os
import pwd
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from agent.service.contents import UNIT_NAME
from agent.service.host import TargetSystem, run
from agent.service.installer import USER, restart_service
from agent.service.upgrade import releases
from agent.service.upgrade.policy import Policy, read_policy
from agent.support.errors import Failure, one_line
from agent.support.paths import SYSTEM_CONFIG

MAX_SAID_BYTES = 4096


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

    def run_as_service(self, job: Callable[[], str | None]) -> str:
        """For parsing the service's files: in a process that cannot become root again."""
        user = pwd.getpwnam(USER)
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            status, said = 1, ""
            try:
                os.setgroups([])
                os.setgid(user.pw_gid)
                os.setuid(user.pw_uid)
                said, status = job() or "", 0
            except Exception as error:
                said = one_line(error)
            finally:
                with contextlib.suppress(OSError):
                    os.write(writing, said.encode(errors="replace")[:MAX_SAID_BYTES])
                os._exit(status)
        os.close(writing)
        with os.fdopen(reading, "rb") as pipe:
            said = pipe.read(MAX_SAID_BYTES).decode(errors="replace")
        if os.waitpid(child, 0)[1]:
            raise Failure(said or "a step that ran as the service's user died")
        return said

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
