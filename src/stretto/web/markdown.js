// Markdown as DOM nodes. Only marked's lexer is used: HTML in a reply is shown as text.

import { copyButton, element } from "./dom.js";
import { coloured } from "./syntax.js";
import { Lexer } from "./vendor/marked.esm.js";

const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
const ENTITY = /&(?:#(\d{1,7})|#x([\da-f]{1,6})|([a-z]+));/gi;
// Only an HTML parser knows them all; the others stay as they were written.
const NAMED = new Map(
  Object.entries({ amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\xa0" }),
);
const sources = new WeakMap();

export function drawMarkdown(parent, text) {
  try {
    drawBlocks(parent, Lexer.lex(text, { gfm: true, breaks: true }));
  } catch {
    parent.replaceChildren(literal({ raw: text, block: true })); // nested deeper than the stack
  }
}

/** Leaves alone those that are unchanged, so that a selection outlasts streaming. */
function drawBlocks(parent, tokens) {
  const blocks = tokens.filter(({ type }) => type !== "space" && type !== "def");
  blocks.forEach((token, index) => {
    const old = parent.childNodes[index];
    const source = token.raw.includes("[") ? JSON.stringify(token) : token.raw; // links resolve late
    if (old && sources.get(old) === source) return;
    const drawn = node(token);
    sources.set(drawn, source);
    if (old) old.replaceWith(drawn);
    else parent.append(drawn);
  });
  while (parent.childNodes.length > blocks.length) parent.lastChild.remove();
}

const nodes = (tokens) => tokens.map(node);
const wrapped = (tag) => (token) => element(tag, {}, nodes(token.tokens));
const node = (token) => (KINDS[token.type] ?? literal)(token);

const KINDS = {
  space: () => "",
  def: () => "",
  paragraph: (token) => element("p", { dir: "auto" }, nodes(token.tokens)),
  heading: (token) => wrapped(`h${Math.min(token.depth + 1, 6)}`)(token), // h1 is the page's
  blockquote: wrapped("blockquote"),
  hr: () => element("hr"),
  code: (token) => codeBlock(token.text, token.lang?.split(/\s/)[0]),
  list: ({ ordered, start, items }) =>
    ordered ? element("ol", { start }, nodes(items)) : element("ul", {}, nodes(items)),
  list_item: wrapped("li"),
  checkbox: ({ checked }) => element("input", { type: "checkbox", checked, disabled: true }),
  table,
  strong: wrapped("strong"),
  em: wrapped("em"),
  del: wrapped("del"),
  br: () => element("br"),
  codespan: (token) => element("code", {}, token.text),
  escape: (token) => token.text,
  text: (token) => (token.tokens ? wrapped("span")(token) : decoded(token.raw)),
  link: (token) => link(token, nodes(token.tokens)),
  // Loading it would tell its host whatever the model had put into the address.
  image: (token) => link(token, `Image: ${token.text || token.href}`),
};

function literal({ raw, block }) {
  if (block) return element("p", { className: "literal" }, raw.trimEnd());
  return /^<br\s*\/?>$/i.test(raw) ? element("br") : raw; // a table's cell has no other break
}

function link({ href, raw }, label) {
  if (!SAFE_LINK.test(href)) return raw;
  href = decoded(href);
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}

export function codeBlock(text, language = "", title = language) {
  const caption = element("span", {}, title);
  return element(
    "figure",
    { className: "code" },
    element("figcaption", {}, caption, copyButton("Copy code", () => text)),
    element("pre", {}, element("code", {}, coloured(text, language))),
  );
}

function table({ header, rows, align }) {
  const cell = (tag) => (content, column) =>
    element(tag, { className: align[column] ?? "" }, nodes(content.tokens));
  const head = element("thead", {}, element("tr", {}, header.map(cell("th"))));
  const body = element("tbody", {}, rows.map((row) => element("tr", {}, row.map(cell("td")))));
  return element("div", { className: "table" }, element("table", {}, head, body));
}

function decoded(text) {
  return text.replace(ENTITY, (whole, decimal, hex, name) => {
    if (name) return NAMED.get(name) ?? whole;
    const point = decimal ? Number(decimal) : parseInt(hex, 16);
    return point > 0 && point <= 0x10ffff ? String.fromCodePoint(point) : whole;
  });
}
