// The status view: /status once a second, and plots of how it has changed.

import { get } from "./api.js";
import { byId, element, number } from "./dom.js";
import { columns, legend } from "./plot.js";
import { aboutModel, server } from "./server.js";

const EVERY_MS = 1000;
const WINDOW_MS = 60_000;
const LONGEST_GAP_MS = 5000; // after which nothing is known of the time between two readings
const TIME_AXIS = { ticks: ["1 min ago", "now"] };

const field = (label, tone, name) => ({ label, tone, value: (counts) => counts[name] });
const REQUESTS = [field("Running", "first", "running"), field("Waiting", "second", "waiting")];
const WRITTEN = [field("Written since the start", "first", "written")];
const MEMORY = [field("Tokens in memory", "first", "held")];
const TIERS = [
  field("Memory", "first", "ram"),
  field("Disk", "second", "disk"),
  field("Shifted", "third", "shifted"),
  field("Computed", "plain", "computed"),
];
const DRAFTS = [field("Accepted", "first", "accepted"), field("Rejected", "plain", "rejected")];

let readings = [];
let problem = "";

/** Reads only while `isWanted`, so that an idle tab costs the server nothing. */
export async function watchStatus(isWanted) {
  for (;;) {
    if (server.model && !document.hidden && isWanted()) await read();
    drawStatus();
    await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
  }
}

async function read() {
  const { model } = server;
  try {
    const status = await get("status", aboutModel());
    const [time, run] = [performance.now(), `${model} ${status.started}`];
    readings = readings.filter((each) => each.run === run && each.time > time - 1.1 * WINDOW_MS);
    readings.push({ time, run, status, counts: countsOf(status) });
    problem = "";
  } catch (error) {
    problem = error.message;
  }
}

function countsOf({ requests, cache, prompt_tokens, written_tokens, drafts }) {
  const accepted = sum(drafts.accepted_by_position);
  const guesses = { accepted, rejected: drafts.tokens - accepted };
  return { ...requests, ...prompt_tokens, ...guesses, held: cache.tokens, written: written_tokens };
}

/** For each pair of readings: its place on the time axis, the counts, and how fast they grew. */
function intervals() {
  const place = ({ time }) => 1 - (readings.at(-1).time - time) / WINDOW_MS;
  return readings.slice(1).flatMap((after, index) => {
    const before = readings[index];
    const elapsed = after.time - before.time;
    if (elapsed > LONGEST_GAP_MS) return [];
    const rates = Object.entries(after.counts).map(([name, count]) => [
      name,
      (Math.max(count - before.counts[name], 0) * 1000) / elapsed,
    ]);
    const span = { from: place(before), to: place(after) };
    return { level: { ...span, ...after.counts }, rate: { ...span, ...Object.fromEntries(rates) } };
  });
}

export function drawStatus() {
  if (byId("status").hidden) return;
  const cards = problem || !readings.length ? [] : cardsOf(readings.at(-1), intervals());
  const remark = element("p", { className: "problem" }, problem);
  byId("status").replaceChildren(element("div", { className: "cards" }, remark, cards));
}

function cardsOf({ status, counts }, history) {
  const levels = history.map((each) => each.level);
  const rates = history.map((each) => each.rate);
  const overTime = (samples, series) => [columns(samples, series, TIME_AXIS), legend(series, counts)];
  const { requests, cache, prompt_tokens: prompts, drafts } = status;
  const read = sum(Object.values(prompts));
  return [
    card("Load", `${counts.running}`, `of ${requests.slots} slots busy`, overTime(levels, REQUESTS)),
    card("Speed", number(rates.at(-1)?.written ?? 0), "tokens/s", overTime(rates, WRITTEN)),
    card("Prompt tokens/s, by tier", share(read - prompts.computed, read), "cached", overTime(rates, TIERS)),
    card("Cache in memory", share(cache.tokens, cache.capacity), `of ${number(cache.capacity)} tokens`, overTime(levels, MEMORY)),
    card("Drafted tokens/s", share(counts.accepted, drafts.tokens), "accepted", overTime(rates, DRAFTS)),
    card("Acceptance by position", drafts.count ? number(counts.accepted / drafts.count, 1) : "–", "tokens gained per draft", byPosition(drafts)),
  ];
}

function byPosition({ count, accepted_by_position: accepted }) {
  const width = Math.max(accepted.length, 8);
  const bars = accepted.map((hits, index) => ({
    from: (index + 0.15) / width,
    to: (index + 0.85) / width,
    percent: (100 * hits) / count,
  }));
  const axis = { top: 100, unit: "%", ticks: ["token 1", `token ${width}`] };
  const drafts = field("Drafts", "first", "count");
  return [columns(bars, [field("", "first", "percent")], axis), legend([drafts], { count })];
}

function card(title, figure, unit, plots) {
  const headline = element("p", { className: "headline" }, element("b", {}, figure), ` ${unit}`);
  return element("section", { ariaLabel: title }, element("h2", {}, title), headline, plots);
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const share = (part, whole) => (whole ? `${number((100 * part) / whole)}%` : "–");
