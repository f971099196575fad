// A camera's edited settings as lines for the config file, and as a command.

import { NAMED } from "./change.js";

const NOT_TEXT_IN_YAML = /^(\d.*|true|false|null|yes|no|on|off)$/i;

const yamlKey = (name) => (NOT_TEXT_IN_YAML.test(name) ? `"${name}"` : name);
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function flow(value) {
  if (Array.isArray(value)) return `[${value.map(flow).join(", ")}]`;
  if (!(value instanceof Object)) return JSON.stringify(value);
  return `{${Object.entries(value).map(([key, item]) => `${key}: ${flow(item)}`).join(", ")}}`;
}

export function yamlFor(settings, indent) {
  const lines = [`crop: ${flow(settings.crop ?? null)}`];
  for (const kind of NAMED) {
    const keys = Object.keys(settings).filter((key) => key.startsWith(`${kind}.`));
    lines.push(keys.length ? `${kind}:` : `${kind}: {}`);
    lines.push(...keys.map((key) => `  ${yamlKey(key.split(".")[1])}: ${flow(settings[key])}`));
  }
  // In the file, ${NAME} would be read as a variable.
  return lines.map((line) => `${" ".repeat(indent)}${line.replace(/\$\{\w+\}/g, "$$$&")}\n`).join("");
}

export function commandFor(device, camera, change, before) {
  const assignments = Object.entries(change).map(([key, value]) => {
    // A pushed map is merged into the one below, so rules that no longer hold are deleted.
    const former = value?.points && before[key]?.points ? Object.keys(before[key]) : null;
    const whole = former ? { ...Object.fromEntries(former.map((rule) => [rule, null])), ...value } : value;
    return `--set ${shellWord(`cameras.${camera}.${key}=${flow(whole)}`)}`;
  });
  return [`edgesight push ${device} --key keys/edgesight.key`, ...assignments].join(" ");
}
