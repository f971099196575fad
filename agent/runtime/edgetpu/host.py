"""What this machine has of an Edge TPU: the library, the devices, and who is using them."""

import contextlib
import errno
import mmap
import os
import socket
import struct
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from agent.support.errors import Failure, one_line

LIBRARY = "libedgetpu.so.1"
LOCK_VARIABLE = "EDGESIGHT_TPU_LOCK"

# A stick has the first id until its firmware is loaded, and the second after.
_USB_IDS = {("1a6e", "089a"), ("18d1", "9302")}
_PCI_ID = ("0x1ac1", "0x089a")
_DRIVER_PAGE_BYTES = 4096
_CREDENTIALS = struct.Struct("3i")


class TpuUnavailable(Failure):
    """The TPU cannot be used at present. The text gives the cause and its remedy."""


@dataclass(frozen=True)
class TpuDevice:
    bus: str
    node: Path

    @property
    def permitted(self) -> bool:
        return os.access(self.node, os.R_OK | os.W_OK)


class Claim:
    """This process's hold on the machine's TPUs, until it is released or unreferenced."""

    def __init__(self, holder: socket.socket) -> None:
        self._holder = holder

    def release(self) -> None:
        self._holder.close()

    def __del__(self) -> None:
        self.release()


def claim_tpu() -> Claim:
    """Opening a stick resets it and aborts its user, so every process asks here first.

    The lock is a name in the abstract socket namespace. Unlike a file, it is the same for every
    user and inside the service's sandbox, needs no set-up, and goes when its holder dies.
    """
    name = "\0" + os.environ.get(LOCK_VARIABLE, "edgesight-edgetpu")
    holder = socket.socket(socket.AF_UNIX)
    try:
        holder.bind(name)
        holder.listen(socket.SOMAXCONN)
    except OSError as error:
        holder.close()
        if error.errno != errno.EADDRINUSE:
            raise TpuUnavailable(f"cannot lock the Edge TPU: {one_line(error)}") from None
        raise TpuUnavailable(
            f"the Edge TPU is in use by {_holder_of(name)}; "
            "stop that first (for the service: sudo systemctl stop edgesight)"
        ) from None
    return Claim(holder)


def _holder_of(name: str) -> str:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as caller:
        caller.setblocking(False)
        caller.connect(name)
        credentials = caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        if pid := _CREDENTIALS.unpack(credentials)[0]:
            return f"edgesight process {pid}"
    return "another edgesight process"


def library_is_installed() -> bool:
    """Looks where the dynamic loader would, without loading anything."""
    multiarch = sysconfig.get_config_var("MULTIARCH") or ""
    folders = [
        *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")),
        *(f"/usr/lib/{multiarch}", "/usr/lib", "/usr/lib64"),
    ]
    if any(os.access(Path(folder, LIBRARY), os.F_OK) for folder in folders):
        return True
    with contextlib.suppress(OSError):
        return LIBRARY.encode() in Path("/etc/ld.so.cache").read_bytes()
    return False


def attached_devices(root: Path = Path("/")) -> list[TpuDevice]:
    """Found through sysfs, which disturbs no device."""
    found = []
    for usb in sorted(root.glob("sys/bus/usb/devices/*")):
        if _attributes(usb, "idVendor", "idProduct") in _USB_IDS:
            bus, number = (text.zfill(3) for text in _attributes(usb, "busnum", "devnum"))
            found.append(TpuDevice("usb", root / "dev/bus/usb" / bus / number))
    return found + [TpuDevice("pci", node) for node in sorted(root.glob("dev/apex_*"))]


def explain_no_device(device: str, root: Path = Path("/")) -> str:
    """Why libedgetpu found nothing to open. It never says so itself."""
    attached = attached_devices(root)
    bus, _, index = device.partition(":")
    wants_card = bus == "pci" or (not bus and all(each.bus == "pci" for each in attached))
    if wants_card and (problem := page_size_problem(root)):
        return problem
    if wants_card and _has_card(root) and not any(each.bus == "pci" for each in attached):
        return (
            "the PCIe Edge TPU has no /dev/apex_0; install its driver, gasket-dkms, built as "
            "docs/edgetpu.md says"
        )
    if not attached:
        return "no Edge TPU is attached; check its cable and power"
    matching = [each for each in attached if bus in ("", each.bus)]
    if len(matching) <= int(index or 0):
        buses = ", ".join(each.bus for each in attached)
        return f"inference.tpu: expected one of the attached Edge TPUs ({buses}), found {device}"
    for each in matching:
        if not each.permitted:
            group = "plugdev" if each.bus == "usb" else "apex"
            return (
                f"no permission to open {each.node}; run sudo edgesight service install for the "
                f"udev rules, and add any other user to the group {group}"
            )
    return (
        "the Edge TPU is attached but does not open; stop any other program that uses it, "
        "or try a powered hub"
    )


def page_size_problem(root: Path = Path("/")) -> str | None:
    if mmap.PAGESIZE == _DRIVER_PAGE_BYTES or not _has_card(root):
        return None
    return (
        f"the PCIe Edge TPU needs a kernel with 4 KiB pages, found {mmap.PAGESIZE // 1024} KiB; "
        "add kernel=kernel8.img to /boot/firmware/config.txt on a Pi, and reboot (docs/edgetpu.md)"
    )


def _has_card(root: Path) -> bool:
    cards = root.glob("sys/bus/pci/devices/*")
    return any(_attributes(card, "vendor", "device") == _PCI_ID for card in cards)


def _attributes(folder: Path, *names: str) -> tuple[str, ...]:
    try:
        return tuple((folder / name).read_text().strip() for name in names)
    except OSError:
        return ("",) * len(names)
