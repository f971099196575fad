// All that lies over the picture. It is drawn in pixels of the screen, so text stays readable.

import { cropOf, isPolygon, isWhole } from "./change.js";
import { byId, show, svg } from "./dom.js";
import { between, bounds, clamped, corners, edges, fromCrop, middle, toCrop, WHOLE } from "./geometry.js";

const MAX_CAPTIONS = 40;
const MAX_CAPTION_LENGTH = 32;
const LETTER_PIXELS = 8.2;
const ROW_PIXELS = 16;
const LEAST_EDGE_PIXELS = 70;
const SEEN_SCORE = 0.2;

let [width, height] = [0, 0];

export const toPixels = ([x, y]) => [x * width, y * height];
export const apart = ([x1, y1], [x2, y2]) => Math.hypot(...toPixels([x1 - x2, y1 - y2]));
export const outlineOf = (shape) => (shape.kind === "crop" && isWhole(shape) ? corners(bounds(shape.points)) : shape.points);

const outline = (points) => `M${points.map(toPixels).join("L")}Z`;
const path = (kind, points) => svg("path", { class: kind, d: outline(points) });

function dot(kind, point, r) {
  const [cx, cy] = toPixels(point);
  return svg("circle", { class: kind, cx, cy, r });
}

// Kept inside the picture. `down` is in pixels.
function caption(kind, text, point, down = -9) {
  const short = text.length > MAX_CAPTION_LENGTH ? `${text.slice(0, MAX_CAPTION_LENGTH - 1)}…` : text;
  const [[x, y], half] = [toPixels(point), (short.length * LETTER_PIXELS) / 2];
  const place = { x: clamped(x, half + 2, width - half - 2), y: clamped(y + down, 10, height - 10) };
  return svg("text", { class: kind, ...place }, short);
}

// Square to the line, and named as the device names them: by the way a crossing goes in the picture.
function arrows({ points }, crop) {
  const [[x1, y1], [x2, y2]] = points.map((point) => toCrop(point, crop));
  const level = Math.abs(x2 - x1) >= Math.abs(y2 - y1);
  const [[fromX, fromY], [toX, toY]] = points.map(toPixels);
  const [[x, y], angle] = [toPixels(middle(points)), Math.atan2(toY - fromY, toX - fromX)];
  return [angle + Math.PI / 2, angle - Math.PI / 2].flatMap((way) => {
    const [across, down] = [Math.cos(way), Math.sin(way)];
    const name = level ? (down > 0 ? "down" : "up") : across > 0 ? "right" : "left";
    const transform = `translate(${x} ${y}) rotate(${(way * 180) / Math.PI})`;
    return [
      svg("path", { class: "arrow", d: "M0 0H24M17 -6L24 0L17 6", transform }),
      caption("lines", name, [(x + 46 * across) / width, y / height], 35 * down),
    ];
  });
}

function drawShape(shape, selected, crop) {
  const { kind, name, points } = shape;
  const top = points.reduce((one, other) => (other[1] < one[1] ? other : one));
  const label = kind === "lines" ? caption(kind, name, top, -14) : caption(kind, name, middle(points), -18);
  return svg(
    "g",
    { "data-shape": name || kind },
    path(`shape ${kind}${selected ? " selected" : ""}`, outlineOf(shape)),
    ...(isWhole(shape) ? [] : points.map((point) => dot("handle", point, 4))),
    ...(kind === "lines" && isWhole(shape) ? arrows(shape, crop) : []),
    label,
  );
}

// Where a shape can be held: its corners, the middle of each long edge, and its own middle.
export function handlesOf(shape, beingDrawn) {
  const handles = shape.points.map((point, index) => ({ role: "corner", point, index }));
  if (beingDrawn || !isWhole(shape)) return handles;
  for (const [index, edge] of isPolygon(shape) ? edges(shape.points).entries() : []) {
    if (apart(...edge) > LEAST_EDGE_PIXELS) handles.push({ role: "edge", point: between(...edge), index });
  }
  return [...handles, { role: "whole", point: middle(shape.points) }];
}

function drawHandle({ role, point, index }, corner) {
  const chosen = role === "corner" && index === corner;
  return dot(`handle ${role}${chosen ? " chosen" : ""}`, point, { corner: 7, edge: 4, whole: 8 }[role]);
}

function captionOf({ label, sub_label, score, sub_score, head, value }, unconfirmed) {
  const name = [head, sub_label ?? label].filter(Boolean).join(": ");
  const figure = value == null ? `${Math.round(100 * (sub_score ?? score))}%` : Number(value.toPrecision(4));
  return `${name.slice(0, MAX_CAPTION_LENGTH - 8)}${unconfirmed ? "?" : ""} ${figure}`;
}

function drawFindings({ findings, size, crop }, camera) {
  const placed = ([x, y]) => fromCrop([x / size[0], y / size[1]], crop);
  let row = 0;
  return findings.flatMap((finding, index) => {
    const { box, polygon, keypoints, track } = finding;
    const unconfirmed = camera.tracks && track == null;
    const kind = `finding${unconfirmed ? " unconfirmed" : ""}`;
    const text = captionOf(finding, unconfirmed);
    if (!box) return index < MAX_CAPTIONS ? [caption(kind, text, [0, 0], 12 + ROW_PIXELS * row++)] : [];
    const [x, y] = middle(corners(box));
    return [
      path(kind, (polygon ?? finding.corners ?? corners(box)).map(placed)),
      ...(keypoints ?? []).filter(({ score }) => score >= SEEN_SCORE).map((at) => dot("keypoint", placed([at.x, at.y]), 2.5)),
      dot("anchor", placed([x, camera.anchor === "bottom" ? box[3] : y]), 4.5),
      ...(index < MAX_CAPTIONS ? [caption(kind, text, placed([x, box[1]]))] : []),
    ];
  });
}

export function draw({ camera, sight, shapes, selected, handles, corner, cursor }) {
  ({ width, height } = byId("drawing").getBoundingClientRect());
  const crop = cropOf(shapes);
  const tiles = (sight?.tiles ?? []).map((box) => corners(box).map(([x, y]) => fromCrop([x / sight.size[0], y / sight.size[1]], crop)));
  show(byId("drawing"), [
    ...(crop ? [svg("path", { class: "shade", d: outline(corners(WHOLE)) + outline(corners(crop)) })] : []),
    ...tiles.map((points) => path("tile", points)),
    ...Object.entries(camera.privacy).flatMap(([name, points]) => [
      path("privacy", points),
      caption("privacy", `private: ${name}`, middle(points), 0),
    ]),
    ...shapes.map((shape) => drawShape(shape, shape === selected, crop)),
    ...(sight ? drawFindings(sight, camera) : []),
    ...handles.map((handle) => drawHandle(handle, corner)),
    ...(cursor ? [dot("cursor", cursor, 9), dot("cursor", cursor, 1)] : []),
  ]);
}
