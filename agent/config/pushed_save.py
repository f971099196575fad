"""A push may choose which pictures are saved, on a device that lets them be fetched."""

from collections.abc import Mapping
from typing import Any

from agent.config.camera import SaveSettings
from agent.config.overlay import NotAllowed
from agent.config.settings import Settings
from agent.config.typed import to_typed


def refuse_unless_allowed(content: Mapping[str, Any], local: Settings) -> None:
    for name, camera in content.get("cameras", {}).items():
        if "save" in camera and "pictures" not in local.updates.allow:
            raise NotAllowed(
                f"cameras.{name}.save: a push may set it only where updates.allow has pictures"
            )


def cameras_in_force(content: Mapping[str, Any], local: Settings) -> dict[str, Any]:
    """When the permission is withdrawn, the rest of an active overlay still runs."""
    cameras = {name: dict(camera) for name, camera in content.get("cameras", {}).items()}
    for name, camera in cameras.items():
        own = local.cameras[name].save if name in local.cameras else None
        if "pictures" not in local.updates.allow:
            camera.pop("save", None)
        elif camera.get("save") and isinstance(own, SaveSettings):
            # A plain `true` would replace the map, and with it the device's own folder.
            pushed = camera["save"]
            switched_on = not isinstance(pushed, dict) and to_typed(pushed, bool)
            camera["save"] = {} if switched_on else pushed
    return cameras
