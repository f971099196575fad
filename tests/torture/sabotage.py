"""Safeguards that `--without` takes out, to show that the cases can fail."""

import os
import sys
import zlib
from pathlib import Path


def _skip_syncs(skipped):
    real = os.fsync
    os.fsync = lambda descriptor: (
        None if skipped(Path(f"/proc/self/fd/{descriptor}").readlink()) else real(descriptor)
    )


def replace_in_product(name, value):
    """In every module that has it, so that it may move."""
    modules = [module for key, module in sys.modules.items() if key.startswith("agent.")]
    holders = [module for module in modules if name in vars(module)]
    assert holders, f"no module has {name}"
    for module in holders:
        setattr(module, name, value)


SAFEGUARDS = {
    "record-sync": lambda: _skip_syncs(lambda path: "state.json" in path.name),
    "file-sync": lambda: _skip_syncs(lambda path: path.parent.name == "files"),
    "folder-sync": lambda: _skip_syncs(Path.is_dir),
    # A stored file is named by its hash.
    "file-checksum": lambda: replace_in_product("sha256_of", lambda path: path.stem),
    "crc": lambda: setattr(zlib, "crc32", lambda *_: 0),
}
