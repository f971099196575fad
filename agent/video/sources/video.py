"""Video files, through OpenCV's FFmpeg."""

import logging
import os
from pathlib import Path

import cv2

from agent.support.errors import InputError, one_line
from agent.video.frames import Picture, Size
from agent.video.sources.base import MAX_FRAME_PIXELS, Source
from agent.video.sources.opencv import STALL_SECONDS, prepare_opencv
from agent.video.sources.pictures import check_pixels

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".wmv"}
    | {".flv", ".3gp", ".ogv", ".gif", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg"}
)
OPEN_SECONDS = 15.0
ASSUMED_FPS = 25.0
#: Up to this size one thread decodes a file in real time, for the least CPU and memory.
ONE_THREAD_PIXELS = 1920 * 1088
MOST_THREADS = 4
#: A stated length is rough, and may be the sound's: only a greater shortfall is reported.
LENGTH_SLACK_SECONDS = 2.0
# FFmpeg would play a text file as a video of a terminal.
_TEXT_CODEC = int.from_bytes(b"ansi", "little")


def open_ffmpeg(location: str, threads: int) -> cv2.VideoCapture | None:
    prepare_opencv()
    options = {
        cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: int(OPEN_SECONDS * 1000),
        cv2.CAP_PROP_READ_TIMEOUT_MSEC: int(STALL_SECONDS * 1000),
        cv2.CAP_PROP_N_THREADS: threads,
    }
    try:
        video = cv2.VideoCapture(
            location, cv2.CAP_FFMPEG, [number for pair in options.items() for number in pair]
        )
    except cv2.error:
        return None
    if not video.isOpened() or video.get(cv2.CAP_PROP_FOURCC) == _TEXT_CODEC:
        return None
    video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return video


def frame_size(video: cv2.VideoCapture) -> Size:
    return int(video.get(cv2.CAP_PROP_FRAME_WIDTH)), int(video.get(cv2.CAP_PROP_FRAME_HEIGHT))


def frame_interval(video: cv2.VideoCapture) -> float:
    rate = video.get(cv2.CAP_PROP_FPS)
    return 1 / (rate if 0.001 <= rate <= 1000 else ASSUMED_FPS)


def many_threads() -> int:
    return min(os.cpu_count() or 1, MOST_THREADS)


class VideoFile(Source):
    hides_noise = True

    def __init__(
        self, path: Path, start_frame: int = 0, *, loops: bool = False, full_speed: bool = False
    ) -> None:
        self._path = path
        # One more than the cores, since a decoding thread often waits for an earlier frame.
        self._video = self._open(many_threads() + 1 if full_speed else 1)
        width, height = frame_size(self._video)
        check_pixels(path, width, height, MAX_FRAME_PIXELS)
        if width * height > ONE_THREAD_PIXELS and not full_speed:
            self._video = self._open(many_threads())
        self.interval = frame_interval(self._video)
        #: As the container states it; 0 when it does not.
        self.length = max(int(self._video.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        self._next = start_frame % self.length if loops and self.length else start_frame
        self._stamp: float | None = None
        self.position = (self._next - 1) * self.interval
        if self._next and self.length:
            self._video.set(cv2.CAP_PROP_POS_FRAMES, self._next)
        elif self._next:
            all(self._video.grab() for _ in range(self._next))

    def _open(self, threads: int) -> cv2.VideoCapture:
        try:
            # Through the descriptor, no name can read as a protocol or a numbered sequence,
            # and OpenCV never sees one that is not UTF-8. The plain name keeps the suffix's hint.
            with self._path.open("rb") as file:
                name = str(self._path.absolute())
                plain = name.isprintable() and "%" not in name
                video = open_ffmpeg(name if plain else f"/dev/fd/{file.fileno()}", threads)
        except OSError as error:
            raise InputError(one_line(error)) from None
        if video is None:
            raise InputError(f"{self._path}: expected a picture or a video, found neither")
        return video

    def grab(self) -> bool:
        if not self._video.grab():
            if self._next == 0:
                raise InputError(f"{self._path}: expected a video, found no frame that decodes")
            self._warn_if_cut_short()
            return False
        stamp = self._video.get(cv2.CAP_PROP_POS_MSEC) / 1000
        # Raw streams have no time stamps, and joined recordings have ones that jump.
        step = 0.0 if self._stamp is None else stamp - self._stamp
        self.position += step if 0 < step <= max(60, self.interval) else self.interval
        self._stamp = stamp
        self._next += 1
        return True

    def _warn_if_cut_short(self) -> None:
        played, stated = self.position + self.interval, self.length * self.interval
        if stated - played > LENGTH_SLACK_SECONDS:
            log.warning(
                "%s: expected %.1f s of video, found %.1f s; the file may be damaged or cut short",
                self._path,
                stated,
                played,
            )

    def retrieve(self, least_size: Size | None) -> Picture | None:
        decoded, image = self._video.retrieve()
        return Picture.of(image) if decoded else None

    def close(self) -> None:
        self._video.release()
