"""The README and the first push, by someone who has an export, a photo and a video."""

import re
import shutil

import cv2
import pytest

from tests.newcomer.debian import PASSWORD
from tests.newcomer.pages import Section

pytestmark = [pytest.mark.newcomer, pytest.mark.timeout(3600)]

SERVICE_CONFIG = "/etc/edgesight/config.yaml"
INTRODUCTION = Section("README.md")


@pytest.fixture(scope="module")
def own_files(laptop, zoo):
    shutil.make_archive(laptop.path("export"), "zip", zoo / "models/custom-vision-recent")
    shutil.copy(zoo / "pictures/apple.jpg", laptop.path("photo.jpg"))
    shutil.copy(zoo / "videos/cars.mp4", laptop.path("video.mp4"))


def without_numbers(text):
    return [re.sub(r"[0-9a-f]{6}-[0-9a-f]{6}|\d[\d,.]*", "0", line) for line in text.splitlines()]


def assert_shows(output, sample):
    """The sample's lines are all there, in order."""
    lines = iter(without_numbers(output))
    assert all(line in lines for line in without_numbers(sample)), output


def test_the_demo_prints_what_is_promised(demo):
    assert_shows(demo, re.search(r"```\n\n```\n(.*?)```", INTRODUCTION.text, re.S)[1])
    assert "WARNING" not in demo


def test_a_model_of_ones_own(laptop, demo, own_files):
    output = laptop.run(INTRODUCTION.blocks("sh")[1])
    assert re.search(r"apple +0\.9", output)
    assert cv2.imread(laptop.path("out/photo.jpg")) is not None
    assert "Read as: Custom Vision classifier" in output
    assert "camera/front/result   #9 " in output and "WARNING" not in output


def test_the_demo_on_a_webcam_ends_at_ctrl_c(laptop, cameras, own_files, zoo):
    cameras.show(cv2.imread(zoo / "pictures/apple.jpg"))
    command, _, other_source = INTRODUCTION.command("edgesight demo").partition("# or ")
    job = laptop.start(f"{command} {other_source.partition(' for ')[0]}")
    job.wait_for(r"result +#\d+ apple")
    assert job.interrupt() == 0


def test_running_without_installing(laptop, mosquitto, cameras, zoo):
    cameras.show(cv2.imread(zoo / "pictures/cats_and_dogs.jpg"))
    daemon = laptop.start(Section("README.md", "On a device").command("edgesight run"))
    result = mosquitto.wait("edgesight/laptop/camera/front/result")
    assert "cat" in [finding["label"] for finding in result["results"]]
    assert daemon.interrupt() == 0 and "WARNING" not in daemon.output


def start_service(laptop):
    """The unit's command, as the unit's user. tests/system has a systemd to do this."""
    unit = laptop.path("/etc/systemd/system/edgesight.service").read_text()
    command = re.search(r"^ExecStart=(.*)", unit, re.M)[1]
    folders = "STATE_DIRECTORY=/var/lib/edgesight CACHE_DIRECTORY=/var/cache/edgesight"
    return laptop.start(
        "install -d -o edgesight -g edgesight /var/lib/edgesight /var/cache/edgesight\n"
        f"exec setpriv --reuid=edgesight --regid=edgesight --init-groups env {folders} {command}",
        root=True,
    )


def test_a_device_from_its_installation_to_a_push(laptop, mosquitto, cameras, own_files, zoo):
    section = Section("README.md", "On a device")
    keygen, install, operate = section.blocks("sh")
    cameras.show(cv2.imread(zoo / "pictures/apple.jpg"))
    laptop.run(keygen, typed=PASSWORD)
    laptop.run("cp keys/edgesight.pub .")
    laptop.run(install, online=True)
    start_service(laptop)
    mosquitto.wait("edgesight/porch/camera/front/result")
    report = laptop.run(section.command("sudo edgesight doctor"))
    assert SERVICE_CONFIG in report and "broker.local" in report

    export, watch, push = operate.splitlines()
    watching = laptop.start(f"{export}\n{watch}")
    watching.wait_for("camera/front/result")
    laptop.run(f"{export}\n{push}", typed=PASSWORD)
    watching.wait_for(r"camera/front/result +#\d+ apple [\d.]+, orange")
    watching.interrupt()


def test_the_first_push(laptop, mosquitto, cameras, own_files, empty_folder, zoo):
    section = Section("docs/push.md", "The first push")
    cameras.show(cv2.imread(zoo / "pictures/apple.jpg"))
    laptop.run("cp ~/edgesight/export.zip .")
    laptop.run(section.blocks("sh")[0], typed=PASSWORD)
    (settings,) = section.blocks("yaml")
    key = re.search(r"/\S+\.pub", settings)[0]
    laptop.run(f"sudo install -D -m 644 keys/edgesight.pub {key}")
    example = laptop.path("../edgesight/config.yaml").read_text()
    laptop.save("config.yaml", example.replace("\ndevice:\n", f"\n{settings}"))
    laptop.start("edgesight run")
    mosquitto.wait("edgesight/porch/camera/front/result")

    lines = section.blocks("console")[0].splitlines()
    typed = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    shown = "\n".join(line for line in lines if not line.startswith("$ "))
    assert_shows(laptop.run(typed, typed=PASSWORD), shown)
    mosquitto.wait("edgesight/porch/camera/front/result", lambda r: r["task"] == "classification")


def test_the_tests_pass_with_nothing_else_installed(bare):
    output = bare.run(INTRODUCTION.command("make test"), online=True)
    assert re.search(r"^Skipped .* for want of .*the zoo.*make zoo", output, re.M)
