"""From packets to pixels: shapes, colours, the packet buffer and the hardware decoder."""

import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from agent.config.camera import CameraSettings
from agent.video import packets
from agent.video.frames import Frame, arrange
from agent.video.packets import PacketBuffer
from agent.video.picture_health import FROZEN, PictureHealth
from agent.video.sources import decoder
from agent.video.sources.media import iter_media
from agent.video.sources.video import VideoFile
from tests.cameras.test_capture import capturing
from tests.harness.cameras import numbered_picture, read_number, write_h264
from tests.harness.programs import need_program
from tests.harness.streams import H265
from tests.harness.waiting import wait_until


def pictures(path):
    return [image for *_, image in iter_media([path])]


def first_frame(path):
    with closing(VideoFile(path)) as video:
        while video.grab() and not video.has_picture:
            pass
        pixels = video.retrieve(None)
        return Frame(pixels, pixels.size, 0, 0, 0, 0, packet=video.packet)


def remux(source, target, *options):
    command = [need_program("ffmpeg"), "-v", "error", "-i", source, "-c", "copy", *options, target]
    subprocess.run(command, check=True)
    return target


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-vf scale=out_color_matrix=bt709 -colorspace bt709",
        "-vf scale=out_color_matrix=bt709:out_range=pc -colorspace bt709 -color_range pc",
        "-vf scale=out_color_matrix=bt2020 -colorspace bt2020nc -pix_fmt yuv420p10le",
        "-pix_fmt yuvj422p",
        "-c:v png -pix_fmt rgb24",
    ],
)
def test_colours_follow_the_range_and_matrix_of_the_stream(tmp_path, options):
    colours = np.array([[(200, 40, 30), (30, 200, 40), (40, 30, 200), (10, 10, 10)]], np.uint8)
    image = colours.repeat(32, 0).repeat(32, 1)
    frame = first_frame(write_h264(tmp_path / "a.mkv", [image], options=f"-qp 1 {options}"))
    assert frame.full()[16, 16::32] == pytest.approx(colours[0].astype(int), abs=4)
    assert cv2.resize(frame.for_resizing((4, 1)), (4, 1)) == pytest.approx(
        colours.astype(int), abs=4
    )
    assert frame.grey((4, 1))[0, 3] == pytest.approx(10, abs=2)


@pytest.mark.parametrize("rotate", [0, 90, 180, 270])
def test_a_region_of_the_planes_is_that_region_of_the_full_picture(tmp_path, rotate):
    frame = first_frame(write_h264(tmp_path / "a.mp4", [numbered_picture(5)]))
    settings = CameraSettings(source="0", rotate=rotate, flip="vertical", crop=(0.1, 0.5, 0.9, 1))
    expected = arrange(Frame(frame.full(), frame.size, 0, 0, 0, 0), settings).full()
    region = arrange(frame, settings).region((20, 10, 120, 90))
    assert np.abs(region.astype(int) - expected[10:90, 20:120]).mean() < 1
    assert arrange(frame, settings).region((20, 10, 120, 90), (25, 10)).shape == (20, 25, 3)


@pytest.mark.parametrize(
    ("name", "aspect", "size"), [("a.mp4", "2", (640, 240)), ("a.ts", "1/2", (320, 480))]
)
def test_pixels_that_are_not_square_are_shown_as_a_player_does(tmp_path, name, aspect, size):
    video = write_h264(tmp_path / name, [numbered_picture(9)] * 3, options=f"-vf setsar={aspect}")
    image = pictures(video)[0]
    assert (image.shape[1::-1], read_number(image)) == (size, 9)


def test_the_shape_and_turn_that_only_the_container_states_count_too(tmp_path):
    video = write_h264(tmp_path / "a.mp4", [numbered_picture(9)])
    assert first_frame(remux(video, tmp_path / "b.mkv", "-aspect", "8:3")).size == (640, 240)
    with av.open(str(video)) as source, av.open(str(tmp_path / "c.mp4"), "w") as turned:
        copy = turned.add_stream_from_template(source.streams.video[0])
        copy.set_display_rotation(90)
        packet = next(source.demux())
        packet.stream = copy
        turned.mux(packet)
    assert read_number(np.rot90(pictures(tmp_path / "c.mp4")[0], -1)) == 9


@pytest.mark.parametrize("options", ["", H265])
def test_a_stream_that_changes_size_gives_the_new_size(tmp_path, options):
    sizes = [(640, 360), (240, 320)]
    parts = [
        write_h264(tmp_path / f"{n}.ts", [numbered_picture(n, size)] * 3, options=options)
        for n, size in enumerate(sizes)
    ]
    (tmp_path / "both.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    with capturing(tmp_path / "both.ts", realtime=False) as sink:
        assert [round(clock * 15) for *_, clock in sink.first(6)] == [*range(6)]
    assert [frame.size for frame in sink.frames] == [sizes[0]] * 3 + [sizes[1]] * 3


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.h264", "50%d: é.mkv"])
def test_reordered_video_resumes_at_the_very_frame(tmp_path, name):
    video = write_h264(tmp_path / name, map(numbered_picture, range(30)), 25, "-bf 2 -g 8")
    with capturing(video, 19, realtime=False) as sink:
        wait_until(lambda: sink.is_over)
    assert sink.first(len(sink.frames)) == [(n, n, n / 25) for n in range(19, 30)]


@pytest.mark.parametrize("noise", [0, 3])
def test_a_frozen_picture_that_the_encoder_keeps_refining_is_told_from_a_still_scene(
    tmp_path, noise
):
    options = f"-preset veryfast -bf 0 -g 4 -qp 30 -vf noise=alls={noise}:allf=t"
    video = write_h264(tmp_path / "a.mp4", [numbered_picture(0, (160, 120))] * 40, 1, options)
    health = PictureHealth()
    with closing(VideoFile(video)) as source:
        while source.grab():
            health.check(source.retrieve(None), source.position, 30, key=source.is_key)
    assert health.problem == (None if noise else FROZEN)


def test_a_board_decoder_that_fails_gives_way_to_the_cpu_aloud(tmp_path, monkeypatch, caplog):
    (tmp_path / "video10").mkdir()
    (tmp_path / "video10/name").write_text("bcm2835-codec-decode\n")
    monkeypatch.setattr(decoder, "V4L2_DEVICES", tmp_path)
    assert (decoder.hardware_decoder("h264"), decoder.hardware_decoder("vp9")) == (
        "h264_v4l2m2m",
        None,
    )
    video = write_h264(tmp_path / "a.mp4", map(numbered_picture, range(3)))
    with capturing(video, decoder="software") as sink:
        sink.first(3)
    assert not caplog.text
    # One that no machine has, so that the test also holds on a board.
    monkeypatch.setattr(decoder, "hardware_decoder", lambda codec: "absent_v4l2m2m")
    with capturing(video) as sink:
        assert [shown for _, shown, _ in sink.first(3)] == [0, 1, 2]
    assert caplog.text.count("decoding on the CPU instead") == 1


def test_a_board_decoder_is_fed_as_a_decoder_of_its_own(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(decoder, "hardware_decoder", lambda codec: codec)
    video = write_h264(tmp_path / "a.mp4", map(numbered_picture, range(5)), 50, "-bf 2")
    with capturing(video) as sink:
        assert [shown for _, shown, _ in sink.first(5)] == [*range(5)]
    assert not caplog.text


def test_pyav_is_loaded_only_for_video():
    program = "import sys, agent.worker.main, agent.video.sources.web; print('av' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def fill(buffer, seconds, size=1, key_every=2):
    for second in seconds:
        buffer.add(SimpleNamespace(key=second % key_every == 0, size=size, seconds=second))
    return [packet.seconds for packet in buffer.since(0)]


def test_the_buffer_keeps_what_its_readers_ask_for_from_a_key_frame_on():
    buffer, heard = PacketBuffer(), []
    assert fill(buffer, range(1, 6)) == [4, 5]
    buffer.subscribe(heard.append, 3)
    assert fill(buffer, range(6, 14)) == [*range(8, 14)]
    assert [packet.seconds for packet in buffer.since(11)] == [10, 11, 12, 13]
    buffer.unsubscribe(heard.append)
    assert (fill(buffer, [14]), len(heard)) == ([14], 8)


def test_the_buffer_stays_bounded_whatever_is_asked_or_sent():
    buffer = PacketBuffer()
    buffer.subscribe(lambda packet: None, 1e9)
    assert fill(buffer, range(20), packets.MAX_BUFFER_BYTES // 5) == [16, 17, 18, 19]
    assert fill(PacketBuffer(), range(packets.MAX_BUFFER_PACKETS + 9), key_every=10**9) == []


def test_a_title_that_is_not_utf8_does_not_matter(tmp_path):
    video = write_h264(tmp_path / "plain.mp4", map(numbered_picture, range(3)), 10)
    remux(video, tmp_path / "titled.mkv", "-metadata", "title=café".encode("latin-1"))
    assert [read_number(image) for image in pictures(tmp_path / "titled.mkv")] == [0, 1, 2]
