// Code in colour, as DOM nodes. Only highlight.js's tree of tokens is used, not its HTML.

import { element } from "./dom.js";
import highlighter from "./vendor/highlight.min.js";

const LONGEST = 20_000; // characters; a block is coloured anew for each frame while it streams

export function coloured(text, language) {
  if (text.length > LONGEST || !highlighter.getLanguage(language)) return text;
  return nodes(highlighter.highlight(text, { language })._emitter.root);
}

const nodes = ({ children }) => children.map((child) => (child.children ? span(child) : child));
const span = (token) => element("span", { className: classOf(token) }, nodes(token));
const classOf = ({ scope = "" }) => `syntax-${scope.split(".")[0]}`;
