"""Runs a detector on overlapping parts of a frame, in which small things are larger."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from agent.analysis.seams import Sighting, area_of, common, join
from agent.config.camera import CameraSettings
from agent.messages.payloads import Box
from agent.model.findings import Finding, Findings, Point
from agent.model.loading import Model
from agent.video.frames import Frame, Size, arrange
from agent.video.motion import MotionGate

#: The share of a tile's width or height that its neighbour also shows.
OVERLAP = 0.15
#: A box that ends within this share of a tile from its edge may go on beyond it.
EDGE = 0.015
#: With motion, how often the whole frame is looked at while nothing large is known of.
#: Shorter than the gate lingers, so that what has come to rest has been looked at.
OVERVIEW_SECONDS = 0.4
#: An object is small if it takes up less than this share of a tile, across and down.
SMALL = 0.25
#: The size of the closer look, as a share of a tile's.
CLOSER = 0.6

#: Across, down.
Grid = tuple[int, int]
#: For each tile, the clock of the last frame in which it moved.
TileMotion = tuple[float, ...]


@functools.lru_cache(64)
def tile_boxes(size: Size, grid: Grid) -> tuple[Box, ...]:
    """All are of one size."""

    def spans(length: int, count: int) -> list[tuple[int, int]]:
        side = math.ceil(length / _tiles_long(count))
        starts = (round(n * (length - side) / max(count - 1, 1)) for n in range(count))
        return [(start, start + side) for start in starts]

    columns, rows = map(spans, size, grid)
    return tuple((left, top, right, bottom) for top, bottom in rows for left, right in columns)


def tiled_size(tile: Size, grid: Grid) -> Size:
    """Of a picture whose tiles have this size."""
    return math.ceil(tile[0] * _tiles_long(grid[0])), math.ceil(tile[1] * _tiles_long(grid[1]))


def _tiles_long(count: int) -> float:
    return count - (count - 1) * OVERLAP


class TileGates:
    """In place of one `MotionGate`: a gate for each tile, which notices smaller things."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._gates = [MotionGate() for _ in range(grid[0] * grid[1])]
        self.motion: TileMotion = (-math.inf,) * len(self._gates)

    def moved(self, frame: Frame, clock: float) -> bool:
        moved = [gate.moved(tile, clock) for gate, tile in self._watched(frame)]
        self.motion = tuple(
            clock if now else before for now, before in zip(moved, self.motion, strict=True)
        )
        return any(moved)

    def is_at_rest(self, clock: float) -> bool:
        return all(gate.is_at_rest(clock) for gate in self._gates)

    def would_open(self, frame: Frame) -> bool:
        return any(gate.would_open(tile) for gate, tile in self._watched(frame))

    def _watched(self, frame: Frame) -> Iterator[tuple[MotionGate, Frame]]:
        width, height = frame.size
        for gate, box in zip(self._gates, tile_boxes(frame.size, self._grid), strict=True):
            crop = (box[0] / width, box[1] / height, box[2] / width, box[3] / height)
            yield gate, arrange(frame, CameraSettings(source="", crop=crop))


class _Look(NamedTuple):
    """What a view showed at a time of the source's clock."""

    clock: float
    sightings: list[Sighting]
    best: Finding | None


class TiledDetector:
    """Several threads may use it: at worst, two of them run the same still tile."""

    def __init__(self, model: Model, grid: Grid) -> None:
        self._model = model
        self._grid = grid
        self._last: tuple[Size, dict[Box, _Look]] = (0, 0), {}
        self._closer = _Look(-math.inf, [], None)

    def find(self, frame: Frame, motion: TileMotion | None) -> Findings:
        """With `motion`, a tile that has not moved since its last run gives the same again."""
        tiles, whole = tile_boxes(frame.size, self._grid), (0, 0, *frame.size)
        size, last = self._last
        looks = dict(last) if motion and size == frame.size else {}
        for number, tile in enumerate(tiles):
            if not (
                motion and tile in looks and motion[number] <= looks[tile].clock <= frame.clock
            ):
                looks[tile] = self._look(frame, tile, tiles)
        sightings = [each for tile in tiles for each in looks[tile].sightings]
        if not (motion and whole in looks) or _outdated(looks[whole], sightings, frame, motion):
            looks[whole] = self._look(frame, whole, tiles)
        self._last = frame.size, looks
        closer = self._closer
        if not motion or closer.clock != max(looks[tile].clock for tile in tiles):
            view = _closer_view(sightings, tiles[0], frame.size)
            seen = self._look(frame, view, (view,)).sightings if view else []
            clock = max(looks[tile].clock for tile in tiles)
            closer = self._closer = _Look(clock, [each for each in seen if not each.cut], None)
        joined = join([*sightings, *closer.sightings, *looks[whole].sightings])
        ranked = _best_first(each.finding for each in joined if not each.weak)
        ranked = ranked[: self._model.decoder.top_k]
        weak = tuple(_best_first(each.finding for each in joined if each.weak))
        best = ranked or _best_first(look.best for look in looks.values() if look.best)
        return Findings(self._model.spec.task, tuple(ranked), best[0] if best else None, weak=weak)

    def _input_size(self, view: Size) -> Size:
        """The size at which the model takes a view. Scaling twice would blur what is small."""
        width, height = self._model.preprocessors[0].least_size
        if not self._model.spec.fit.value.startswith("letterbox"):
            return width, height
        scale = min(width / view[0], height / view[1])
        return max(math.floor(view[0] * scale), 1), max(math.floor(view[1] * scale), 1)

    def _look(self, frame: Frame, view: Box, tiles: tuple[Box, ...]) -> _Look:
        size = view[2] - view[0], view[3] - view[1]
        found = self._model.find(frame.region(view, self._input_size(size)), size)
        share = area_of(view) / (frame.size[0] * frame.size[1])
        placed = (_placed(finding, view, share) for finding in (*found, *found.weak))
        sightings = [
            Sighting(
                finding,
                finding.box,
                view,
                _is_cut(finding.box, view, frame.size),
                rank >= len(found),
            )
            for rank, finding in enumerate(placed)
            if finding.box
        ]
        others = [tile for tile in tiles if tile != view]
        # Of what one tile holds whole, that tile has the better view.
        sightings = [
            each
            for each in sightings
            if not ((each.cut or view not in tiles) and _held(each.box, others, frame.size))
            or (view not in tiles and _is_large(each.box, tiles[0]))
        ]
        return _Look(frame.clock, sightings, found.best and _placed(found.best, view, share))


def _outdated(overview: _Look, in_tiles: list[Sighting], frame: Frame, motion: TileMotion) -> bool:
    """The whole frame is run for large objects alone, and seldom while there is no sign of one."""
    age = frame.clock - overview.clock
    wanted = bool(overview.sightings) or any(
        each.cut and _is_large(each.box, each.view) for each in in_tiles
    )
    return age < 0 or (max(motion) > overview.clock and (wanted or age >= OVERVIEW_SECONDS - 1e-6))


def _closer_view(sightings: list[Sighting], tile: Box, size: Size) -> Box | None:
    """Around the middle one of the small objects: where some are barely found, more are missed."""
    boxes = [each.box for each in sightings if not _is_large(each.box, tile, SMALL)]
    if not boxes:
        return None
    middle = sorted(boxes)[len(boxes) // 2]
    width, height = (math.ceil(CLOSER * (tile[at + 2] - tile[at])) for at in (0, 1))
    left = min(max((middle[0] + middle[2] - width) // 2, 0), size[0] - width)
    top = min(max((middle[1] + middle[3] - height) // 2, 0), size[1] - height)
    return left, top, left + width, top + height


def _is_large(box: Box, tile: Box, share: float = 0.5) -> bool:
    return any(box[at + 2] - box[at] > (tile[at + 2] - tile[at]) * share for at in (0, 1))


def _held(box: Box, tiles: list[Box], size: Size) -> bool:
    return any(common(box, tile) == box and not _is_cut(box, tile, size) for tile in tiles)


def _is_cut(box: Box, view: Box, size: Size) -> bool:
    for start, end in (0, 2), (1, 3):
        near = EDGE * (view[end] - view[start])
        if view[start] > 0 and box[start] - view[start] <= near:
            return True
        if view[end] < size[start] and view[end] - box[end] <= near:
            return True
    return False


def _placed(finding: Finding, view: Box, share: float) -> Finding:
    """From pixels of a view, which covers this share of the picture, to those of the picture."""
    x, y, box, keypoints = view[0], view[1], finding.box, finding.keypoints

    def moved(points: tuple[Point, ...] | None) -> tuple[Point, ...] | None:
        return points and tuple((across + x, down + y) for across, down in points)

    return replace(
        finding,
        box=box and (box[0] + x, box[1] + y, box[2] + x, box[3] + y),
        area=finding.area and round(finding.area * share, 6),
        keypoints=keypoints and tuple(replace(p, x=p.x + x, y=p.y + y) for p in keypoints),
        polygon=moved(finding.polygon),
        corners=moved(finding.corners),
    )


def _best_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.score)
