"""The whole picture and what was found in it, for the page to draw on."""

from agent.config.camera import CameraSettings
from agent.events.pictures import encode_view
from agent.messages.sight import Sight
from agent.model.findings import Findings
from agent.video.frames import Frame, arrange


def sight_of(
    original: Frame,
    found: Findings | None,
    settings: CameraSettings,
    max_width: int | None,
    age: float,
) -> Sight:
    size, whole = arrange(original, settings).size, arrange(original, settings, crop=False)
    sight = Sight(
        jpeg=encode_view(whole, None, settings, max_width, tinted=found),
        size=size,
        crop=settings.crop,
        findings=found.to_wire() if found else [],
        age=round(age, 1),
    )
    if settings.tiles != (1, 1):
        from agent.analysis.tiles import tile_boxes

        sight.tiles = tile_boxes(size, settings.tiles)
    return sight
