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
SETTLE_SECONDS = 3
DOZE = {"doze": 2}
#: As a camera encodes: a key frame every two seconds and no reordering.
CAMERA_H264 = "-c:v libx264 -preset veryfast -g 60 -sc_threshold 0 -bf 0 -pix_fmt yuv420p"


def film_still_scene(rig, *output):
    """The first frame of the clip, an empty room, with fresh sensor noise on every frame."""
    scene = f"trim=end_frame=1,loop=-1:1,setpts=N/{FPS}/TB,noise=alls=5:allf=t"
    arguments = ["-v", "error", "-i", rig.clip, "-vf", scene, "-r", str(FPS)]
    subprocess.run(["ffmpeg", *arguments, *output], check=True)


def still_video(rig, rate):
    """Long enough that its end, where a dozing file decodes all, does not count."""
    part, whole = (rig.folder / f"{name}{rate.replace(' ', '')}.mp4" for name in ("part", "still"))
    film_still_scene(rig, "-frames:v", "120", *CAMERA_H264.split(), *rate.split(), part)
    repeat = ["-v", "error", "-stream_loop", "15", "-i", part, "-c", "copy", whole]
    subprocess.run(["ffmpeg", *repeat], check=True)
    return whole


@contextlib.contextmanager
def sources(rig):
    videos = {}
    for name, rate in {"constant quality": "-crf 23", "2 Mbit/s": "-b:v 2M"}.items():
        videos[f"H.264 at {name}"] = still_video(rig, rate)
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
    ungated, rate = cost(rig, source, False, seconds)
    # At a fixed rate the gate cannot save the decoding of noise, and dozing can.
    gate, word, target = (DOZE, "dozing", 20) if "Mbit" in name else (True, "gated", 6)
    # Whole periods of the gate's refresh, so that its inferences count in full.
    gated, gated_rate = cost(rig, source, gate, 2 * seconds)
    detail = (
        f"{ungated:.1%} of a core at {rate:.1f} inferences a second; "
        f"{word}, {gated:.1%} at {gated_rate:.1f}"
    )
    title = f"Still scene, {name}: ungated to {word} CPU"
    return Figure(title, ungated / gated, "×", target, True, detail)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--only", default="", help="part of a source's name")
    options = parser.parse_args()
    with rig() as made, sources(made) as kinds:
        for name, source in kinds.items():
            if options.only in name:
                print(compare(made, name, source, options.seconds), flush=True)
