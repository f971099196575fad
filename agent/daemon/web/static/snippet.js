// From drawn points, in fractions of the picture, to settings.

const NAME = /^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$/;
const NOT_TEXT_IN_YAML = /^(\d.*|true|false|null|yes|no|on|off)$/i;
const LEAST_SIZE = 0.01;

const key = (name) => (NOT_TEXT_IN_YAML.test(name) ? `"${name}"` : name);
const list = (items) => `[${items.map((item) => (Array.isArray(item) ? list(item) : item)).join(", ")}]`;

export function box([[x1, y1], [x2, y2]]) {
  return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
}

function area(points) {
  const doubled = points.reduce((sum, [x, y], index) => {
    const [nextX, nextY] = points[(index + 1) % points.length];
    return sum + x * nextY - nextX * y;
  }, 0);
  return Math.abs(doubled) / 2;
}

function complaint(tool, name, points) {
  if (tool !== "crop" && !NAME.test(name)) {
    return "A name has letters, digits, _ and -, and starts with a letter or a digit.";
  }
  const [left, top, right, bottom] = box(points);
  const tooSmall = {
    zone: area(points) < LEAST_SIZE ** 2,
    line: Math.hypot(right - left, bottom - top) < LEAST_SIZE,
    crop: Math.min(right - left, bottom - top) < LEAST_SIZE,
  };
  return tooSmall[tool] ? `This ${tool} is too small. Drag a point to widen it.` : null;
}

// Gives {yaml, push}, or {warning}, or nothing while the shape is unfinished.
export function snippet({ device, camera, tool, name, points }) {
  if (points.length < (tool === "zone" ? 3 : 2)) return {};
  const warning = complaint(tool, name, points);
  if (warning) return { warning };
  const path = ["cameras", camera, ...(tool === "crop" ? ["crop"] : [`${tool}s`, name])];
  const value = list(tool === "crop" ? box(points) : points);
  return {
    yaml: `${path.map((part, depth) => `${"  ".repeat(depth)}${key(part)}:`).join("\n")} ${value}\n`,
    push: `edgesight push ${device} --key edgesight.key --set '${path.join(".")}=${value}'`,
  };
}
