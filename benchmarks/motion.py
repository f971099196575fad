"""CPU time on a still, noisy 720p scene at 30 fps, with and without the motion gate."""

import argparse
import contextlib
import subprocess
import time

import psutil

from benchmarks.rig import Figure, rig
from tests.harness.cameras import MjpegServer

FPS = 30
#: Past the start, and the first look at the scene.
SETTLE_SECONDS = 2


def film_still_scene(rig, *output):
    """The first frame of the clip, an empty room, with fresh sensor noise on every frame."""
    scene = f"trim=end_frame=1,loop=-1:1,setpts=N/{FPS}/TB,noise=alls=5:allf=t"
    arguments = ["-v", "error", "-i", rig.clip, "-vf", scene, "-r", str(FPS)]
    subprocess.run(["ffmpeg", *arguments, *output], check=True)


@contextlib.contextmanager
def sources(rig):
    # As a camera encodes: a key frame every two seconds and no reordering.
    h264 = "-frames:v 120 -c:v libx264 -preset veryfast -g 60 -bf 0 -pix_fmt yuv420p"
    videos = {}
    # A fixed rate spends its bits on the noise, and the gate cannot save their decoding.
    for name, rate in {"constant quality": "-crf 23", "2 Mbit/s": "-b:v 2M"}.items():
        video = videos[f"H.264 at {name}"] = rig.folder / f"still-{len(videos)}.mp4"
        film_still_scene(rig, *h264.split(), *rate.split(), video)
    film_still_scene(rig, "-frames:v", str(FPS), "-q:v", "5", rig.folder / "still-%02d.jpg")
    jpegs = [path.read_bytes() for path in sorted(rig.folder.glob("still-*.jpg"))]
    with MjpegServer(lambda number: jpegs[number % FPS], fps=FPS) as server:
        yield {"MJPEG": server.url, **videos}


def cost(rig, source, gate, seconds):
    """CPU seconds of all the daemon's processes per second, and inferences per second."""
    daemon = rig.daemon(rig.ssd, source=source, loop=True, max_fps=FPS, motion=gate)
    results = daemon.topic("camera/front/result")
    subscriber = rig.broker.subscriber(results)
    supervisor = psutil.Process(daemon.start().process.pid)

    def used():
        processes = [supervisor, *supervisor.children(recursive=True)]
        return sum(sum(process.cpu_times()[:2]) for process in processes), len(subscriber.heard)

    try:
        subscriber.wait(results)
        time.sleep(SETTLE_SECONDS)
        before = used()
        time.sleep(seconds)
        return [(end - start) / seconds for start, end in zip(before, used(), strict=True)]
    finally:
        daemon.stop()
        subscriber.close()


def compare(rig, name, source, seconds):
    (ungated, rate), (gated, gated_rate) = (cost(rig, source, g, seconds) for g in (False, True))
    detail = (
        f"{ungated:.1%} of a core at {rate:.1f} inferences a second; "
        f"gated, {gated:.1%} at {gated_rate:.1f}"
    )
    return Figure(
        f"Still scene, {name}: ungated to gated CPU", ungated / gated, "×", 6, True, detail
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8)
    seconds = parser.parse_args().seconds
    with rig() as made, sources(made) as kinds:
        for name, source in kinds.items():
            print(compare(made, name, source, seconds), flush=True)
