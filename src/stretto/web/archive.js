// Conversations as a file. Importing adds all of a file or nothing, and never replaces.

import { element } from "./dom.js";
import * as store from "./store.js";

const FORMAT = "stretto-conversations";
const VERSION = 1;
const LARGEST_MIB = 500; // about the longest string that a browser can hold

// A check takes a value and its place in the file, and throws if the value does not fit.
const must = (expected, fits) => (value, place) => {
  if (!fits(value)) throw new Error(`${place} must be ${expected}`);
};
const text = must("text", (value) => typeof value === "string");
const amount = must("a number", Number.isFinite);
const matching = (expected, pattern) =>
  must(expected, (value) => typeof value === "string" && pattern.test(value));
const optional = (check) => (value, place) => value === undefined || check(value, place);
const listOf = (check) => (value, place) => {
  must("a list", Array.isArray)(value, place);
  value.forEach((item, index) => check(item, `${place}[${index}]`));
};
const objectOf = (checks) => (value, place) => {
  must("an object", (given) => given?.constructor === Object)(value, place);
  for (const [key, check] of Object.entries(checks)) check(value[key], `${place}.${key}`);
};

const attachment = objectOf({
  name: text,
  url: matching("a data URL of an image, a sound or a video", /^data:(image|audio|video)\//),
});
const call = objectOf({ id: text, name: text, arguments: text, result: optional(text) });
const timings = objectOf({
  cache_n: amount,
  prompt_n: amount,
  prompt_ms: amount,
  predicted_n: amount,
  predicted_per_second: amount,
  draft_n: optional(amount),
  draft_n_accepted: optional(amount),
});
const message = objectOf({
  role: matching("user or assistant", /^(user|assistant)$/),
  content: text,
  attachments: optional(listOf(attachment)),
  reasoning: optional(text),
  calls: optional(listOf(call)),
  model: optional(text),
  timings: optional(timings),
  ending: optional(text),
  error: optional(text),
});
const conversation = objectOf({
  id: matching("letters, digits, - or _", /^[\w-]+$/),
  title: text,
  updated: amount,
  messages: listOf(message),
});

export async function exportAll() {
  const archive = { format: FORMAT, version: VERSION, conversations: await store.readAll() };
  const href = URL.createObjectURL(new Blob([JSON.stringify(archive, null, 1)]));
  const download = `stretto-${new Date().toISOString().slice(0, 10)}.json`;
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Returns how many conversations were new. One that differs from its namesake becomes a copy. */
export async function importFile(file) {
  try {
    const conversations = await parse(file);
    const known = await store.readAll();
    const ids = new Set(known.map((each) => each.id));
    const seen = new Set(known.map(fingerprint));
    const added = [];
    for (const each of conversations) {
      if (seen.has(fingerprint(each))) continue;
      const id = ids.has(each.id) ? store.newId() : each.id;
      added.push({ ...each, id });
      ids.add(id);
    }
    await store.write(...added);
    return added.length;
  } catch (error) {
    throw new Error(`Nothing was imported from ${file.name}: ${error.message}.`);
  }
}

const fingerprint = ({ title, updated, messages }) => JSON.stringify([title, updated, messages]);

async function parse(file) {
  if (file.size > LARGEST_MIB * 2 ** 20) throw new Error(`it is larger than ${LARGEST_MIB} MiB`);
  const archive = await new Response(file).json().catch(() => {
    throw new Error("it is not valid JSON");
  });
  if (archive?.format !== FORMAT) throw new Error("it was not exported by this page");
  if (archive.version !== VERSION) {
    throw new Error(`it has version ${archive.version}, and this page reads version ${VERSION}`);
  }
  listOf(conversation)(archive.conversations, "conversations");
  return archive.conversations;
}
