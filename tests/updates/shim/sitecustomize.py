"""Watches and harms a daemon from inside, when this folder is on its PYTHONPATH.

$SHIM_FOLDER/journal gets a line for each change that the supervisor makes to the update store.
$SHIM_FOLDER/kill, if there, holds a count or a state: the supervisor gets SIGKILL when changes
have used up the count, or just after it has stored that state. $SHIM_FOLDER/trial holds "crash"
or "hang", which the test process does as it opens its model.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["SHIM_FOLDER"])


def order(name):
    return (FOLDER / name).read_text() if (FOLDER / name).exists() else None


def die():
    (FOLDER / "kill").unlink()
    os.kill(os.getpid(), signal.SIGKILL)


def record(action, path, **details):
    if "/state" not in str(path) or "/updates" not in str(path):
        return
    if (count := order("kill")) == "1":
        die()
    elif count and count.isdigit():
        (FOLDER / "kill").write_text(str(int(count) - 1))
    size = Path(path).stat().st_size if Path(path).is_file() else None
    with (FOLDER / "journal").open("a") as journal:
        print(json.dumps({"do": action, "path": str(path), "size": size, **details}), file=journal)


def stored_state(path):
    return (json.loads(Path(path).read_bytes()).get("latest") or {}).get("state")


def watch_supervisor(event, arguments):
    if event == "open" and arguments[2] & os.O_WRONLY:
        record("write", arguments[0])
    elif event == "os.rename":
        source, target = map(str, arguments[:2])
        state = stored_state(source) if target.endswith("updates/state.json") else None
        record("rename", source, to=target, state=state)
    elif event in ("os.link", "os.remove", "shutil.rmtree"):
        record(event, arguments[0])


def fsync(descriptor, real=os.fsync):
    path = Path(f"/proc/self/fd/{descriptor}").readlink()
    record("sync", path)
    real(descriptor)
    state = path / "state.json"
    if path.name == "updates" and state.exists() and order("kill") == (stored_state(state) or ""):
        die()


def harm_trial(event, arguments):
    if event == "open" and str(arguments[0]).endswith("model.tflite"):
        if order("trial") == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if order("trial") == "hang":
            time.sleep(600)


if "agent.worker.trial" in sys.orig_argv:
    sys.addaudithook(harm_trial)
elif "run" in sys.orig_argv:
    sys.addaudithook(watch_supervisor)
    os.fsync = fsync
