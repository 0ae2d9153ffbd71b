// A reply of the model's: its reasoning, text and tool calls, and what it cost.

import { copyButton, counted, element, iconButton, number } from "./dom.js";
import { codeBlock, drawMarkdown } from "./markdown.js";

const ENDINGS = { stopped: "Stopped", length: "Reached the token limit" };

/** Only the last reply is given `onRegenerate` and `onResults`. */
export function replyView(reply, { onRegenerate, onResults } = {}) {
  const thoughts = element("div", { className: "prose" });
  const label = element("summary");
  const reasoning = element("details", { className: "reasoning" }, label, thoughts);
  const answer = element("div", { className: "prose answer" });
  const calls = element("div", { className: "calls" });
  const problem = element("p", { className: "problem", role: "alert" });
  const facts = element("p", { className: "facts" });
  const footer = element(
    "footer",
    {},
    facts,
    copyButton("Copy reply", () => reply.content),
    onRegenerate && iconButton("regenerate", "Regenerate", onRegenerate),
  );
  const parts = [reasoning, answer, calls, problem, footer];
  const view = element("article", { className: "reply", ariaLabel: "Model" }, parts);

  /** `run` is given while the reply is being written. */
  view.update = (run) => {
    view.ariaBusy = Boolean(run);
    reasoning.hidden = !reply.reasoning;
    label.textContent = run && !reply.content && !reply.calls ? "Reasoning…" : "Reasoning";
    drawMarkdown(thoughts, reply.reasoning ?? "");
    drawMarkdown(answer, reply.content);
    drawCalls(calls, reply.calls ?? []);
    if (!run && onResults && reply.ending === "tool_calls" && reply.calls) {
      calls.after(resultsForm(reply.calls, onResults));
    }
    problem.textContent = reply.error ?? "";
    facts.title = reply.model ?? "";
    facts.replaceChildren(...factsOf(reply, run).map((fact) => element("span", {}, fact)));
  };
  return view;
}

function factsOf({ timings, ending }, run) {
  const remark = run ? "" : ending ? ENDINGS[ending] : "Interrupted";
  if (!timings) {
    if (!run) return remark ? [remark] : [];
    return [run.progress ? `Reading the prompt, ${number(run.progress * 100)}%` : "Waiting"];
  }
  const { cache_n, prompt_n, prompt_ms, predicted_n, predicted_per_second, draft_n } = timings;
  const time = prompt_ms < 1000 ? `${number(prompt_ms)} ms` : `${number(prompt_ms / 1000, 1)} s`;
  const accepted = number(timings.draft_n_accepted ?? 0);
  return [
    remark,
    predicted_per_second && `${number(predicted_per_second, 1)} tokens/s`,
    counted(predicted_n, "token"),
    `Prompt: ${number(cache_n)} of ${number(cache_n + prompt_n)} cached, ${time}`,
    `Drafted: ${draft_n ? `${accepted} of ${number(draft_n)} accepted` : "none"}`,
  ].filter(Boolean);
}

/** In place, so that a call that has been unfolded stays so. */
function drawCalls(parent, calls) {
  calls.forEach(({ name, arguments: json, result }, index) => {
    const fold = parent.children[index] ?? parent.appendChild(callFold(name));
    const blocks = [codeBlock(indented(json), "json", "arguments")];
    if (result !== undefined) blocks.push(codeBlock(result, "", "result"));
    fold.lastChild.replaceChildren(...blocks);
  });
}

function callFold(name) {
  const summary = element("summary", {}, "Call to ", element("code", {}, name));
  return element("details", {}, summary, element("div", { className: "prose" }));
}

function indented(json) {
  const exactly = (_, value, { source }) => (source ? JSON.rawJSON(source) : value); // long numbers
  try {
    return JSON.stringify(JSON.parse(json, exactly), null, 2);
  } catch {
    return json;
  }
}

/** The page runs no tools, but its user may play them. */
function resultsForm(calls, onResults) {
  const fields = calls.map(() => element("textarea", { rows: 1 }));
  const onsubmit = (event) => {
    event.preventDefault();
    onResults(fields.map((field) => field.value));
  };
  return element(
    "form",
    { className: "results", onsubmit },
    calls.map(({ name }, index) => element("label", {}, `Result of ${name}`, fields[index])),
    element("button", { className: "button" }, "Send results"),
  );
}
