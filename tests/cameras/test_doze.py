"""Dozing: what is left undecoded, what wakes a camera, and what its events then say."""

import json
import subprocess
from contextlib import closing
from datetime import datetime

import numpy as np
import pytest

from agent.video.frames import Frame
from agent.video.sources.video import VideoFile
from tests.events.test_real_videos import VISITS
from tests.harness.cameras import Played, RtspServer, numbered_picture, read_number, write_h264
from tests.harness.models import blob_detector, blob_frame
from tests.harness.programs import need_program
from tests.harness.streams import H265
from tests.harness.waiting import wait_until


class Watcher:
    def __init__(self, seconds=1, changed_from=10**9):
        self.seconds, self.changed_from = seconds, changed_from

    def doze_seconds(self):
        return self.seconds

    def sees_change(self, pixels):
        return shown(pixels) >= self.changed_from


def shown(pixels):
    return read_number(Frame(pixels, pixels.size, 0, 0, 0, 0).image)


def decoded(video, watcher, key_slack=0):
    """The numbers of the frames that come out, each checked against its picture and its time."""
    numbers = []
    with closing(VideoFile(video)) as source:
        source.allow_dozing(watcher)
        while source.grab():
            if source.has_picture:
                assert shown(source.retrieve(None)) == round(source.position * 10)
                assert 0 <= round(source.position * 10) - source.number <= key_slack * source.is_key
                numbers.append(source.number)
    return numbers


def counting(path, options="", pictures=None):
    """A key frame each second, and no jump in the sizes between them."""
    return write_h264(path, pictures or map(numbered_picture, range(42)), 10, options)


@pytest.mark.parametrize("options", ["", "-bf 2", f"{H265}:keyint=10:open-gop=0:scenecut=0"])
def test_only_key_frames_are_decoded_until_one_differs(tmp_path, options):
    video = counting(tmp_path / "a.mp4", options)
    assert decoded(video, Watcher()) == [0, 10, 20, 30, 40, 41]
    assert decoded(video, Watcher(changed_from=30)) == [0, 10, *range(20, 42)]
    assert decoded(video, Watcher(None)) == [*range(42)]


def test_leading_frames_of_an_open_group_do_not_shift_the_numbers(tmp_path):
    video = counting(tmp_path / "a.mp4", f"{H265}:keyint=10:min-keyint=10:scenecut=0:bframes=3")
    assert decoded(video, Watcher(1.3, changed_from=30), key_slack=3)[3:18] == [*range(21, 36)]


def test_a_jump_in_packet_sizes_wakes_between_key_frames(tmp_path):
    pictures = [numbered_picture(number) for number in range(42)]
    pictures[24][100:] = np.random.default_rng(0).integers(0, 255, (140, 320, 3))
    numbers = decoded(counting(tmp_path / "a.mp4", pictures=pictures), Watcher())
    assert numbers == [0, 10, *range(20, 31), 40, 41]


def test_key_frames_further_apart_than_doze_mean_that_all_is_decoded(tmp_path, caplog):
    assert decoded(counting(tmp_path / "a.mp4"), Watcher(0.5)) == [*range(42)]
    assert caplog.text.count("key frames are 1.0 s apart, more than doze: 0.5") == 1


def visit(path, came, went, frames):
    """At a fixed rate with noise, where packet sizes tell nothing."""
    pictures = (blob_frame(*[(100, 80, 160, 160)] * (came <= n < went)) for n in range(frames))
    options = "-g 20 -b:v 400k -maxrate 400k -bufsize 40k -vf noise=alls=12:allf=t"
    return write_h264(path, pictures, 10, options)


def test_events_are_those_of_a_camera_that_never_dozed(make_daemon, broker, tmp_path):
    video = visit(tmp_path / "a.mp4", 67, 95, 200)
    cameras = {"awake": {"motion": True}, "dozing": {"motion": {"doze": 2}}}
    cameras = {name: {"source": video, **camera} for name, camera in cameras.items()}
    played = Played(make_daemon, broker, {"default": blob_detector(tmp_path / "m.tflite")}, cameras)
    events = played.events("awake", "type", "frame", "duration")
    assert [event[0] for event in events] == ["appeared", "gone"]
    assert played.events("dozing", "type", "frame", "duration") == events


@pytest.mark.slow
def test_a_live_camera_gives_true_times_and_current_frames(make_daemon, broker, tmp_path):
    with RtspServer(tmp_path, visit(tmp_path / "a.mp4", 125, 160, 260)) as server:
        subscriber = broker.subscriber()
        camera = {"source": server.url, "max_fps": 10}
        daemon = make_daemon(
            broker,
            models={"default": {"path": blob_detector(tmp_path / "m.tflite")}},
            cameras={"awake": camera, "dozing": {**camera, "motion": {"doze": 2}}},
        ).start()

        def times(name):
            events = subscriber.json(daemon.topic(f"camera/{name}/event"))
            return [datetime.fromisoformat(event["time"]).timestamp() for event in events]

        wait_until(lambda: len(times("dozing")) == len(times("awake")) == 2, "both visits", 60)
        assert times("dozing") == pytest.approx(times("awake"), abs=0.35)
        state = subscriber.wait_new(daemon.topic("state"))
        assert state["cameras"]["dozing"]["video"]["key_interval"] == 2
        awake = daemon.topic("camera/awake/result")
        for _ in range(3):
            [subscriber.wait_new(awake) for _ in range(13)]
            asked = datetime.now().timestamp()
            command = {"name": "trigger", "camera": "dozing"}
            subscriber.publish(daemon.topic("command"), json.dumps(command))
            reply = subscriber.wait_new(daemon.topic("command/reply"))
            assert datetime.fromisoformat(reply["result"]["time"]).timestamp() >= asked - 0.001


@pytest.mark.slow
def test_six_people_make_six_visits_while_dozing(make_daemon, broker, zoo, tmp_path):
    options = [
        "-an",
        "-vf",
        "noise=alls=5:allf=t",
        "-preset",
        "ultrafast",
        "-g",
        "20",
        "-b:v",
        "1M",
    ]
    command = [need_program("ffmpeg"), "-v", "error", "-i", zoo / "videos/people.mp4", *options]
    subprocess.run([*command, video := tmp_path / "a.mp4"], check=True)
    models = {"default": zoo / "models/ssd-metadata/model.tflite"}
    played = Played(make_daemon, broker, models, {"a": {"source": video, "motion": {"doze": 2}}})
    events = played.json("a", "event")
    came = [event["frame"] / 10 for event in events if event["type"] == "appeared"]
    assert came == pytest.approx([start + 0.5 for start, _ in VISITS], abs=1.5)
