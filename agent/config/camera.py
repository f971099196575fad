"""Settings of one camera."""

from typing import Annotated, Literal

from msgspec import Meta

from agent.config.typed import Fraction, Name, Seconds, Section, Text

Point = tuple[Fraction, Fraction]
Polygon = Annotated[tuple[Point, ...], Meta(min_length=3, max_length=256)]
Side = Annotated[int, Meta(ge=16, le=8192)]
EventType = Literal["appeared", "gone", "entered", "left", "crossed", "changed"]
SHARED_PREFIX = "camera:"


class SnapshotSettings(Section):
    """Which events send a picture. Its presence also allows the `snapshot` command."""

    events: tuple[EventType, ...] = ("appeared", "entered", "crossed", "changed")
    labels: tuple[Text, ...] = ()


class SaveSettings(Section):
    """Which frames are kept on the device."""

    folder: Text | None = None


class CameraSettings(Section):
    source: Text
    resolution: tuple[Side, Side] | None = None
    rotate: Literal[0, 90, 180, 270] = 0
    flip: Literal["none", "horizontal", "vertical", "both"] = "none"
    crop: tuple[Fraction, Fraction, Fraction, Fraction] | None = None
    model: Name | None = None
    max_fps: Annotated[float, Meta(ge=0, le=1000)] = 5.0
    trigger: Literal["continuous", "command"] = "continuous"
    publish: Literal["all", "changes", "none"] = "all"
    motion: bool = False
    realtime: bool = True
    loop: bool = False
    zones: Annotated[dict[Name, Polygon], Meta(max_length=32)] = {}
    lines: Annotated[dict[Name, tuple[Point, Point]], Meta(max_length=32)] = {}
    confirm: Seconds = 0.5
    hold: Seconds = 2.0
    snapshot: bool | SnapshotSettings = False
    save: SaveSettings | None = None

    def __post_init__(self) -> None:
        if self.crop and (self.crop[0] >= self.crop[2] or self.crop[1] >= self.crop[3]):
            raise ValueError(
                "crop: expected [left, top, right, bottom] with left < right and top < bottom, "
                f"found {list(self.crop)}"
            )

    @property
    def shares(self) -> str | None:
        """The camera whose frames this one takes, if any."""
        if self.source.startswith(SHARED_PREFIX):
            return self.source.removeprefix(SHARED_PREFIX).strip()
        return None
