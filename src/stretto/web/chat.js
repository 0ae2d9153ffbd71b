// The open conversation, and the replies that are being written to it or to others.

import { complete } from "./completion.js";
import { focusDraft, onMessage, showReplying } from "./composer.js";
import { byId, report } from "./dom.js";
import { questionView } from "./question.js";
import { replyView } from "./reply.js";
import { lookAtServer, server } from "./server.js";
import { drawSidebar } from "./sidebar.js";
import * as store from "./store.js";

const SAVE_EVERY_MS = 2000; // the most that a reload in mid-reply loses
const TITLE_LENGTH = 80;

const runs = new Map(); // by the id of their conversation
const scroller = byId("scroller");
let current = blank();
let follows = true; // the view keeps to the end, until the user scrolls away
let frame = 0;

export const isReplying = () => runs.size > 0;

function blank() {
  return { id: store.newId(), title: "", updated: 0, messages: [] };
}

export async function openConversation(id) {
  const address = location.hash;
  const found = id && (runs.get(id)?.conversation ?? (await store.read(id).catch(report)));
  if (location.hash !== address) return;
  current = found || blank();
  follows = true;
  draw();
  focusDraft();
}

/** Takes up what another tab has written, so that this one does not save over it. */
export async function catchUp() {
  const { id, updated } = current;
  if (!updated || runs.has(id)) return;
  const stored = await store.read(id);
  if (id !== current.id || runs.has(id) || !(stored?.updated > current.updated)) return;
  current = stored;
  draw();
}

export async function deleteConversation(id) {
  runs.get(id)?.controller.abort();
  runs.delete(id);
  await store.remove(id);
  if (location.hash === `#chat/${id}`) location.hash = "";
}

/** Replaces the messages from `index` on, and has the model reply. */
async function continueFrom(index, ...messages) {
  const conversation = current;
  const history = [...conversation.messages.slice(0, index), ...messages];
  const reply = { role: "assistant", content: "" };
  const run = { conversation, controller: new AbortController(), isSaved: true };
  const isLatest = () => runs.get(conversation.id) === run;
  runs.get(conversation.id)?.controller.abort();
  runs.set(conversation.id, run);
  Object.assign(conversation, { messages: [...history, reply], title: titleOf(history) });
  window.history.replaceState(null, "", `#chat/${conversation.id}`);
  save(conversation);
  follows = true;
  draw();
  focusDraft();
  const saving = setInterval(() => {
    if (isLatest() && !run.isSaved) store.write(conversation).catch(report);
    run.isSaved = true;
  }, SAVE_EVERY_MS);
  try {
    await complete(history, reply, run.controller.signal, (progress) => {
      Object.assign(run, { progress: progress ?? run.progress, isSaved: false });
      frame ||= requestAnimationFrame(drawRunning);
    });
  } catch (error) {
    if (run.controller.signal.aborted) reply.ending = "stopped";
    else Object.assign(reply, { ending: "error", error: error.message });
  }
  clearInterval(saving);
  if (!isLatest()) return;
  await save(conversation);
  if (isLatest()) runs.delete(conversation.id);
  if (conversation === current && !runs.has(current.id)) drawFinished(reply);
  if (server.isRouter || !server.props || reply.model !== server.model) lookAtServer();
}

function titleOf([first]) {
  const text = first?.content.trim() || first?.attachments?.[0]?.name || "Untitled";
  return [...text.slice(0, 4 * TITLE_LENGTH).replace(/\s+/g, " ")].slice(0, TITLE_LENGTH).join("");
}

function save(conversation) {
  conversation.updated = Date.now();
  return store.write(conversation).then(drawSidebar).catch(report);
}

function draw() {
  const { messages, id, title } = current;
  byId("messages").replaceChildren(...messages.map(view));
  byId("welcome").hidden = messages.length > 0;
  document.title = title ? `${title} · Stretto` : "Stretto";
  showReplying(runs.has(id));
  keepToEnd();
}

function view(message, index, messages) {
  const later = messages.length - index - 1;
  if (message.role === "user") {
    return questionView(message, { later, onEdit: (edited) => continueFrom(index, edited) });
  }
  const onResults = (results) => {
    const calls = message.calls.map((call, at) => ({ ...call, result: results[at] }));
    continueFrom(index, { ...message, calls });
  };
  const drawn = replyView(message, later ? {} : { onRegenerate: () => continueFrom(index), onResults });
  drawn.update(later ? undefined : runs.get(current.id));
  return drawn;
}

function drawRunning() {
  frame = 0;
  if (runs.has(current.id)) byId("messages").lastChild.update(runs.get(current.id));
}

function drawFinished(reply) {
  byId("messages").lastChild.update();
  byId("announcer").textContent = reply.content;
  showReplying(false);
}

function keepToEnd() {
  if (follows) scroller.scrollTop = scroller.scrollHeight;
}

let lastTop = 0;
scroller.onscroll = () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  const isAtEnd = scrollHeight - scrollTop - clientHeight < 8;
  follows = isAtEnd || (follows && scrollTop >= lastTop);
  lastTop = scrollTop;
};
// Unfolding makes it grow too, and should not carry the fold out of sight.
byId("messages").onclick = ({ target }) => {
  if (target.closest("summary") && !runs.has(current.id)) follows = false;
};
const growth = new ResizeObserver(keepToEnd);
growth.observe(byId("messages"));
growth.observe(scroller);

const stop = () => runs.get(current.id)?.controller.abort();
byId("stop").onclick = stop;
document.addEventListener("keydown", ({ key, isComposing }) => {
  const isCovered = byId("chat").hidden || document.querySelector("dialog[open], :popover-open");
  if (key === "Escape" && !isComposing && !isCovered) stop();
});
onMessage((message) => continueFrom(current.messages.length, message));
