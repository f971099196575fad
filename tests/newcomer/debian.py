"""A Debian with only Python, git and make, and an ordinary user's shell in it."""

import contextlib
import os
import re
import shutil
import signal
import ssl
import subprocess
from pathlib import Path

import psutil

from tests.harness.programs import find_program
from tests.harness.waiting import PATIENCE, wait_until
from tests.system.container import ENVIRONMENT, cached

PACKAGES = "python3,python3-venv,git,make,ca-certificates"
USER = "newcomer"
PASSWORD = "correct horse\n"
CERTIFICATES = "/etc/host-certificates.crt"
# How this machine reaches its registries. Settings that name a local path would not hold inside.
REGISTRY_SETTINGS = re.compile(
    r"PIP_(INDEX_URL|EXTRA_INDEX_URL|TRUSTED_HOST|DEFAULT_TIMEOUT)|HF_ENDPOINT|HF_HUB_\w+_TIMEOUT"
    r"|(?i:(https?|no)_proxy)"
)


def bare_debian():
    options = [find_program("debootstrap"), "--variant=minbase", f"--include={PACKAGES}"]
    return cached("bookworm-bare", lambda folder: [*options, "bookworm", folder])


class Job:
    """A command at work. Both of its outputs go to one file, as they would to a terminal."""

    def __init__(self, script, command, log, typed):
        self.script, self._log = script, log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command,
                env=ENVIRONMENT,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        with self.process.stdin as keyboard:
            keyboard.write(typed.encode())

    @property
    def output(self):
        return self._log.read_text()

    def __str__(self):
        return f"$ {self.script}\n{self.output}"

    def wait_for(self, pattern, timeout=5 * PATIENCE):
        def shown():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not ended, f"ended without {pattern}:\n{self}"
            return match

        return wait_until(shown, lambda: f"{pattern} from\n{self}", timeout)

    def finish(self):
        self.process.wait()
        print(self)
        assert "Traceback" not in self.output
        return self.process.returncode

    def press_ctrl_c(self):
        """Ctrl-C, which reaches the whole job, but not nsenter, which stands for the terminal."""
        if self.process.poll() is None:
            (leader,) = psutil.Process(self.process.pid).children()
            os.killpg(leader.pid, signal.SIGINT)

    def interrupt(self):
        self.press_ctrl_c()
        return self.finish()


class Debian:
    """Has no network but its own loopback, except for commands that are run `online`."""

    def __init__(self, root):
        self.root = root
        self.folder = f"/home/{USER}"
        self.environment = {
            **{name: os.environ[name] for name in filter(REGISTRY_SETTINGS.fullmatch, os.environ)},
            **dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT"), CERTIFICATES),
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": self.folder,
            "USER": USER,
        }
        self._jobs = []
        self._nspawn = None

    def boot(self):
        subprocess.run(["cp", "-a", "--reflink=auto", bare_debian(), self.root], check=True)
        self._copy_network_settings()
        self._nspawn = subprocess.Popen(
            [
                *(find_program("systemd-nspawn"), "-D", self.root, "--private-network", "--quiet"),
                *("--register=no", "--keep-unit", "--console=pipe", "--resolv-conf=off"),
                *("--link-journal=no", f"--machine=edgesight-newcomer-{os.getpid()}"),
                *("--hostname=laptop", "--as-pid2", "sleep", "infinity"),
            ],
            stdin=subprocess.DEVNULL,
        )

        def sleeper():
            assert self._nspawn.poll() is None
            inside = psutil.Process(self._nspawn.pid).children(recursive=True)
            return [process for process in inside if process.name() == "sleep"]

        (self._sleeper,) = wait_until(sleeper, "the container")
        self.run(f"useradd --create-home {USER}", root=True)

    def _copy_network_settings(self):
        self.path("/etc/hosts").write_text("127.0.0.1 localhost laptop\n")
        for name in filter(Path.exists, map(Path, ("/etc/resolv.conf", "/etc/pip.conf"))):
            shutil.copy(name, self.path(str(name)))
        shutil.copy(ssl.get_default_verify_paths().cafile, self.path(CERTIFICATES))
        if apt_config := find_program("apt-config"):
            settings = subprocess.check_output([apt_config, "dump", "Acquire"], text=True)
            wanted = re.findall(r"^.*(?:Proxy|Check-).*\n", settings, re.M)
            self.path("/etc/apt/apt.conf.d/99host").write_text("".join(wanted))

    def halt(self):
        if self._nspawn and self._nspawn.poll() is None:
            self._sleeper.kill()
            self._nspawn.wait(PATIENCE)
        shutil.rmtree(self.root, ignore_errors=True)

    def start(self, script, *, online=False, root=False, typed=""):
        enter = [find_program("nsenter"), f"--target={self._sleeper.pid}", "--root", "--wd"]
        enter += ["--mount", "--pid", "--uts", "--ipc", *([] if online else ["--net"])]
        if root:
            shell, environment = (
                ["sh", "-ec", script],
                {"PATH": ENVIRONMENT["PATH"], "HOME": "/root"},
            )
        else:
            user = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--init-groups"]
            shell, environment = [*user, "bash", "-ec", f"cd {self.folder}\n{script}"], {}
        variables = map("=".join, (self.environment | environment).items())
        command = [*enter, "setsid", "env", "-i", "--default-signal", *variables, *shell]
        log = self.root.with_name(f"job-{len(self._jobs)}.log")
        self._jobs.append(Job(script, command, log, typed))
        return self._jobs[-1]

    def run(self, script, *, status=0, **options):
        job = self.start(script, **options)
        assert job.finish() == status, job
        return job.output

    @contextlib.contextmanager
    def interrupting(self):
        """Ends the jobs that were started meanwhile."""
        earlier = len(self._jobs)
        yield
        for job in self._jobs[earlier:]:
            if job.process.poll() is None:
                job.interrupt()

    def path(self, inside):
        """Where a file of the container is, for this process. Relative to the user's folder."""
        return self.root / Path(self.folder, inside).relative_to("/")

    def save(self, inside, content):
        """Write a file as the user."""
        self.run(f"mkdir -p $(dirname {inside}) && touch {inside}")
        self.path(inside).write_bytes(content.encode() if isinstance(content, str) else content)
