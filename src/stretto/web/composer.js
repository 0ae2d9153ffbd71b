// The box in which the next message is written, and the ways to attach a file.

import { previews, readAttachment } from "./attachments.js";
import { byId, element, report } from "./dom.js";
import { startRecording } from "./recorder.js";

const hasKeyboard = matchMedia("(pointer: fine)");
const form = byId("composer");
const draft = byId("draft");
const pending = [];
let endRecording = null;

export const focusDraft = () => hasKeyboard.matches && draft.focus();

export function showReplying(isReplying) {
  const hadFocus = [byId("send"), byId("stop")].includes(document.activeElement);
  byId("send").hidden = isReplying;
  byId("stop").hidden = !isReplying;
  if (hadFocus) focusDraft();
}

export function onMessage(send) {
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (endRecording) await toggleRecording();
    if (byId("send").hidden || !(draft.value.trim() || pending.length)) return;
    send({ role: "user", content: draft.value, attachments: pending.splice(0) });
    draft.value = "";
    fit(draft);
    drawPending();
  };
}

/** A field that grows with its text, and in which Enter submits unless Shift is held. */
export function messageField(field = element("textarea", { dir: "auto", rows: 1 })) {
  field.oninput = field.onfocus = () => fit(field);
  field.onkeydown = (event) => {
    const isComposing = event.isComposing || event.keyCode === 229; // the latter in Safari
    if (event.key !== "Enter" || event.shiftKey || isComposing) return;
    if (!hasKeyboard.matches && !event.ctrlKey && !event.metaKey) return; // a phone has no Shift
    event.preventDefault();
    field.form.requestSubmit();
  };
  return field;
}

function fit(field) {
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight}px`;
}

const drawPending = () => byId("pending").replaceChildren(...previews(pending, focusDraft));

async function attach(files) {
  for (const file of [...files]) {
    await readAttachment(file).then((attachment) => pending.push(attachment), report);
  }
  drawPending();
  focusDraft();
}

async function toggleRecording() {
  const [button, end] = [byId("record"), endRecording];
  if (button.ariaBusy === "true") return; // the browser may be asking for permission
  [button.ariaBusy, endRecording] = [true, null];
  try {
    if (end) await attach([await end()]);
    else endRecording = await startRecording();
  } catch (error) {
    report(error);
  }
  Object.assign(button, { ariaBusy: false, ariaPressed: Boolean(endRecording) });
}

messageField(draft);
byId("record").onclick = toggleRecording;
byId("attach").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  attach(target.files);
  target.value = ""; // so that the same file can be chosen again
};
draft.onpaste = (event) => {
  const { files, types } = event.clipboardData;
  // Office programs put a picture of the text beside the text.
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attach(files);
};
document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  form.classList.add("dropping");
};
document.ondragleave = () => form.classList.remove("dropping");
document.ondrop = (event) => {
  form.classList.remove("dropping");
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  attach(event.dataTransfer.files);
};
