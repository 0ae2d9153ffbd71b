// Calls the server that served this page, and asks for an API key when it wants one.

import { byId } from "./dom.js";
import { recall, remember } from "./preferences.js";

let asking = null;
let wasDeclined = false; // after which only sending a message asks again, and polling does not

export async function get(route, query = {}) {
  return (await call(address(route, query))).json();
}

/** Yields the data of each server-sent event. */
export async function* stream(route, query, body, signal) {
  const options = { method: "POST", body: JSON.stringify(body), signal };
  const response = await call(address(route, query), options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection to the server was lost.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const data = JSON.parse(line.slice("data: ".length));
      if (data.error) throw new Error(data.error.message);
      yield data;
    }
  }
}

async function call(url, options = {}) {
  const key = recall("key");
  const headers = { "Content-Type": "application/json" };
  if (key) headers["X-Api-Key"] = utf8Bytes(key); // a proxy's own login may need Authorization
  const response = await fetch(url, { ...options, headers }).catch(() => {
    throw Object.assign(new Error("The server cannot be reached."), { passing: true });
  });
  if (response.ok) return response;
  const mayAsk = response.status === 401 && (!wasDeclined || options.method === "POST");
  if (mayAsk && (await (asking ??= askForKey(key)))) return call(url, options);
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { passing: response.status === 503 });
}

const address = (route, query) => `${route}?${new URLSearchParams(query)}`;
const utf8Bytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/** Resolves to whether one was given. */
function askForKey(refused) {
  const dialog = byId("key");
  const field = dialog.querySelector("input");
  byId("key-hint").textContent = refused
    ? "The server refused that key."
    : "Enter a key that was given to --api-key. This browser keeps it.";
  field.value = dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      if (dialog.returnValue) remember("key", field.value.trim());
      [asking, wasDeclined] = [null, !dialog.returnValue];
      resolve(!wasDeclined);
    };
  });
}
