"""How far a captured frame is behind a live RTSP or HTTP stream, after ten minutes."""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import av

from agent.config.camera import CameraSettings
from agent.video.capture import Capture
from benchmarks.rig import Figure
from tests.harness.cameras import RtspServer, numbered_picture, read_number, write_h264
from tests.harness.streams import LiveServer, send_live

FPS = 10
FRAMES = 60 * FPS
#: The camera's clock runs fast, which adds 1.2 s in ten minutes to a reader that paces itself.
SPEED = 1.002
#: The HTTP server starts with five seconds from its cache.
BURST = 5 * FPS


class Delays:
    """A sink that reads each frame's number, and looks up when that was sent."""

    least_size = None

    def __init__(self, sent):
        self._sent, self.seconds = sent, []

    def wants(self, clock):
        return True

    def put(self, frame):
        shown, sent = read_number(frame.image), self._sent()
        newest = len(sent) - 1
        self.seconds.append(time.monotonic() - sent[newest - (newest - shown) % FRAMES])
        return True


def publish(video, url, sent, stop):
    with av.open(url, "w", "rtsp", options={"rtsp_transport": "tcp"}) as output:
        send_live(video, output, sent, stop, speed=SPEED)


def measure(folder, minutes):
    video = write_h264(folder / "numbers.mp4", map(numbered_picture, range(FRAMES)), FPS)
    sent, stop = [], threading.Event()
    with RtspServer(folder, video) as rtsp, LiveServer(video, burst=BURST, speed=SPEED) as http:
        feed = (video, f"rtsp://127.0.0.1:{rtsp.port}/live", sent, stop)
        (publisher := threading.Thread(target=publish, args=feed)).start()
        sinks = {"RTSP": Delays(lambda: sent), "FLV over HTTP": Delays(lambda: http.sent)}
        urls = (rtsp.url.replace("front", "live"), http.url)
        captures = [
            Capture(name, CameraSettings(source=url), sink)
            for (name, sink), url in zip(sinks.items(), urls, strict=True)
        ]
        for capture in captures:
            capture.start()
        time.sleep(minutes * 60)
        for capture in captures:
            capture.stop()
        stop.set()
        publisher.join()
    for name, sink in sinks.items():
        last = sorted(sink.seconds[-10 * FPS :])
        detail = f"median {last[len(last) // 2]:.3f} s; {len(sink.seconds)} frames in all"
        title = f"Delay behind {name}, worst in the last 10 s of {minutes:g} minutes"
        yield Figure(title, last[-1], " s", 0.5, False, detail)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    with tempfile.TemporaryDirectory() as scratch:
        print(*measure(Path(scratch), parser.parse_args().minutes), sep="\n")
