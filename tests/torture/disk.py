"""A real folder in memory, and a record of how much of it a power cut would leave.

A file's content lasts once the file is synced, and a name once its folder is. Of the rest, a cut
keeps all, none or a torn part.
"""

import contextlib
import errno
import os
import resource
import shutil
from pathlib import Path

_UNLIMITED = resource.getrlimit(resource.RLIMIT_FSIZE)


class _Node:
    """A file or folder, with its bytes or names: as last synced, and as last looked at."""

    def __init__(self, empty):
        self.synced = self.seen = empty


class Disk:
    def __init__(self, root, rng, on_step):
        self.root = root
        #: None, "full" or "read-only".
        self.fault = None
        self._rng = rng
        self._on_step = on_step
        self._nodes = {}
        self._watching = True
        root.mkdir()

    @contextlib.contextmanager
    def unwatched(self):
        """For the rig's own use of the folder, which never fails."""
        before, self._watching = self._watching, False
        resource.setrlimit(resource.RLIMIT_FSIZE, _UNLIMITED)
        try:
            yield
        finally:
            self._watching = before
            self.fail(self.fault)

    def fail(self, fault):
        self.fault = fault
        # The kernel then refuses every write to a file, SQLite's too.
        limit = 0 if fault and self._watching else _UNLIMITED[0]
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, _UNLIMITED[1]))

    def before(self, action, path):
        """Called ahead of each change that the device makes."""
        if not (self._watching and path.startswith(str(self.root))):
            return
        if action == "mkdir" and os.access(path, os.F_OK):
            return
        self._on_step(f"{action} {path.removeprefix(str(self.root))}")
        if self.fault == "read-only":
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)
        if self.fault == "full" and action in ("mkdir", "link"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

    def sync(self, path):
        self.before("sync", path)
        if self._watching and path.startswith(str(self.root)):
            node = self._look(Path(path), deep=False)
            node.synced = node.seen

    def write_back(self):
        """The kernel gets round to writing everything."""
        self._look(self.root, deep=True)
        for node in self._nodes.values():
            node.synced = node.seen

    def flip(self):
        """Damage one file, and return its name."""
        files = sorted(path for path in self.root.rglob("*") if path.is_file())
        if not (files := [path for path in files if path.stat().st_size]):
            return None
        path = self._rng.choice(files)
        content = bytearray(path.read_bytes())
        # Most of a database is padding, so aim at what is in use.
        tries = [self._rng.randrange(len(content)) for _ in range(50)]
        at = next((at for at in tries if content[at]), tries[0])
        length = self._rng.choice((1, 1, 1, 512))
        damage = (
            bytes([content[at] ^ 1 << self._rng.randrange(8)]) if length == 1 else bytes(length)
        )
        content[at : at + length] = damage[: len(content) - at]
        with self.unwatched(), path.open("r+b") as file:
            file.write(content)
        node = self._node(path)
        node.synced = bytes(content[: len(node.synced)])
        return str(path.relative_to(self.root))

    def image(self, power_cut):
        """What the next start will find, if the device goes down now."""
        top = self._look(self.root, deep=True)
        harshness = self._rng.choice((1, 0.5)) if power_cut else 0
        contents = {}

        def choose(node):
            if node not in contents:
                contents[node] = self._after_cut(node, harshness)
                if isinstance(contents[node], dict):
                    for child in contents[node].values():
                        choose(child)

        choose(top)
        if power_cut:
            for node, content in contents.items():
                node.synced = content
        return top, contents

    def restore(self, image):
        top, contents = image
        placed = {}

        def place(node, path):
            if node in placed:
                path.hardlink_to(placed[node])
            elif isinstance(contents[node], dict):
                path.mkdir()
                for name, child in contents[node].items():
                    place(child, path / name)
            else:
                path.write_bytes(contents[node])
                placed[node] = path
            self._nodes[path.stat().st_ino] = node

        with self.unwatched():
            shutil.rmtree(self.root)
            self._nodes = {}
            place(top, self.root)

    def remove(self):
        self.fail(None)
        self._watching = False
        shutil.rmtree(self.root)

    def _after_cut(self, node, harshness):
        if node.seen == node.synced or self._rng.random() >= harshness:
            return node.seen
        if isinstance(node.seen, dict) or harshness == 1:
            return node.synced
        torn = self._rng.randrange(len(node.seen) + 1)
        return (node.seen[:torn] + node.synced[torn:]).ljust(
            self._rng.choice((0, len(node.seen))), b"\0"
        )

    def _node(self, path):
        # tmpfs never gives an inode's number out twice.
        return self._nodes.setdefault(path.stat().st_ino, _Node({} if path.is_dir() else b""))

    def _look(self, path, deep):
        node = self._node(path)
        if isinstance(node.seen, bytes):
            node.seen = path.read_bytes()
        else:
            node.seen = {
                child.name: self._look(child, deep) if deep else self._node(child)
                for child in sorted(path.iterdir())
                if not child.is_socket()
            }
        return node
