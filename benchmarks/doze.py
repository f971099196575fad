"""What dozing keeps and saves: the visits in a real video, and eight RTSP cameras at once."""

import argparse
import contextlib
import subprocess
import time

import psutil

from benchmarks.footprint import resident_once
from benchmarks.motion import CAMERA_H264, DOZE, SETTLE_SECONDS, still_video
from benchmarks.rig import Figure, rig
from tests.harness.cameras import RtspServer
from tests.harness.waiting import wait_until

CAMERAS = 8
SECONDS = 20
RATE = "-b:v 2M"


def as_a_camera(source, target, picture, *options):
    arguments = ["-v", "error", "-i", source, "-an", "-vf", f"{picture},noise=alls=5:allf=t"]
    encoding = [*CAMERA_H264.split(), *RATE.split(), *options]
    subprocess.run(["ffmpeg", *arguments, *encoding, target], check=True)
    return target


def visits(rig):
    video = as_a_camera(rig.people, rig.folder / "visits.mp4", "scale=1280:720", "-g", "20")
    arrivals, inferences = {}, {}
    for name, motion in {"ungated": False, "dozing": DOZE}.items():
        daemon = rig.daemon(rig.ssd, source=video, realtime=False, motion=motion)
        subscriber = rig.broker.subscriber(daemon.topic("#"))
        assert daemon.start().wait(600) == 0, daemon.log
        subscriber.wait_last(daemon.topic("status"), b"offline")
        events = subscriber.json(daemon.topic("camera/front/event"))
        people = [
            each for each in events if (each["type"], each["label"]) == ("appeared", "person")
        ]
        arrivals[name] = [each["frame"] for each in people]
        inferences[name] = len(subscriber.on(daemon.topic("camera/front/result")))
        subscriber.close()
    ungated, dozing = arrivals.values()
    pairs = zip(ungated, dozing, strict=False)
    same = sum(abs(a - b) <= 5 for a, b in pairs) if len(ungated) == len(dozing) else 0
    detail = f"frames of arrival: {arrivals}; inferences: {inferences}"
    yield Figure("Visits that dozing finds within 0.5 s of ungated", same, "", 6, True, detail)


def eight_cameras(rig):
    still = still_video(rig, RATE)
    busy = as_a_camera(rig.clip, rig.folder / "busy.mp4", "null")
    with contextlib.ExitStack() as stack:
        urls = []
        for video in (busy, still):
            (folder := rig.folder / f"server-{len(urls)}").mkdir()
            urls.append(stack.enter_context(RtspServer(folder, video)).url)
        # Each camera has a connection and a decoder of its own.
        cameras = {f"c{n}": {"source": urls[n > 0], "motion": DOZE} for n in range(CAMERAS)}
        daemon = rig.daemon(rig.ssd, cameras)
        subscriber = rig.broker.subscriber(daemon.topic("camera/+/result"))
        stack.callback(subscriber.close)
        supervisor = psutil.Process(daemon.start().process.pid)
        stack.callback(daemon.stop)
        wait_until(lambda: len({each.topic for each in subscriber.heard}) == CAMERAS, "all", 120)
        time.sleep(2 * SETTLE_SECONDS)
        processes = [supervisor, *supervisor.children(recursive=True)]

        def used():
            return sum(sum(each.cpu_times()[:2]) for each in processes), len(subscriber.heard)

        before, memory = used(), 0
        for _ in range(SECONDS):
            time.sleep(1)
            memory = max(memory, sum(each.memory_full_info().pss for each in processes) / 1e6)
        cores, rate = ((end - start) / SECONDS for start, end in zip(before, used(), strict=True))
        unshared = f"{resident_once(processes):.0f} MB if no other program shares a library"
    title = "Eight 720p RTSP cameras, seven dozing"
    yield Figure(f"{title}: CPU", cores, " cores", 1, False, f"{rate:.1f} inferences a second")
    yield Figure(f"{title}: memory (PSS)", memory, " MB", 250, False, unshared)


if __name__ == "__main__":
    parts = {"visits": visits, "cameras": eight_cameras}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    with rig() as made:
        for name, part in parts.items():
            if only in (None, name):
                print(*part(made), sep="\n", flush=True)
