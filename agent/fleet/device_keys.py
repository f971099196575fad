"""The keys that this machine has sealed settings for. The broker's word is taken only once."""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from agent.support.errors import Failure
from agent.support.files import read_text, write_atomically
from agent.updates.signature import MAX_KEY_FILE_BYTES

_KEY = re.compile(r"[A-Za-z0-9+/]{43}=")


class DeviceKeys:
    def __init__(self, folder: Path, vouched: Collection[str], note: Callable[[str], None]) -> None:
        """With `vouched`, the keys that the admin gave, no other is taken for the first time."""
        self._folder = folder
        self._vouched = [key.strip() for key in vouched]
        self._note = note

    def check(self, device: str, published: str | None) -> str:
        """Raises Failure unless secrets may be sealed for the published key."""
        if not (published and _KEY.fullmatch(published)):
            raise Failure("it has published no device key; its state folder may be full")
        file = self._folder / device
        known = read_text(file, MAX_KEY_FILE_BYTES).strip() if file.exists() else None
        if published == known:
            return published
        if (known or self._vouched) and published not in self._vouched:
            raise Failure(
                f"the broker gives its device key as {published}, not "
                f"{known or 'one of --device-key'}; someone may be after the secrets. If its "
                "state was wiped, give the key that its log shows with --device-key"
            )
        write_atomically(file, f"{published}\n".encode())
        self._note(f"{device}: noted its device key {published}")
        return published
