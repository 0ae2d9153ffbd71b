// Builds elements. Strings become text nodes, so nothing on this page is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

export function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function icon(name) {
  const drawing = shape("use", { href: `web/icons.svg#${name}` });
  return shape("svg", { class: "glyph", "aria-hidden": true }, drawing);
}

export function iconButton(name, label, onclick) {
  const properties = { type: "button", className: "icon", title: label, ariaLabel: label, onclick };
  return element("button", properties, icon(name));
}

export function copyButton(label, text) {
  const button = iconButton("copy", label, async () => {
    await copy(text());
    button.replaceChildren(icon("check"));
    button.focus();
    setTimeout(() => button.replaceChildren(icon("copy")), 1500);
  });
  return button;
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page from another machine over plain HTTP has no clipboard API.
  const field = element("textarea", { value: text, className: "unseen" });
  document.body.append(field);
  field.select();
  document.execCommand("copy");
  field.remove();
}

export function notify(text, { failed = false } = {}) {
  const notice = byId("notice");
  notice.firstElementChild.textContent = text;
  notice.lastElementChild.onclick = () => (notice.hidden = true);
  notice.classList.toggle("failed", failed);
  notice.hidden = false;
  clearTimeout(notice.timer);
  if (!failed) notice.timer = setTimeout(() => (notice.hidden = true), 4000);
}

export const report = (error) => notify(error.message, { failed: true });

export const number = (value, digits = 0) =>
  value.toLocaleString("en", { maximumFractionDigits: digits });

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
