// Asks the device for its status and its picture, but only while someone can see the page.

import { byId, html, say, show } from "./dom.js";
import { aim } from "./editor.js";
import { showHealth, showStatus } from "./panels.js";

const STATUS_MS = 1000;
const PICTURE_MS = 200;
const RETRY_MS = 1000;
const TIMEOUT_MS = 15000;

let status = null;
let camera = location.hash.slice(1);
let tool = "watch";

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

function request(path) {
  // Without any user name and password in the page's own address, which fetch refuses.
  const url = new URL(path, location.origin + location.pathname);
  return fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
}

async function repeat(step, interval) {
  for (;;) {
    while (document.hidden) {
      await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
    }
    const [worked] = await Promise.all([step(), sleep(interval)]);
    if (!worked) await sleep(RETRY_MS);
  }
}

function render() {
  if (!status) return;
  const names = Object.keys(status.cameras);
  if (!names.includes(camera)) camera = names[0] ?? "";
  const button = (name) => html("button", { value: name, "aria-pressed": name === camera }, name);
  byId("cameras").hidden = names.length < 2;
  show(byId("cameras"), names.map(button));
  for (const choice of byId("tools").children) {
    choice.setAttribute("aria-pressed", choice.value === tool);
  }
  aim({ device: status.state.device, camera, tool, crop: status.cameras[camera]?.crop });
  showStatus(status, camera);
}

async function refreshStatus() {
  try {
    status = await (await request("status.json")).json();
  } catch {
    showHealth("lost", "Unreachable");
    return false;
  }
  render();
  return true;
}

function pictureAddress() {
  const view = tool === "crop" ? "uncropped" : "annotated";
  return `picture.jpg?${new URLSearchParams({ camera, view })}`;
}

async function showPicture(blob) {
  const picture = byId("picture");
  const previous = picture.src;
  picture.src = URL.createObjectURL(blob);
  URL.revokeObjectURL(previous);
  await picture.decode();
  byId("frame").style.setProperty("--aspect", picture.naturalWidth / picture.naturalHeight);
  picture.hidden = false;
}

async function refreshPicture() {
  if (!status) return true;
  const address = pictureAddress();
  let trouble = camera ? null : "This device has no camera.";
  try {
    if (camera) {
      const response = await request(address);
      const blob = await response.blob();
      if (address !== pictureAddress()) return true;
      if (response.ok) await showPicture(blob);
      else trouble = await blob.text();
    }
  } catch {
    trouble = "The device does not answer. Trying again.";
  }
  say("notice", trouble);
  return !trouble;
}

function onChoice(id, choose) {
  byId(id).addEventListener("click", ({ target }) => {
    if (!target.value) return;
    const before = pictureAddress();
    choose(target.value);
    // Points drawn on the old view would be fractions of the wrong picture.
    if (pictureAddress() !== before) byId("picture").hidden = true;
    render();
  });
}

onChoice("tools", (chosen) => (tool = chosen));
onChoice("cameras", (chosen) => {
  camera = chosen;
  location.replace(`#${chosen}`);
});
repeat(refreshStatus, STATUS_MS);
repeat(refreshPicture, PICTURE_MS);
