// The status view's plots. A series is {label, tone, value(sample)}.

import { element, number, shape } from "./dom.js";

/** Stacks the series. Each sample spans `from` to `to`, as shares of the width. */
export function columns(samples, series, { top, unit = "", ticks }) {
  const heights = samples.map(() => 0);
  const layers = series.map(({ value }) =>
    samples.map((sample, index) => [heights[index], (heights[index] += value(sample) || 0)]),
  );
  top ??= roundedUp(Math.max(...heights, 2));
  const paths = layers.map((layer, index) => {
    const boxes = layer.map(([low, high], at) => {
      const { from, to } = samples[at];
      return high > low ? `M${from} ${1 - low / top}V${1 - high / top}H${to}V${1 - low / top}Z` : "";
    });
    return shape("path", { d: boxes.join(""), class: series[index].tone });
  });
  const frame = { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true };
  const scale = [top, top / 2, 0].map((value) => element("span", {}, number(value, 1) + unit));
  return element(
    "div",
    { className: "plot" },
    element("div", { className: "scale" }, scale),
    shape("svg", frame, ...paths),
    element("div", { className: "ticks" }, ticks.map((tick) => element("span", {}, tick))),
  );
}

export function legend(series, sample) {
  const entry = ({ label, tone, value }) =>
    element("li", { className: tone }, label, element("b", {}, number(value(sample) || 0)));
  return element("ul", { className: "legend" }, series.map(entry));
}

function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value);
}
