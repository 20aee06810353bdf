// The picture of isolation: parked work rises with an outage, while ready work and its wait stay
// flat.

import { span } from "./clock.js";
import { card, h, tag } from "./dom.js";
import { work } from "./resources.js";

/** @typedef {import("./api.js").Sample} Sample */
/** @typedef {{name: string, style: string, value: (sample: Sample) => number}} Series */

/**
 * @param {string} title
 * @param {string} unit
 * @param {Sample[]} samples
 * @param {Series[]} series
 * @param {import("./dom.js").Child} warning
 * @returns {Element}
 */
function chart(title, unit, samples, series, warning) {
  const highest = Math.max(10, ...series.flatMap(({ value }) => samples.map(value)));
  const magnitude = 10 ** Math.floor(Math.log10(highest));
  const top = Math.ceil(highest / magnitude) * magnitude;
  const lines = series.map(({ style, value }) => {
    const points = samples.map(
      (sample, index) =>
        `${(index * 100) / (samples.length - 1)},${100 - (value(sample) * 100) / top}`,
    );
    return h("path", { class: style, d: `M${points.join("L")}` });
  });
  const rules = [0, 50, 100].map((y) => h("line", { x1: 0, x2: 100, y1: y, y2: y }));
  const latest = samples[samples.length - 1];
  const legend = series.map(({ name, style, value }) =>
    h(
      "span",
      { class: `key ${style}` },
      `${name} `,
      h("b", {}, Math.round(value(latest) * 10) / 10, unit),
    ),
  );
  return card(
    [title, warning, h("span", { class: "legend" }, legend)],
    h(
      "div",
      { class: "chart" },
      h(
        "div",
        { class: "axis y" },
        [top, top / 2, 0].map((mark) => h("span", {}, mark, unit)),
      ),
      h(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
        rules,
        lines,
      ),
      h(
        "div",
        { class: "axis x" },
        h("span", {}, `${span(samples[0].at)} ago`),
        h("span", {}, `${span(latest.at)} ago`),
      ),
    ),
  );
}

/** @returns {Element} */
export function charts() {
  const { data, warning: outdated } = work();
  const { samples = [], missingReplicas = [] } = data ?? {};
  if (samples.length < 2) return h("div", { class: "pair" });
  /** A tag can stand in one place only. */
  const warning = () =>
    outdated instanceof Node
      ? outdated.cloneNode(true)
      : missingReplicas.length > 0 && tag(`without ${missingReplicas.join(", ")}`);
  /** @type {Series[]} */
  const depths = [
    { name: "parked", style: "parked", value: ({ queue }) => queue.parked },
    { name: "ready", style: "ready", value: ({ queue }) => queue.ready },
  ];
  /** @type {Series[]} */
  const waits = [{ name: "longest", style: "ready", value: ({ maxWaitMillis }) => maxWaitMillis }];
  return h(
    "div",
    { class: "pair" },
    chart("Work", "", samples, depths, warning()),
    chart("Queue wait", " ms", samples, waits, warning()),
  );
}
