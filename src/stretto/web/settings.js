// The settings dialog. Only what the user has filled in is kept and sent.

import { byId, element } from "./dom.js";
import { recall, remember } from "./preferences.js";
import { server } from "./server.js";

const SAMPLERS = {
  temperature: { label: "Temperature", min: 0 },
  top_k: { label: "Top k", min: 0, step: 1 },
  top_p: { label: "Top p", min: 0, max: 1 },
  min_p: { label: "Min p", min: 0, max: 1 },
  repeat_penalty: { label: "Repeat penalty", min: 0 },
  presence_penalty: { label: "Presence penalty" },
  frequency_penalty: { label: "Frequency penalty" },
  dry_multiplier: { label: "DRY multiplier", min: 0 },
  xtc_probability: { label: "XTC probability", min: 0, max: 1 },
  max_tokens: { label: "Max tokens", min: -1, step: 1 },
  reasoning_budget_tokens: { label: "Reasoning budget", min: -1, step: 1 },
  seed: { label: "Seed", min: -1, step: 1 },
};
const RANDOM_SEED = 2 ** 32 - 1;

const dialog = byId("settings");
const form = dialog.querySelector("form");
const saved = () => recall("settings") ?? {};

export const systemPrompt = () => saved().system?.trim() ?? "";

export function requestFields() {
  const settings = saved();
  const given = Object.keys(SAMPLERS).filter((name) => settings[name]);
  const samplers = Object.fromEntries(given.map((name) => [name, Number(settings[name])]));
  return { ...samplers, ...extraFields(settings.extra ?? "") };
}

function extraFields(text) {
  const fields = JSON.parse(text.trim() || "{}");
  if (fields?.constructor !== Object) throw new Error("it must be in braces");
  return fields;
}

function checkExtraFields() {
  const field = form.elements.extra;
  try {
    extraFields(field.value);
    field.setCustomValidity("");
  } catch (error) {
    field.setCustomValidity(`This is not a JSON object: ${error.message}`);
  }
}

function shownDefault(name) {
  const value = server.props?.default_generation_settings?.params[name];
  if (name === "seed" && value === RANDOM_SEED) return "random";
  return value === -1 ? "no limit" : (value ?? "");
}

function open() {
  form.reset();
  for (const [name, value] of Object.entries(saved())) {
    if (form.elements[name]) form.elements[name].value = value;
  }
  for (const name in SAMPLERS) form.elements[name].placeholder = shownDefault(name);
  byId("forget-key").hidden = !recall("key");
  dialog.showModal();
}

const applyTheme = () => (document.documentElement.style.colorScheme = saved().theme ?? "");

for (const [name, { label, ...limits }] of Object.entries(SAMPLERS)) {
  const input = element("input", { name, type: "number", step: "any", ...limits });
  byId("samplers").append(element("label", {}, label, input));
}
form.elements.extra.oninput = checkExtraFields;
form.onreset = () => form.elements.extra.setCustomValidity("");
form.onsubmit = () => {
  remember("settings", Object.fromEntries(new FormData(form)));
  applyTheme();
};
byId("open-settings").onclick = open;
byId("cancel-settings").onclick = () => dialog.close();
byId("forget-key").onclick = () => {
  remember("key", null);
  location.reload();
};
applyTheme();
