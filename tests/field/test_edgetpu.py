"""Opening the TPU, through the runtime's real load_delegate. Each case has a process of its own."""

import os
import subprocess
import sys

import pytest

from agent.runtime.edgetpu.device import is_compiled
from agent.runtime.edgetpu.host import LOCK_VARIABLE, TpuUnavailable, claim_tpu, explain_no_device
from agent.runtime.session import LITERT, TFLITE_RUNTIME, installed_runtimes
from tests.field.sysfs import write_tree

PRELUDE = """
import os, sys
from pathlib import Path
from agent.runtime.edgetpu import device as edgetpu
from agent.runtime.edgetpu.device import TpuUnavailable, forget_tpu, open_tpu
from agent.runtime.edgetpu.host import claim_tpu
from agent.runtime.session import Session
model = Path(sys.argv[1])
def become(mode):
    Path(os.environ["STAND_IN_TPU"], "mode").write_text(mode)
def attempt(device=None):
    try:
        return open_tpu(device, "auto", model).runtime
    except TpuUnavailable as error:
        return error
"""


@pytest.fixture
def run(tpu, files):
    def run(script, **env):
        done = subprocess.run(
            [sys.executable, "-c", PRELUDE + script, files / "compiled/model.tflite"],
            env={**os.environ, **tpu.env, **env},
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


@pytest.mark.runtimes
def test_models_share_one_delegate_and_a_compiled_model_runs_on_it(run, tpu):
    lines = run("""
first, second = open_tpu("1", "auto", model), open_tpu("1", "auto", model)
print(first is second)
session = Session(model, first.runtime, delegate=first.delegate)
session.input()[:] = (10, 200, 30)
session.invoke()
print(session.outputs()[0].tolist())
""")
    assert lines == ["True", "[[10, 200, 30]]"]
    (probe, device), (owner, _) = tpu.events("open")
    assert probe != owner
    assert device == ":1"


@pytest.mark.runtimes
@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("segfault-on-compiled", "does not match"),
        pytest.param("segfault", "was killed by SIGSEGV", marks=pytest.mark.slow),
        pytest.param("segfault-on-open", "was killed by SIGSEGV", marks=pytest.mark.slow),
        ("abort", "USB transfer"),
    ],
)
def test_a_crash_on_loading_is_a_diagnosis_and_frees_the_lock(run, tpu, mode, words):
    tpu.become(mode)
    (line,) = run("error = attempt(); claim_tpu(); print(error)")
    assert words in line


@pytest.mark.slow
def test_a_device_that_hangs_is_given_up(run, tpu):
    tpu.become("hang")
    (line,) = run("edgetpu.PROBE_SECONDS = 3; print(attempt())")
    assert "did not answer within 3 s" in line


@pytest.mark.runtimes
def test_a_library_and_a_device_that_come_late_are_found(run):
    missing, broken, unplugged, runtime = run("""
library = Path(os.environ["STAND_IN_TPU"], "libedgetpu.so.1")
real = library.resolve()
library.unlink()
print(attempt())
library.write_text("not a library")
print(attempt())
library.unlink()
library.symlink_to(real)
become("unplugged")
print(attempt())
become("ok")
print(attempt())
""")
    assert "libedgetpu.so.1 is not installed" in missing
    assert "cannot load libedgetpu.so.1" in broken
    assert "no Edge TPU is attached" in unplugged
    assert runtime == installed_runtimes()[0]


@pytest.mark.runtimes
@pytest.mark.slow
def test_auto_takes_the_first_runtime_that_survives(run, tpu):
    tpu.become("segfault-in-litert")
    (line,) = run("print(attempt())")
    if TFLITE_RUNTIME in installed_runtimes():
        assert line == TFLITE_RUNTIME
    else:
        assert f"does not match {LITERT}" in line


def test_a_second_process_leaves_the_device_alone(run, tpu, monkeypatch):
    monkeypatch.setenv(LOCK_VARIABLE, tpu.env[LOCK_VARIABLE])
    claim = claim_tpu()
    (line,) = run("print(attempt())")
    assert f"in use by edgesight process {os.getpid()}" in line
    assert tpu.events("open") == []
    with pytest.raises(TpuUnavailable):
        claim_tpu()
    claim.release()
    claim_tpu().release()


@pytest.mark.runtimes
def test_the_lock_lasts_as_long_as_an_interpreter_and_no_probe_disturbs_it(run, tpu):
    lines = run("""
def locked():
    try:
        claim_tpu()
    except TpuUnavailable:
        return True
    return False
opened = open_tpu(None, "auto")
session = Session(model, opened.runtime, delegate=opened.delegate)
del opened
forget_tpu()
print(locked())
open_tpu(None, "auto")
forget_tpu()
del session
print(locked())
""")
    assert lines == ["True", "False"]
    assert len({pid for pid, _ in tpu.events("open")}) == 2


def test_compiled_models_are_told_by_their_operator(zoo, tmp_path):
    pair = zoo / "models/edgetpu-pair"
    assert is_compiled(pair / "model_edgetpu.tflite")
    assert not is_compiled(pair / "model.tflite")
    for content in (b"", (pair / "model.tflite").read_bytes() + b"edgetpu-custom-op\n"):
        (tmp_path / "model").write_bytes(content)
        assert not is_compiled(tmp_path / "model")


STICK = {
    "sys/bus/usb/devices/2-1/idVendor": "1a6e",
    "sys/bus/usb/devices/2-1/idProduct": "089a",
    "sys/bus/usb/devices/2-1/busnum": "2",
    "sys/bus/usb/devices/2-1/devnum": "14",
}
CARD = {"sys/bus/pci/devices/0/vendor": "0x1ac1", "sys/bus/pci/devices/0/device": "0x089a"}


@pytest.mark.parametrize(
    ("tree", "device", "words"),
    [
        ({}, "", "no Edge TPU is attached"),
        (CARD, "", "gasket-dkms"),
        (STICK, "pci", "expected one of the attached Edge TPUs (usb), found pci"),
        (STICK, "usb:1", "found usb:1"),
        (STICK, "usb", "dev/bus/usb/002/014; run sudo edgesight service install"),
        ({**CARD, "dev/apex_0": ""}, ":0", "any other program"),
    ],
)
def test_a_device_that_does_not_open_is_explained(tmp_path, tree, device, words):
    write_tree(tmp_path, tree)
    assert words in explain_no_device(device, tmp_path)
