"""A USB camera that can be unplugged: a pseudo-terminal behind a by-id link. See uvc.c."""

import contextlib
import itertools
import os
import subprocess
import threading
import tty
from pathlib import Path

from tests.harness.cameras import jpeg, numbered_picture
from tests.harness.programs import need_program

FRAME_NAMES = "0123456"


class UsbCamera:
    """A context manager. The process that opens `link` needs `env`."""

    def __init__(self, folder):
        folder.mkdir()
        library, source = folder / "uvc.so", Path(__file__).with_name("uvc.c")
        subprocess.run([need_program("cc"), "-shared", "-fPIC", "-o", library, source], check=True)
        for name in FRAME_NAMES:
            (folder / f"{name}.jpg").write_bytes(jpeg(numbered_picture(int(name), (640, 480))))
        self.env = {"LD_PRELOAD": str(library), "UVC_FRAMES": str(folder)}
        self.link = folder / "usb-Webcam-video-index0"
        self._unplugged = threading.Event()
        self._held = []
        self.plug_in()

    def plug_in(self):
        """Under a new number each time, since the old ones are held."""
        sender, device = os.openpty()
        tty.setraw(device)
        os.set_blocking(sender, False)
        self._held.append(device)
        self.link.unlink(missing_ok=True)
        self.link.symlink_to(os.ttyname(device))
        self._unplugged.clear()
        self.stalled = False
        self._sending = threading.Thread(target=self._send, args=(sender,), daemon=True)
        self._sending.start()

    def unplug(self):
        self._unplugged.set()
        self._sending.join()

    def _send(self, sender):
        for name in itertools.cycle(FRAME_NAMES):
            if self._unplugged.wait(1 / 15):
                break
            if not self.stalled:
                with contextlib.suppress(BlockingIOError):
                    os.write(sender, name.encode())
        os.close(sender)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.unplug()
        for device in self._held:
            os.close(device)
