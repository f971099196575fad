"""Stand-ins for cameras: MJPEG over HTTP, rpicam-vid, and RTSP from a real mediamtx."""

import base64
import contextlib
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np

from tests.harness.programs import need_program
from tests.harness.waiting import PATIENCE, free_port, listening, wait_until

NUMBER_BITS = 16


@functools.cache
def _texture(size):
    coarse = np.random.default_rng(1).integers(30, 225, (9, 16, 3), np.uint8)
    return cv2.resize(coarse, size)


def numbered_picture(number, size=(320, 240)):
    """A textured picture with `number` written along its top, legible at any scale."""
    image = _texture(size).copy()
    bits = np.array([[255 * (number >> bit & 1) for bit in range(NUMBER_BITS)]], np.uint8)
    strip = cv2.resize(bits, (size[0], size[1] // 4), interpolation=cv2.INTER_NEAREST)
    image[: size[1] // 4] = strip[..., None]
    return image


def read_number(image):
    row = image[image.shape[0] // 8, :, 1]
    cells = (row[int((bit + 0.5) * len(row) / NUMBER_BITS)] for bit in range(NUMBER_BITS))
    return sum(1 << bit for bit, level in enumerate(cells) if level > 127)


def jpeg(image):
    return cv2.imencode(".jpg", image)[1].tobytes()


def write_video(path, images, fps=10):
    images = iter(images)
    first = next(images)
    size = first.shape[1::-1]
    codec = "MJPG" if path.suffix == ".avi" else "mp4v"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), fps, size)
    for image in (first, *images):
        writer.write(image)
    writer.release()
    return path


class MjpegServer:
    """Serves /stream, /still.jpg and /page. A context manager.

    `picture(number)` gives each frame, as an image or as bytes. While stalled, connections stay
    open and silent. `login` is "user:password".
    """

    def __init__(
        self, picture=numbered_picture, *, fps=30, login=None, chunked=False, digest=False
    ):
        self.picture, self.fps, self.login, self.chunked = picture, fps, login, chunked
        self.digest = digest
        #: The monotonic time at which each frame was sent, by its number.
        self.sent = []
        self.connections = 0
        self.flowing = threading.Event()
        self.flowing.set()
        self.closed = False
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _MjpegHandler)
        self._server.camera = self
        self.port = self._server.server_port
        self.base = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.base}/stream"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def stall(self):
        self.flowing.clear()

    def resume(self):
        self.flowing.set()

    def next_jpeg(self):
        picture = self.picture(len(self.sent))
        content = picture if isinstance(picture, bytes) else jpeg(picture)
        self.sent.append(time.monotonic())
        return content

    def close(self):
        self.closed = True
        self.flowing.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _md5(text):
    return hashlib.md5(text.encode()).hexdigest()


class _MjpegHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        camera, path = self.server.camera, self.path.partition("?")[0]
        camera.connections += 1
        self.close_connection = True
        challenge = 'Digest realm="camera", nonce="n"' if camera.digest else 'Basic realm="camera"'
        with contextlib.suppress(OSError):
            if camera.login and self._proof(camera) not in self.headers.get("Authorization", ""):
                self._answer(401, "text/plain", b"", {"WWW-Authenticate": challenge})
            elif path == "/stream":
                self._stream(camera)
            elif path == "/still.jpg":
                self._answer(200, "image/jpeg", camera.next_jpeg())
            elif path == "/page":
                self._answer(200, "text/html", b"<img src=stream>")
            else:
                self._answer(404, "text/plain", b"")

    def _proof(self, camera):
        if not camera.digest:
            return base64.b64encode(camera.login.encode()).decode()
        secret = _md5(camera.login.replace(":", ":camera:", 1))
        return _md5(f"{secret}:n:{_md5(f'GET:{self.path}')}")

    def _answer(self, status, kind, body, headers=()):
        self.send_response(status)
        length = {} if body is None else {"Content-Length": len(body)}
        for header in {"Content-Type": kind, **length, **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body or b"")

    def _stream(self, camera):
        framing = {"Transfer-Encoding": "chunked"} if camera.chunked else {}
        self._answer(200, "multipart/x-mixed-replace; boundary=frame", None, framing)
        while camera.flowing.wait() and not camera.closed:
            content = camera.next_jpeg()
            head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
            for part in (head % len(content), content + b"\r\n"):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part) if camera.chunked else part)
            time.sleep(1 / camera.fps)


_RPICAM = """\
import argparse, os, pathlib, signal, sys, time
folder = pathlib.Path(__file__).parent
if sys.argv[1:] == ["--list-cameras"]:
    print((folder / "listing").read_text())
    sys.exit()
parser = argparse.ArgumentParser()
for name in "camera timeout verbose codec quality width height framerate output mode".split():
    parser.add_argument("--" + name)
for name in "nopreview", "flush":
    parser.add_argument("--" + name, action="store_true")
options = parser.parse_args()
assert (options.codec, options.timeout, options.output) == ("mjpeg", "0", "-")
signal.signal(signal.SIGPIPE, signal.SIG_IGN)
with (folder / "runs").open("a") as runs:
    print(os.getpid(), *sys.argv[1:], file=runs)
if options.camera != "0":
    sys.exit("ERROR: *** selected camera is not available ***")
pictures = [path.read_bytes() for path in sorted(folder.glob("*.jpg"))]
time.sleep(7 / float(options.framerate))  # libcamera discards its first frames
for number in range(100_000):
    if not (folder / "stalled").exists():
        sys.stdout.buffer.write(pictures[number % len(pictures)])
        sys.stdout.buffer.flush()
    time.sleep(1 / float(options.framerate))
"""


class FakeRpicam:
    """A program that takes rpicam-vid's options and writes its stream. Put `path` in PATH."""

    def __init__(self, folder, size=(640, 480), name="rpicam-vid"):
        self.folder = folder
        self.path = f"{folder}:{os.environ['PATH']}"
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(7):
            (folder / f"{number}.jpg").write_bytes(jpeg(numbered_picture(number, size)))
        (folder / name).write_text(f"#!{sys.executable} -S\n{_RPICAM}")
        (folder / name).chmod(0o755)
        (folder / "runs").touch()

    @property
    def runs(self):
        """The process id and the arguments of each start."""
        lines = (self.folder / "runs").read_text().splitlines()
        return [(int(line.split()[0]), line.partition(" ")[2]) for line in lines]

    def stall(self):
        (self.folder / "stalled").touch()

    def resume(self):
        (self.folder / "stalled").unlink()


class RtspServer:
    """mediamtx on loopback, fed a looping video. A context manager.

    It serves RTSP over TCP alone, unless `settings` of mediamtx say more.
    """

    def __init__(self, folder, video, login=("viewer", "s3cret@word"), **settings):
        self._mediamtx = os.environ.get("EDGESIGHT_MEDIAMTX") or need_program("mediamtx")
        self._ffmpeg = need_program("ffmpeg")
        self._folder, self._video = folder, video
        self.port = free_port()
        self.url = f"rtsp://{':'.join(login)}@127.0.0.1:{self.port}/front"
        self.server = self._feeder = None
        self._feed_over = settings.get("rtspTransports", ["tcp"])[0]
        off = ("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback")
        if b"moq:" in Path(self._mediamtx).read_bytes():
            off += ("moq",)
        config = {
            **dict.fromkeys(off, False),
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            # A test that freezes the server must not cost it its feeder.
            "readTimeout": "5m",
            "writeTimeout": "5m",
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": login[0], "pass": login[1], "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": {}},
            **settings,
        }
        (folder / "mediamtx.yml").write_text(json.dumps(config, default=str))

    def start(self):
        log_path = self._folder / "mediamtx.log"
        feed = f"-f rtsp -rtsp_transport {self._feed_over} rtsp://127.0.0.1:{self.port}/front"
        with log_path.open("w") as log:
            output = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.server = subprocess.Popen([self._mediamtx], cwd=self._folder, **output)
            wait_until(lambda: listening(self.port), log_path.read_text)
            play = ["-v", "error", "-re", "-stream_loop", "-1", "-i", self._video, "-c", "copy"]
            self._feeder = subprocess.Popen([self._ffmpeg, *play, *feed.split()], **output)
        wait_until(lambda: "is publishing" in log_path.read_text(), log_path.read_text)
        return self

    def stop(self):
        for process in filter(None, (self._feeder, self.server)):
            process.kill()
            process.wait(PATIENCE)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()


def write_h264(path, images, fps=15, options=""):
    """With a key frame each second and no reordering, as cameras encode, but for `options`."""
    images = list(images)
    height, width = images[0].shape[:2]
    arguments = (
        f"-v error -f rawvideo -pix_fmt bgr24 -s {width}x{height} -r {fps} -i - "
        f"-c:v libx264 -preset ultrafast -pix_fmt yuv420p -g {fps} -threads 1 {options}"
    )
    subprocess.run(
        [need_program("ffmpeg"), *arguments.split(), path],
        input=b"".join(image.tobytes() for image in images),
        check=True,
    )
    return path


class Played:
    """What a daemon published while it read its files to their end, every frame of them."""

    def __init__(self, make_daemon, broker, models, cameras, **sections):
        self.subscriber = broker.subscriber()
        cameras = {name: {"realtime": False, **camera} for name, camera in cameras.items()}
        models = {name: {"path": path} for name, path in models.items()}
        self.daemon = make_daemon(broker, models=models, cameras=cameras, **sections)
        process = self.daemon.start().process
        # A daemon that cannot load its model or open its file would try for ever.
        hopeless = re.compile(r"WARNING (model|camera) \S+: .*expected")
        wait_until(
            lambda: process.poll() is not None or hopeless.search(self.daemon.log), "the end", 280
        )
        assert process.poll() == 0
        self.subscriber.wait_last(self.daemon.topic("status"), b"offline")

    def heard(self, camera, kind):
        return self.subscriber.on(self.daemon.topic(f"camera/{camera}/{kind}"))

    def json(self, camera, kind):
        return [heard.json for heard in self.heard(camera, kind)]

    def events(self, camera, *fields):
        return [tuple(event.get(name) for name in fields) for event in self.json(camera, "event")]


def decoded(content):
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
