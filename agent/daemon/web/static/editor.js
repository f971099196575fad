// Drawing a zone, a line or a crop over the picture, with a mouse or a finger.

import { byId, say, svg } from "./dom.js";
import { box, snippet } from "./snippet.js";

const MAX_POINTS = { watch: 0, zone: 256, line: 2, crop: 2 };
const HINTS = {
  watch: "Choose Zone, Line or Crop and draw on the picture to get its settings.",
  zone: "Tap each corner of the zone, around the ground that things stand on. Drag a corner to move it.",
  line: "Drag across the path that things take. Crossings are counted in each direction.",
  crop: "Drag over the part the model should see. Crop first: zones and lines follow the crop.",
};
const DRAG_PIXELS = 10;
const EDGE_PIXELS = 8;

const surface = byId("drawing");
let target = { device: "", camera: "", tool: "watch", crop: null };
let points = [];
let gesture = null;

const toPixels = ([x, y]) => [x * surface.clientWidth, y * surface.clientHeight];

function apart(first, second) {
  return Math.hypot(...toPixels([first[0] - second[0], first[1] - second[1]]));
}

// A point near an edge lands on it: boxes often end exactly there.
function fraction(offset, length) {
  if (offset < EDGE_PIXELS) return 0;
  return offset > length - EDGE_PIXELS ? 1 : Math.round((1000 * offset) / length) / 1000;
}

function pointOf(event) {
  const { left, top, width, height } = surface.getBoundingClientRect();
  return [fraction(event.clientX - left, width), fraction(event.clientY - top, height)];
}

function rectangle([left, top, right, bottom]) {
  const corners = [[left, top], [right, top], [right, bottom], [left, bottom]];
  return `M${corners.map(toPixels).join("L")}Z`;
}

// Names each side of a line as the device does: by the way a crossing to it goes in the picture.
function directions([[x1, y1], [x2, y2]]) {
  const level = Math.abs(x2 - x1) >= Math.abs(y2 - y1);
  const [x, y] = toPixels([(x1 + x2) / 2, (y1 + y2) / 2]);
  const sides = level ? [["↑ up", 0, -24], ["↓ down", 0, 24]] : [["← left", -44, 0], ["right →", 48, 0]];
  return sides.map(([name, across, down]) => svg("text", { x: x + across, y: y + down }, name));
}

function shapes() {
  const pixels = points.map(toPixels);
  if (points.length < 2) return [];
  if (target.tool === "crop") {
    const kept = rectangle(box(points));
    const shade = svg("path", { class: "shade", d: rectangle([0, 0, 1, 1]) + kept });
    return [shade, svg("path", { class: "outline", d: kept })];
  }
  const shape = svg("polygon", { class: "shape", points: pixels.join(" ") });
  return target.tool === "line" ? [shape, ...directions(points)] : [shape];
}

function render() {
  const present = target.tool === "crop" && target.crop;
  surface.replaceChildren(
    ...(present ? [svg("path", { class: "present", d: rectangle(present) })] : []),
    ...shapes(),
    ...points.map(toPixels).map(([cx, cy]) => svg("circle", { class: "handle", cx, cy, r: 7 })),
  );
  const { yaml, push, warning } = snippet({ ...target, name: byId("name").value.trim(), points });
  say("warning", gesture ? null : warning);
  say("yaml", yaml);
  say("push", push);
  byId("snippets").hidden = !yaml;
  byId("undo").disabled = byId("clear").disabled = !points.length;
}

function setPoints(newPoints) {
  points = newPoints;
  gesture = null;
  render();
}

// Says what is being drawn, and on which camera. A new tool or camera starts afresh.
export function aim(newTarget) {
  if (JSON.stringify(newTarget) === JSON.stringify(target)) return;
  const { tool, camera } = target;
  target = newTarget;
  surface.classList.toggle("active", target.tool !== "watch");
  byId("editor").hidden = target.tool === "watch";
  byId("naming").hidden = target.tool === "crop";
  byId("hint").textContent = HINTS[target.tool];
  if (target.tool !== tool) byId("name").value = `${target.tool}1`;
  setPoints(target.tool === tool && target.camera === camera ? points : []);
}

surface.addEventListener("pointerdown", (event) => {
  if (!event.isPrimary || event.button !== 0) return;
  const point = pointOf(event);
  const reach = event.pointerType === "mouse" ? 10 : 22;
  let index = points.findLastIndex((other) => apart(other, point) < reach);
  const isNew = index < 0;
  if (isNew) {
    if (points.length === MAX_POINTS[target.tool]) {
      if (target.tool === "zone") return;
      points = [];
    }
    index = points.push(point) - 1;
  }
  // A line or a crop is two taps or one drag, which pulls its second point out of the first.
  gesture = { index, pulls: isNew && index === 0 && target.tool !== "zone" };
  surface.setPointerCapture(event.pointerId);
  render();
});

surface.addEventListener("pointermove", (event) => {
  if (!gesture || !event.isPrimary) return;
  const point = pointOf(event);
  if (gesture.pulls) {
    if (apart(points[0], point) < DRAG_PIXELS) return;
    gesture = { index: 1, pulls: false };
  }
  points[gesture.index] = point;
  render();
});

for (const type of ["pointerup", "pointercancel"]) {
  surface.addEventListener(type, (event) => event.isPrimary && setPoints(points));
}
new ResizeObserver(render).observe(byId("frame"));
byId("name").addEventListener("input", render);
byId("undo").addEventListener("click", () => setPoints(points.slice(0, -1)));
byId("clear").addEventListener("click", () => setPoints([]));

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", () => {
    // navigator.clipboard exists only on HTTPS and localhost, and a phone uses neither.
    getSelection().selectAllChildren(byId(button.dataset.copy));
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}
