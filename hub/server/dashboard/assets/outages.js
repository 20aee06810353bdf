// History in pictures: the fleet's timeline, and each cluster's strip and outages.

import { idOf, pathOf } from "./api.js";
import { length, wallClock } from "./clock.js";
import { badge, card, facts, h, prose, select, table } from "./dom.js";
import { hub } from "./hub.js";
import { chosen, paged } from "./navigation.js";
import { resource } from "./resources.js";

/** @typedef {import("./api.js").Step} Step */
/** @typedef {import("./api.js").Named} Named */
/** @typedef {import("./api.js").Availability} Availability */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"down" | "expected" | "unobserved" | "up"} Kind */
/** @template Data @typedef {import("./resources.js").Resource<Data>} Resource */

const PERIODS = ["15m", "1h", "12h", "24h", "7d", "35d"];
/** @type {Kind[]} */
const KINDS = ["down", "expected", "unobserved", "up"];

/** @returns {string} How far back the page looks. */
export function period() {
  return PERIODS.includes(chosen("since")) ? chosen("since") : "24h";
}

/** @returns {number} The hub reads every cluster's history for an answer about the fleet. */
export function fleetPace() {
  return 5000 + hub.clusters.size * 3;
}

/** @returns {Element} */
function periodChoice() {
  /** @type {[string, string][]} */
  const options = PERIODS.map((name) => [name, `last ${name}`]);
  return select("since", "Period", options, period());
}

/** @param {Kind[]} kinds @returns {Element} */
function legend(kinds) {
  const keys = kinds.map((kind) => h("span", { class: `swatch ${kind}` }, kind));
  return h("span", { class: "legend" }, keys);
}

/** @param {string} since @param {string} until @returns {Element} */
function timeAxis(since, until) {
  const ends = [since, until].map((time) => h("span", {}, wallClock(time)));
  return h("div", { class: "axis x" }, ends);
}

/**
 * @param {number} steps
 * @param {string} label
 * @param {string} style
 * @param {Element[]} bars
 * @returns {Element} A picture one unit high, and one wide for each step.
 */
function picture(steps, label, style, bars) {
  const frame = { viewBox: `0 0 ${steps} 1`, preserveAspectRatio: "none" };
  return h("svg", { ...frame, class: style, role: "img", "aria-label": label }, bars);
}

/**
 * @param {string} kind
 * @param {{x: number, y: number, height: number}} place
 * @param {string} title
 * @returns {Element}
 */
function bar(kind, place, title) {
  return h("rect", { class: kind, width: 0.86, ...place }, h("title", {}, title));
}

/** @param {Step} step @param {(amount: number) => string} unit @returns {string} */
function explanation(step, unit) {
  const parts = KINDS.filter((kind) => step[kind]).map((kind) => `${unit(step[kind])} ${kind}`);
  return `From ${wallClock(step.start)}: ${parts.join(", ")}`;
}

/** @param {import("./api.js").Figures} figures @returns {string} */
export function share({ availablePercent }) {
  return availablePercent === null ? "–" : `${availablePercent.toFixed(2)}%`;
}

/** @param {Availability} cluster @returns {Element} Each step shows the worst that it held. */
function strip(cluster) {
  const { steps = [] } = cluster;
  const bars = steps.map((step, x) => {
    const trouble = (step.down && "down") || (step.expected && "expected");
    // The seconds of a handover would otherwise grey out half an hour. The bar's title has them.
    const kind = trouble || (step.unobserved > step.up / 20 ? "unobserved" : "up");
    const height = trouble ? 1 : 0.5;
    return bar(kind, { x, y: 1 - height, height }, explanation(step, length));
  });
  return picture(steps.length, `${share(cluster)} available`, "strip", bars);
}

/**
 * @param {Named[]} clusters
 * @param {number} steps
 * @returns {Resource<{items: Availability[]}>}
 */
function availabilityOf(clusters, steps) {
  if (!clusters.length) return { warning: false };
  const names = clusters.map(idOf).sort().join("\n");
  const query = new URLSearchParams({ since: period(), steps: String(steps), clusters: names });
  return resource(`availability?${query}`, fleetPace(), `strips ${period()} ${steps}`);
}

/** @param {Named[]} clusters @returns {{of: (cluster: Named) => Child, warning: Child}} */
export function strips(clusters) {
  const { data, warning } = availabilityOf(clusters, 24);
  const known = new Map(data?.items.map((cluster) => [idOf(cluster), cluster]));
  /** @param {Named} cluster */
  const of = (cluster) => {
    const found = known.get(idOf(cluster));
    return found && strip(found);
  };
  return { of, warning };
}

/** @returns {Element} The most clusters that were down at once, and behind that the share that was unobserved. */
export function fleetTimeline() {
  /** @type {Resource<{items: Step[], until: string}>} */
  const { data, warning } = resource(`timeline?since=${period()}`, fleetPace());
  const steps = data?.items ?? [];
  const top = Math.max(
    1,
    ...steps.map(({ peakDown = 0, peakExpected = 0 }) => peakDown + peakExpected),
  );
  const bars = steps.flatMap((step, x) => {
    const { peakDown = 0, peakExpected = 0 } = step;
    const title = `${explanation(step, String)}; at most ${peakDown} down at once`;
    const clusters = step.up + step.down + step.expected + step.unobserved;
    const [down, expected] = [peakDown / top, peakExpected / top];
    return [
      bar("calm", { x, y: 0, height: 1 }, title),
      bar("unobserved", { x, y: 0, height: step.unobserved / Math.max(1, clusters) }, title),
      bar("down", { x, y: 1 - down, height: down }, title),
      bar("expected", { x, y: 1 - down - expected, height: expected }, title),
    ];
  });
  return card(
    [
      "Most clusters down at once, ",
      periodChoice(),
      warning,
      legend(["down", "expected", "unobserved"]),
    ],
    h(
      "div",
      { class: "chart" },
      h("div", { class: "axis y" }, h("span", {}, top), h("span", {}, 0)),
      picture(steps.length || 1, "Clusters down over time", "timeline", bars),
      data && steps.length > 0 && timeAxis(steps[0].start, data.until),
    ),
  );
}

/** @param {number} seconds @returns {string} */
export function unlessZero(seconds) {
  return seconds ? length(seconds) : "–";
}

/** @param {import("./api.js").Outage} outage @returns {import("./dom.js").Row} */
function outageRow({ start, end, reason, message, expected, merged, ...totals }) {
  const detail = merged === undefined ? message : `merged detail; ${merged} outages began in it`;
  const cells = [
    wallClock(start),
    end ? wallClock(end) : "ongoing",
    unlessZero(totals.downSeconds),
    unlessZero(totals.expectedSeconds),
    badge(expected ? "Expected" : "Unreachable", reason),
    prose(detail),
  ];
  return { key: start, cells };
}

/** @param {Named} cluster @returns {Element} */
export function clusterHistory(cluster) {
  const { data, warning } = availabilityOf([cluster], 96);
  const totals = data?.items.find((item) => idOf(item) === idOf(cluster));
  /** @type {Resource<{items: import("./api.js").Outage[]}>} */
  const outages = resource(`${pathOf(cluster)}/outages?since=${period()}`, 3000);
  const { shown, pager } = paged(outages.data?.items.toReversed() ?? [], "outages");
  const titles = ["Start", "End", "Down", "Expected", "Reason", "Message"];
  const kinds = legend(["up", "down", "expected", "unobserved"]);
  return card(
    ["Availability, ", periodChoice(), warning || outages.warning, kinds],
    totals && [
      h("div", { class: "wide" }, strip(totals)),
      timeAxis(totals.steps?.[0].start ?? totals.since, totals.until),
      facts([
        ["Available", share(totals)],
        ["Down", unlessZero(totals.downSeconds)],
        ["Expected", unlessZero(totals.expectedSeconds)],
        ["Unobserved", unlessZero(totals.unobservedSeconds)],
        ["Counted from", wallClock(totals.since)],
      ]),
    ],
    shown.length > 0 && table(titles, shown.map(outageRow)),
    pager,
  );
}
