"""What an installation writes, in a scratch root. tests/system runs it under a real systemd."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from agent.config.loading import load_config
from agent.fleet.keys import write_key_pair
from agent.service.contents import config_text, unit_text
from agent.support.errors import InputError
from tests.harness.programs import edgesight, missing, need_program

REPOSITORY = Path(__file__).parents[2]
UNIT = REPOSITORY / "systemd/edgesight.service"


@pytest.fixture
def root(tmp_path):
    if os.geteuid() != 0:
        missing("installing needs root")
    need_program("systemctl")
    etc = tmp_path / "root/etc"
    etc.mkdir(parents=True)
    (etc / "passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (etc / "group").write_text("root:x:0:\nvideo:x:44:\n")
    return etc.parent


def service(root, *arguments, status=0):
    done = edgesight("service", *arguments, "--root", root)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_install_upgrade_and_uninstall_in_an_image(root, tmp_path):
    write_key_pair(tmp_path)
    options = ("--broker", "mqtt://broker.invalid", "--key", tmp_path / "edgesight.pub")
    service(root, "install", "--id", "007", *options)
    config = root / "etc/edgesight/config.yaml"
    settings = load_config(config).settings
    assert (settings.device.id, settings.mqtt.url) == ("007", "mqtt://broker.invalid")
    assert settings.updates.trusted_keys == ("/etc/edgesight/edgesight.pub",)
    assert settings.state_dir == "/var/lib/edgesight"
    assert config.stat().st_mode & 0o777 == 0o640
    groups = (root / "etc/group").read_text()
    assert re.findall(r"(?m)^(\w+):.*:edgesight$", groups) == ["video", "plugdev", "apex"]
    enabled = root / "etc/systemd/system/multi-user.target.wants/edgesight.service"
    assert enabled.is_symlink()

    config.write_text("device: {id: mine}\n")
    assert "apply only to a new one" in service(root, "install", "--id", "other")
    service(root, "uninstall")
    assert config.read_text() == "device: {id: mine}\n"
    assert not enabled.is_symlink()
    assert not list(root.glob("etc/udev/rules.d/*"))
    service(root, "uninstall", "--purge")
    assert not config.parent.exists()
    assert "edgesight" not in (root / "etc/passwd").read_text() + (root / "etc/group").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "--id"),
        (("--id", "front door"), "device.id"),
        (("--id", "a", "--broker", "127.0.0.1"), "mqtt://"),
        (("--id", "a", "--key", UNIT), "edgesight.service"),
    ],
)
def test_bad_options_change_nothing(root, arguments, words):
    before = {path: path.read_text() for path in root.glob("etc/*")}
    assert words in service(root, "install", *arguments, status=2)
    assert {path: path.read_text() for path in root.glob("etc/*")} == before


def test_the_new_config_keeps_its_comments_and_takes_values_as_text(tmp_path):
    url = 'mqtt://me:p"a\\s${HOME}$x@127.0.0.1'
    text = config_text({"device.id": "no", "mqtt.url": url, "updates.trusted_keys": ["/k"]})
    (tmp_path / "config.yaml").write_text(text)
    settings = load_config(tmp_path / "config.yaml").settings
    assert (settings.device.id, settings.mqtt.url) == ("no", url)
    assert text.count("\n") == (REPOSITORY / "config.yaml").read_text().count("\n")


def test_an_installation_in_a_home_folder_is_let_into_the_sandbox():
    venv = Path("/home/pi/my 100% venv")
    text = unit_text(venv / "bin/python", [venv, Path("/usr"), venv / "lib/agent"])
    assert 'ExecStart="/home/pi/my 100%% venv/bin/python" -P -m agent run' in text
    assert re.findall("BindReadOnlyPaths=.*", text) == [
        'BindReadOnlyPaths="/home/pi/my 100%% venv"'
    ]
    with pytest.raises(InputError, match="systemd can run"):
        unit_text(Path("/opt/a\nUser=root/python"), [])


def test_the_unit_is_sandboxed_without_hiding_devices():
    command = [need_program("systemd-analyze"), "security", "--offline=true", "--threshold=25"]
    done = subprocess.run([*command, UNIT], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    keys = set(re.findall(r"(?m)^(\w+)=", UNIT.read_text()))
    assert keys.isdisjoint({"PrivateDevices", "DevicePolicy", "DeviceAllow", "ProtectClock"})
    # The TPU lock is a name in the machine's network namespace.
    assert "PrivateNetwork" not in keys
