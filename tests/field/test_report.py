"""edgesight doctor --report"""

import json

from agent.doctor.report import attached_cameras, describe_board
from tests.field.sysfs import write_tree
from tests.harness.programs import edgesight
from tests.harness.waiting import free_port


def test_it_has_the_checks_and_each_variants_time_and_no_secret(zoo, broker, make_daemon, tmp_path):
    (tmp_path / "page.tflite").write_text("<html>")
    daemon = make_daemon(
        broker,
        mqtt={"username": "porch", "password": "SECRET-1"},
        web={"token": "SECRET-number-2"},
        models={
            "default": {"path": zoo / "models/ssd-metadata/model.tflite"},
            "other": {"path": tmp_path / "page.tflite"},
        },
        cameras={"front": {"source": f"http://me:SECRET-3@127.0.0.1:{free_port()}/?k=SECRET-4"}},
    )
    done = edgesight("doctor", "--report", "--json", "-c", daemon.config_path, cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    text = (tmp_path / "edgesight-report.json").read_text()
    assert "SECRET" not in text
    report = json.loads(text)
    assert report["checks"] == [json.loads(line) for line in done.stdout.splitlines()]
    assert report["cameras"]["set_up"]["front"]["source"] == "http"
    timed = report["models"]["default"]
    assert timed["variant_ms"]["shipped"] > 0 and timed["variant_ms"]["int8"] > 0
    assert timed["stages"]["invoke"]["p50_ms"] > 0
    assert "page.tflite" in report["models"]["other"]["error"]


def test_a_report_that_cannot_be_written_is_refused_before_the_checks(tmp_path):
    (tmp_path / "edgesight-report.json").mkdir()
    done = edgesight("doctor", "--report", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "cannot write edgesight-report.json" in done.stderr


def test_a_pi_is_described_without_its_serial_number(tmp_path):
    files = {
        "proc/device-tree/model": "Raspberry Pi 5 Model B Rev 1.0\0",
        "proc/cpuinfo": "CPU part\t: 0xd0b\n" * 4 + "Serial\t\t: 10000000abcdef01\n",
        "etc/os-release": 'NAME=Debian\nPRETTY_NAME="Debian GNU/Linux 12 (bookworm)"\n',
        "sys/class/video4linux/v4l-subdev2/name": "imx708",
    }
    write_tree(tmp_path, files)
    board = describe_board(tmp_path)
    assert (board["model"], board["processor"]) == ("Raspberry Pi 5 Model B Rev 1.0", ["0xd0b"])
    assert board["system"] == "Debian GNU/Linux 12 (bookworm)"
    assert "abcdef01" not in str(board)
    assert attached_cameras(tmp_path) == {"v4l-subdev2": "imx708"}
