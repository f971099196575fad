"""Draws findings, zones and lines on a picture."""

import colorsys
import unicodedata
from collections.abc import Iterable

import cv2
import numpy as np

from agent.config.camera import CameraSettings
from agent.model.findings import SEEN_SCORE, Finding, Findings, Keypoint, Mask, Point
from agent.video.frames import Image
from agent.video.pixels import WHOLE, window

Color = tuple[int, int, int]
Rectangle = tuple[int, int, int, int]

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MOST_CAPTIONS = 100  # more would only hide the picture
_LONGEST_CAPTION = 40
_MOST_CLASS_LINES = 10
_MASK_OPACITY = 0.45
_GOLDEN_RATIO = 0.618034  # steps of this much keep neighbouring hues far apart
_SIDE_COLORS = {"left": (0, 170, 255), "right": (255, 200, 0)}
_ZONE_COLOR = (255, 200, 0)
_LINE_COLOR = (0, 220, 255)
_LIMBS = (
    ("shoulder", "elbow"),
    ("elbow", "wrist"),
    ("shoulder", "hip"),
    ("hip", "knee"),
    ("knee", "ankle"),
    ("eye", "ear"),
)
_BONES = (
    *((f"{side}_{a}", f"{side}_{b}") for side in _SIDE_COLORS for a, b in _LIMBS),
    *(("nose", f"{side}_eye") for side in _SIDE_COLORS),
    ("left_shoulder", "right_shoulder"),
    ("left_hip", "right_hip"),
    ("head", "neck"),
)


def class_color(index: int) -> Color:
    red, green, blue = colorsys.hsv_to_rgb((0.33 + index * _GOLDEN_RATIO) % 1, 0.75, 1.0)
    return round(blue * 255), round(green * 255), round(red * 255)


def annotate(frame: Image, decoded: Findings, size: tuple[int, int] | None = None) -> Image:
    """A copy of the frame with the findings, which are in pixels of `size`, drawn on it."""
    canvas = _Canvas(frame.copy(), size or (frame.shape[1], frame.shape[0]))
    boxed = [finding for finding in decoded if finding.box]
    anchors: dict[int, tuple[int, int]] = {}
    if decoded.mask is not None:
        anchors = canvas.masks(decoded.mask, [finding.index for finding in boxed])
    for finding in reversed(boxed):
        if finding.polygon:
            canvas.tint(finding.polygon, class_color(finding.index))
        if not (_is_body(finding) or finding.index in anchors):
            canvas.outline(finding)
        if finding.keypoints:
            canvas.skeleton(finding.keypoints)
    for finding in boxed[:_MOST_CAPTIONS]:
        left, top, _, _ = canvas.scaled_box(finding)
        if finding.corners:
            left, top = canvas.point(*min(finding.corners, key=lambda corner: corner[1]))
        elif _is_body(finding):
            top -= 8 * canvas.line  # clear of the face
        canvas.caption(finding, *anchors.get(finding.index, (left, top)))
    for finding in [finding for finding in decoded if not finding.box][:_MOST_CLASS_LINES]:
        canvas.caption(finding, 0, 0)
    return canvas.image


def with_tint(whole: Image, mask: Mask, indices: list[int], settings: CameraSettings) -> Image:
    """A copy of an uncropped picture, with these classes tinted inside its crop."""
    whole = whole.copy()
    left, top, right, bottom = window(settings.crop or WHOLE, (whole.shape[1], whole.shape[0]))
    _Canvas(whole[top:bottom, left:right], (right - left, bottom - top)).masks(mask, indices)
    return whole


def _is_body(finding: Finding) -> bool:
    """Its skeleton shows it better than a box would."""
    names = {point.name for point in finding.keypoints or () if point.score >= SEEN_SCORE}
    return "left_shoulder" in names or "right_shoulder" in names


def with_places(image: Image, settings: CameraSettings) -> Image:
    image = image.copy()
    height, width = image.shape[:2]
    thickness, scale = max(round(width / 640), 1), max(width / 1600, 0.4)
    for places, color in ((settings.zone_points, _ZONE_COLOR), (settings.line_points, _LINE_COLOR)):
        for name, fractions in places.items():
            points = np.rint(np.array(fractions) * (width - 1, height - 1)).astype(np.int32)
            cv2.polylines(image, [points], len(points) > 2, color, thickness, cv2.LINE_AA)
            (text_width, text_height), below = cv2.getTextSize(name, _FONT, scale, 1)
            tag_width, tag_height = text_width + 6, text_height + below + 4
            left = max(min(int(points[0][0]), width - tag_width), 0)
            top = max(min(int(points[0][1]), height - tag_height), 0)
            cv2.rectangle(image, (left, top, tag_width, tag_height), color, cv2.FILLED)
            origin = (left + 3, top + text_height + 2)
            cv2.putText(image, name, origin, _FONT, scale, (0, 0, 0), 1, cv2.LINE_AA)
    return image


class _Canvas:
    def __init__(self, image: Image, size: tuple[int, int]) -> None:
        self.image = image
        self.height, self.width = image.shape[:2]
        self._across, self._down = self.width / size[0], self.height / size[1]
        reach = (self.width + self.height) / 2
        self.line = max(1, round(reach / 320))
        self._font_scale = max(0.4, reach / 1200)
        self._captions: list[Rectangle] = []

    def point(self, x: float, y: float) -> tuple[int, int]:
        return round(x * self._across), round(y * self._down)

    def scaled_box(self, finding: Finding) -> Rectangle:
        left, top, right, bottom = finding.box or (0, 0, 0, 0)
        return *self.point(left, top), *self.point(right, bottom)

    def outline(self, finding: Finding) -> None:
        left, top, right, bottom = self.scaled_box(finding)
        color = class_color(finding.index)
        if finding.corners:
            cv2.polylines(
                self.image, [self._path(finding.corners)], True, color, self.line, cv2.LINE_AA
            )
        else:
            weight = 1 if finding.polygon else self.line
            cv2.rectangle(self.image, (left, top), (right - 1, bottom - 1), color, weight)

    def _path(self, points: Iterable[Point]) -> Image:
        return np.array([self.point(x, y) for x, y in points], np.int32)

    def tint(self, polygon: Iterable[Point], color: Color) -> None:
        path = self._path(polygon).clip(0, (self.width - 1, self.height - 1))
        left, top, width, height = cv2.boundingRect(path)
        view = self.image[top : top + height, left : left + width]
        filled = cv2.fillPoly(view.copy(), [path], color, offset=(-left, -top))
        view[:] = cv2.addWeighted(view, 1 - _MASK_OPACITY, filled, _MASK_OPACITY, 0)
        cv2.polylines(self.image, [path], True, color, self.line, cv2.LINE_AA)

    def masks(self, mask: Mask, indices: list[int]) -> dict[int, tuple[int, int]]:
        """Tints each class, and returns a point well inside each for its caption."""
        region = mask.region
        left, top = round(region.left * self.width), round(region.top * self.height)
        right = max(round((region.left + region.width) * self.width), left + 1)
        bottom = max(round((region.top + region.height) * self.height), top + 1)
        view = self.image[top:bottom, left:right]
        anchors = {}
        for index in indices if view.size else ():
            cells = (mask.classes == index).astype(np.uint8) * 255
            covered = (cv2.resize(cells, (view.shape[1], view.shape[0])) > 127).astype(np.uint8)
            tint = np.full_like(view, class_color(index))
            cv2.copyTo(
                cv2.addWeighted(view, 1 - _MASK_OPACITY, tint, _MASK_OPACITY, 0), covered, view
            )
            contours, _ = cv2.findContours(covered, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            cv2.drawContours(view, contours, -1, class_color(index), self.line, cv2.LINE_AA)
            x, y = cv2.minMaxLoc(cv2.distanceTransform(np.pad(covered, 1), cv2.DIST_L2, 3))[3]
            anchors[index] = (left + x - round(80 * self._font_scale), top + y)
        return anchors

    def skeleton(self, keypoints: Iterable[Keypoint]) -> None:
        seen = {k.name: self.point(k.x, k.y) for k in keypoints if k.score >= SEEN_SCORE}
        bones = [(start, end) for start, end in _BONES if start in seen and end in seen]
        for start, end in bones:
            cv2.line(self.image, seen[start], seen[end], (0, 0, 0), self.line + 2, cv2.LINE_AA)
        for start, end in bones:
            sides = {name.partition("_")[0] for name in (start, end)} & _SIDE_COLORS.keys()
            color = _SIDE_COLORS[sides.pop()] if len(sides) == 1 else (255, 255, 255)
            cv2.line(self.image, seen[start], seen[end], color, self.line, cv2.LINE_AA)
        for point in seen.values():
            cv2.circle(self.image, point, self.line + 2, (0, 0, 0), -1, cv2.LINE_AA)
            cv2.circle(self.image, point, self.line + 1, (255, 255, 255), -1, cv2.LINE_AA)

    def caption(self, finding: Finding, left: int, bottom: int) -> None:
        """Sits on the point given, or as near below as keeps it visible and clear of others."""
        text = _caption_text(finding)
        weight = max(1, round(self._font_scale * 1.4))
        (width, height), descent = cv2.getTextSize(text, _FONT, self._font_scale, weight)
        margin = max(2, height // 4)
        width, height = width + 2 * margin, height + descent + margin
        left = max(0, min(left - self.line // 2, self.width - width))
        top = wanted = max(0, min(bottom, self.height) - height)
        for x1, y1, x2, y2 in sorted(self._captions, key=lambda taken: taken[1]):
            if left < x2 and x1 < left + width and top < y2 and y1 < top + height:
                top = y2
        if top > max(wanted, self.height - height):
            return  # no room is left, and surer findings came first
        self._captions.append((left, top, left + width, top + height))
        color = class_color(finding.index)
        cv2.rectangle(self.image, (left, top), (left + width - 1, top + height - 1), color, -1)
        bright = 0.114 * color[0] + 0.587 * color[1] + 0.299 * color[2] > 128
        ink = (0, 0, 0) if bright else (255, 255, 255)
        origin = (left + margin, top + height - descent)
        cv2.putText(self.image, text, origin, _FONT, self._font_scale, ink, weight, cv2.LINE_AA)


def _caption_text(finding: Finding) -> str:
    # OpenCV 4's font has ASCII only.
    name, score = finding.sub_label or finding.label, finding.sub_score or finding.score
    if finding.head and not name.startswith(finding.head):
        name = f"{finding.head[-_LONGEST_CAPTION // 2 :]}: {name}"
    label = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().strip()
    if len(label) > _LONGEST_CAPTION:
        label = label[: _LONGEST_CAPTION - 3] + "..."
    if finding.value is not None:
        # Every digit before the point counts: a meter may read 123456.
        return f"{label} {finding.value:{'.4g' if abs(finding.value) < 1000 else '.0f'}}"
    track = "" if finding.track is None else f" #{finding.track}"
    return f"{label or f'class {finding.index}'}{track} {score:.0%}"
