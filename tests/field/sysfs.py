"""Copies of what a board's kernel shows."""

ZONE = "class/thermal/thermal_zone{}/temp"
FIRMWARE = "devices/platform/soc/soc:firmware/get_throttled"


def write_tree(root, tree):
    """A part of /sys or /dev, from each file's path and its text."""
    for name, text in tree.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
