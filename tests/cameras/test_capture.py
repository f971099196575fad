"""The capture thread and its sources, without a model."""

import contextlib
import itertools
import threading

import cv2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.config.camera import CameraSettings
from agent.support.errors import Failure
from agent.video.capture import Capture
from agent.video.picture_health import PictureHealth
from agent.video.probe import probe_camera
from agent.video.sources.address import parse_address
from agent.video.sources.media import iter_media
from agent.video.sources.mjpeg import JpegSplitter
from tests.harness.cameras import (
    MjpegServer,
    Played,
    jpeg,
    numbered_picture,
    read_number,
    write_video,
)
from tests.harness.waiting import PATIENCE, free_port, wait_until


class Sink:
    least_size = None

    def __init__(self):
        self.frames, self.is_over = [], False
        self.free = threading.Event()
        self.free.set()

    def wants(self, clock):
        return True

    def put(self, frame):
        self.frames.append(frame)
        self.free.wait(PATIENCE)
        return True

    def ended(self):
        self.is_over = True

    def first(self, count):
        wait_until(lambda: len(self.frames) >= count, f"{count} frames")
        return [(f.index, read_number(f.image), round(f.clock, 3)) for f in self.frames[:count]]


@contextlib.contextmanager
def capturing(source, start_frame=0, **settings):
    sink = Sink()
    capture = Capture("front", CameraSettings(source=str(source), **settings), sink, start_frame)
    capture.start()
    try:
        yield sink
    finally:
        capture.stop()
        sink.free.set()
        assert capture.join(PATIENCE)


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "a.mp4", map(numbered_picture, range(3)))


@pytest.mark.parametrize("realtime", [True, False])
def test_a_looping_video_keeps_counting_frames_and_seconds(video, realtime):
    with capturing(video, loop=True, realtime=realtime) as sink:
        assert sink.first(7) == [(index, index % 3, index / 10) for index in range(7)]


def test_a_video_resumes_where_an_earlier_worker_stopped_and_then_ends(video):
    with capturing(video, 1, realtime=False) as sink:
        wait_until(lambda: sink.is_over)
        assert sink.first(len(sink.frames)) == [(1, 1, 0.1), (2, 2, 0.2)]


def test_a_folder_passes_over_a_damaged_picture(tmp_path):
    for number in (1, 2, 10):
        (tmp_path / f"{number}.jpg").write_bytes(jpeg(numbered_picture(number)))
    (tmp_path / "3.jpg").touch()
    with capturing(tmp_path, realtime=False) as sink:
        assert [number for _, number, _ in sink.first(3)] == [1, 2, 10]
    assert all(frame.unique for frame in sink.frames)


def test_a_slow_model_loses_no_picture_of_a_folder(make_daemon, broker, zoo, tmp_path):
    (album := tmp_path / "album").mkdir()
    for number in range(8):
        (album / f"{number}.jpg").write_bytes(jpeg(numbered_picture(number)))
    models = {"default": zoo / "models/deeplab-metadata/model.tflite"}
    camera = {"source": album, "realtime": True, "max_fps": 0}
    played = Played(make_daemon, broker, models, {"album": camera})
    assert [result["frame"] for result in played.json("album", "result")] == [*range(8)]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_reader_that_was_held_up_gets_the_newest_frame(chunked):
    with MjpegServer(chunked=chunked) as server, capturing(server.url) as sink:
        sink.first(1)
        sink.free.clear()
        held = len(server.sent)
        wait_until(lambda: len(server.sent) > held + 8)
        taken, newest = len(sink.frames), len(server.sent) - 1
        sink.free.set()
        assert sink.first(taken + 1)[-1][1] >= newest - 1


@pytest.mark.parametrize("digest", [False, True])
@pytest.mark.parametrize("path", ["stream", "still.jpg?size=2"])
def test_a_camera_that_asks_for_a_login_gets_it(digest, path):
    with (
        MjpegServer(login="admin:p@ss word", digest=digest) as server,
        capturing(f"http://admin:p@ss word@127.0.0.1:{server.port}/{path}", fps=30) as sink,
    ):
        assert [index for index, _, _ in sink.first(8)] == [*range(8)]


@pytest.mark.slow
def test_a_stream_of_nothing_but_damaged_frames_is_opened_afresh():
    with MjpegServer(lambda _: b"\xff\xd8\xff\xd9") as server, capturing(server.url) as sink:
        wait_until(lambda: server.connections > 1, "a second connection")
        assert not sink.frames


def test_damaged_frames_in_a_stream_are_passed_over():
    def picture(number):
        whole = jpeg(numbered_picture(number))
        return whole[:900] if number % 2 else whole

    with MjpegServer(picture) as server, capturing(server.url) as sink:
        assert all(number % 2 == 0 for _, number, _ in sink.first(4))
        assert server.connections == 1


@given(st.lists(st.integers(1, 700), min_size=1, max_size=8))
def test_jpegs_are_split_wherever_the_chunks_end_even_with_a_thumbnail_inside(lengths):
    plain = jpeg(numbered_picture(1, (32, 24)))
    nested = plain[:2] + b"\xff\xe1" + (len(plain) + 2).to_bytes(2) + plain + plain[2:]
    stream, splitter, found = b"--a\r\n".join([b"", plain, nested, plain]), JpegSplitter(), []
    for length in itertools.cycle(lengths):
        found += splitter.feed(stream[:length])
        if not (stream := stream[length:]):
            break
    assert found == [plain, nested, plain]


@pytest.mark.parametrize("password", ["plain", "a@b", "a/b", "a#b?c", "a b", "a:b", "pä$$"])
def test_a_password_works_as_pasted_and_stays_out_of_the_name(password):
    address = parse_address(f" RTSP://admin:{password}@camera.local:8554/main?token=x ")
    assert address.login == ("admin", password)
    assert address.name == "rtsp://camera.local:8554"
    assert parse_address(address.url(with_login=True)) == address


def test_a_probe_gives_a_frame_or_says_what_to_check(video):
    assert probe_camera(CameraSettings(source=str(video))).size == (320, 240)
    with pytest.raises(Failure, match="refused; check the port"):
        probe_camera(CameraSettings(source=f"rtsp://127.0.0.1:{free_port()}/front"))


def test_a_video_that_is_cut_short_says_so(tmp_path, caplog):
    video = write_video(tmp_path / "a.avi", map(numbered_picture, range(60)))
    assert len(list(iter_media([video]))) == 60
    assert not caplog.text
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 3])
    assert 0 < len(list(iter_media([video]))) < 30
    assert "a.avi: expected 6.0 s of video" in caplog.text


def problem_with(image):
    health = PictureHealth()
    for second in range(7):
        health.check(image, second, frozen_after=None)
    return health.problem


def test_a_caption_does_not_hide_a_black_picture():
    image = numbered_picture(0, (640, 360)) * 0
    cv2.putText(image, "2027-01-15 08:00:01", (10, 30), cv2.FONT_HERSHEY_SIMPLEX, 1, (255,) * 3, 2)
    assert "black" in problem_with(image)


@pytest.mark.parametrize("name", ["people", "cars", "bottles"])
def test_real_scenes_are_healthy_even_bare_asphalt(zoo, name):
    _, _, _, image = next(iter_media([zoo / f"videos/{name}.mp4"]))
    assert problem_with(image) is None
    assert problem_with(image // 2) is None
