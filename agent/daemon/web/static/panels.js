// The text around the picture: health, what is in view, and recent events.

import { byId, html, show } from "./dom.js";

function duration(seconds) {
  for (const [size, unit] of [[86400, "days"], [3600, "h"], [60, "min"]]) {
    if (seconds >= 2 * size) return `${Math.round(seconds / size)} ${unit}`;
  }
  return `${Math.round(seconds)} s`;
}

const joined = (...parts) => parts.filter(Boolean).join(" · ");
const measure = (value, unit, digits = 0) => value != null && `${value.toFixed(digits)} ${unit}`;

function showRows(id, rows) {
  const known = rows.filter(([, value]) => value);
  show(byId(id), known.flatMap(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]));
}

export function showHealth(kind, text) {
  byId("health").className = `badge ${kind}`;
  show(byId("health"), [new Text(text)]);
  document.body.classList.toggle("stale", kind === "lost");
}

function showFacts(state, name) {
  const camera = state.cameras[name] ?? {};
  const model = state.models[camera.model] ?? {};
  showRows("facts", [
    ["Camera", joined(camera.state, camera.size?.join(" × "))],
    ["Rate", joined(measure(camera.fps, "fps", 1), measure(camera.latency_ms, "ms latency"))],
    ["Model", joined(camera.model, model.state === "running" ? model.task : model.state) || "none yet"],
    ["Runs on", joined(model.accelerator, model.variant, measure(model.inference_ms, "ms", 1))],
    ["Outbox", `${state.outbox.depth} waiting · ${state.outbox.dropped} dropped`],
    ["Temperature", measure(state.temperature_c, "°C")],
    ["Config version", String(state.config_version)],
    ["Up for", duration(state.uptime_ms / 1000)],
  ]);
}

function counted(counts) {
  const seen = Object.entries(counts).filter(([, count]) => count);
  return seen.map(([label, count]) => `${count} × ${label}`).join(", ");
}

function showScene(summary, task) {
  if (!summary?.available) return showRows("scene", [["Whole picture", "unavailable"]]);
  const crossings = (counts) => joined(...Object.entries(counts).map(([way, n]) => `${n} ${way}`));
  showRows("scene", [
    ["Whole picture", (task === "classification" ? summary.label : counted(summary.counts)) || "nothing"],
    ...Object.entries(summary.zones).map(([zone, counts]) => [zone, counted(counts) || "empty"]),
    ...Object.entries(summary.lines).map(([line, counts]) => [line, crossings(counts)]),
  ]);
}

function eventRow(event, withCamera) {
  const detail = joined(
    withCamera && event.camera,
    event.sub_label,
    event.zone,
    event.line && `${event.line} ${event.direction}`,
    event.previous && `was ${event.previous}`,
    event.duration != null && duration(event.duration),
  );
  const clock = new Date(event.time).toLocaleTimeString([], { hourCycle: "h23" });
  return html(
    "li",
    {},
    html("span", { class: `badge ${event.type}` }, event.type),
    html("span", {}, event.label ?? "nothing", html("small", { class: "quiet" }, detail)),
    html("time", { datetime: event.time }, clock),
  );
}

export function showStatus({ state, cameras, summaries, events }, camera) {
  document.title = `${state.device} · edgesight`;
  show(byId("device"), [new Text(state.device)]);
  showHealth(state.health, state.health === "ok" ? "Healthy" : "Degraded");
  byId("problems").hidden = !state.problems.length;
  show(byId("problems"), state.problems.map((problem) => html("li", {}, problem)));
  showFacts(state, camera);
  showScene(summaries[camera], state.models[state.cameras[camera]?.model]?.task);
  const rows = events.map((event) => eventRow(event, Object.keys(cameras).length > 1));
  show(byId("events"), rows.length ? rows : [html("li", { class: "quiet" }, "None yet")]);
}
