// A conversation in, a reply out: the chat completions dialect.

import { stream } from "./api.js";
import { kindOf } from "./attachments.js";
import { loadingModel, server } from "./server.js";
import { requestFields, systemPrompt } from "./settings.js";

/** Fills in `reply`, and after each chunk calls `onChunk` with the share of the prompt read. */
export async function complete(history, reply, signal, onChunk) {
  const system = systemPrompt() ? [{ role: "system", content: systemPrompt() }] : [];
  const body = {
    model: server.model,
    ...requestFields(),
    messages: [...system, ...history.flatMap((each) => SPEAKERS[each.role](each))],
    n: 1,
    stream: true,
    timings_per_token: true, // so that a reply that is stopped has them too
    return_progress: true,
  };
  for await (const chunk of stream("v1/chat/completions", loadingModel(), body, signal)) {
    absorb(reply, chunk);
    const progress = chunk.prompt_progress;
    onChunk(progress && progress.processed / progress.total);
  }
}

function absorb(reply, { choices: [choice], timings, model }) {
  const delta = choice?.delta ?? {};
  reply.model = model;
  reply.content += delta.content ?? "";
  if (delta.reasoning_content) reply.reasoning = (reply.reasoning ?? "") + delta.reasoning_content;
  for (const { index, id, function: called, custom } of delta.tool_calls ?? []) {
    const { name, arguments: json, input } = called ?? custom;
    const call = ((reply.calls ??= [])[index] ??= { id, name, arguments: "" });
    call.arguments += json ?? input ?? "";
  }
  if (timings) reply.timings = timings;
  if (choice?.finish_reason) reply.ending = choice.finish_reason;
}

const SPEAKERS = {
  user({ content, attachments = [] }) {
    const parts = attachments.map((attachment) => {
      const type = `${kindOf(attachment)}_url`;
      return { type, [type]: { url: attachment.url } };
    });
    if (content) parts.push({ type: "text", text: content });
    return { role: "user", content: attachments.length ? parts : content };
  },

  assistant({ content, reasoning, calls = [] }) {
    const answered = calls.filter((call) => call.result !== undefined);
    if (!content && !answered.length) return [];
    const message = { role: "assistant", content, reasoning_content: reasoning };
    if (answered.length) message.tool_calls = answered.map(toolCall);
    return [message, ...answered.map(toolResult)];
  },
};

const toolCall = ({ id, name, arguments: json }) => ({
  id,
  type: "function",
  function: { name, arguments: json },
});
const toolResult = ({ id, result }) => ({ role: "tool", tool_call_id: id, content: result });
