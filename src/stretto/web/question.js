// A message of the user's, and the form that edits it.

import { previews } from "./attachments.js";
import { messageField } from "./composer.js";
import { copyButton, element, iconButton } from "./dom.js";

/** `later` is how many messages follow it; `onEdit` takes what replaces it and them. */
export function questionView(message, { later, onEdit }) {
  const view = element("article", { className: "question", ariaLabel: "You" });
  const edit = iconButton("edit", "Edit", () => {
    view.replaceChildren(editor(message, later, onEdit, cancel));
    view.querySelector("textarea").focus();
  });
  const parts = [
    element("div", { className: "attachments" }, previews(message.attachments ?? [])),
    element("p", { className: "bubble", dir: "auto" }, message.content),
    element("footer", {}, copyButton("Copy message", () => message.content), edit),
  ];
  const cancel = () => {
    view.replaceChildren(...parts);
    edit.focus();
  };
  view.append(...parts);
  return view;
}

function editor(message, later, onEdit, cancel) {
  const attachments = [...(message.attachments ?? [])];
  const field = Object.assign(messageField(), { value: message.content, ariaLabel: "Edit message" });
  const warning = later > 1 ? `Sending replaces the ${later} messages below.` : "";
  const onsubmit = (event) => {
    event.preventDefault();
    if (field.value.trim() || attachments.length) {
      onEdit({ role: "user", content: field.value, attachments });
    }
  };
  const onkeydown = (event) => {
    if (event.key !== "Escape") return;
    event.stopPropagation(); // or it would stop the reply too
    cancel();
  };
  return element(
    "form",
    { className: "editor", onsubmit, onkeydown },
    element("div", { className: "attachments" }, previews(attachments, () => field.focus())),
    field,
    element(
      "div",
      { className: "choices" },
      element("small", {}, warning),
      element("button", { className: "button", type: "button", onclick: cancel }, "Cancel"),
      element("button", { className: "button primary" }, "Send"),
    ),
  );
}
