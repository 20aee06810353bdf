// The fleet at a glance.

import { idOf } from "./api.js";
import { charts } from "./charts.js";
import { span } from "./clock.js";
import { STATES, badge, card, empty, h, select, tag } from "./dom.js";
import { allClusters, byText, hub } from "./hub.js";
import { chosen, detailLink, filterLink, link } from "./navigation.js";
import { fleetTimeline } from "./outages.js";
import { parkedKeys } from "./resources.js";
import { clusterTable } from "./table.js";
import { FLAGS, isHubFault, isUnexpectedlyDown } from "./verdicts.js";

/** @typedef {import("./api.js").Cluster} Cluster */
/** @typedef {import("./dom.js").Child} Child */

/** More groups than this are shown on request. */
const GROUPS = 12;

/**
 * Largest first.
 * @template Key
 * @param {Cluster[]} clusters
 * @param {(cluster: Cluster) => Key} key
 * @returns {[Key, Cluster[]][]}
 */
function groups(clusters, key) {
  return [...Map.groupBy(clusters, key)].sort(([, a], [, b]) => b.length - a.length);
}

/** @param {Record<string, string>} filters @param {Child[]} text @returns {Element} */
function listLink(filters, ...text) {
  return h("a", { href: filterLink(filters), "data-jump": true }, text);
}

/** @param {Cluster[]} down @returns {Element} */
function byReason(down) {
  const parked = parkedKeys();
  const rows = groups(down, ({ reason }) => reason).map(([reason, members]) => {
    const oldest = members.reduce((a, b) => (Date.parse(b.since) < Date.parse(a.since) ? b : a));
    const keys = members.reduce((sum, cluster) => sum + (parked.get(idOf(cluster)) ?? 0), 0);
    const age = `for ${members.length > 1 ? "up to " : ""}${span(oldest.since)} · `;
    const names = members.slice(0, 4).map((cluster) => {
      const href = detailLink({ namespace: cluster.namespace, cluster: cluster.name });
      return h("a", { href, "data-key": `down ${idOf(cluster)}` }, cluster.name);
    });
    const more = members.length - names.length;
    return h(
      "div",
      { class: "group", "data-key": reason },
      h(
        "div",
        { class: "line" },
        listLink({ flag: "unexpected", reason }, h("b", {}, members.length), ` ${reason}`),
        h("span", { class: "muted" }, age, keys, " parked"),
      ),
      h("div", { class: "names" }, names, more > 0 && h("span", {}, "and ", more, " more")),
      h("div", { class: "muted" }, oldest.message),
    );
  });
  return card("Unreachable, by reason", rows);
}

/**
 * @param {Cluster[]} all
 * @param {Cluster[]} down
 * @param {string[]} keys
 * @param {string} label
 * @returns {Element}
 */
function byLabel(all, down, keys, label) {
  const advice = "Label your clusters, by region for example, to see what an outage has in common.";
  if (!label) return card("Unreachable, by label", empty(advice));
  /** @param {Cluster} cluster @returns {string} The selector for the clusters with its value. */
  const selector = ({ labels }) =>
    Object.hasOwn(labels, label) ? `${label}=${labels[label]}` : `!${label}`;
  const totals = Map.groupBy(all, selector);
  const affected = groups(down, selector);
  const shown = chosen("groups") ? affected : affected.slice(0, GROUPS);
  const rows = shown.map(([q, members]) => {
    const total = totals.get(q)?.length ?? members.length;
    const name = q.startsWith("!") ? "(none)" : members[0].labels[label] || "(empty)";
    return h(
      "div",
      { class: "share", "data-key": q },
      listLink({ flag: "unexpected", q }, name),
      h("progress", { max: total, value: members.length, "aria-label": `${name} unreachable` }),
      h("span", {}, h("b", {}, members.length), " of ", total),
    );
  });
  const href = link({ groups: "all" });
  const more = shown.length < affected.length && h("a", { href }, "Show all ", affected.length);
  /** @type {[string, string][]} */
  const options = keys.map((key) => [key, key]);
  return card(["Unreachable, by ", select("by", "Label to group by", options, label)], rows, more);
}

/** @param {Cluster[]} all @returns {Element[]} */
function tiles(all) {
  const states = Map.groupBy(all, ({ state }) => state);
  return STATES.map((state) => {
    const members = states.get(state) ?? [];
    const isChosen = chosen("state") === state;
    const stale = state === "Healthy" ? members.filter((cluster) => cluster.stale).length : 0;
    const expected = members.filter(FLAGS.expected.holds).length;
    const unobserved = members.filter(isHubFault).length;
    const isExcused = members.length > 0 && expected + unobserved >= members.length;
    const excusedStyle = unobserved > 0 ? "Connecting" : "Expected";
    const style = isExcused ? excusedStyle : state;
    const attributes = {
      class: `tile ${style}${members.length ? "" : " none"}`,
      href: filterLink({ state: isChosen ? "" : state }),
      "aria-current": isChosen && "true",
      "data-jump": !isChosen,
      "data-key": state,
    };
    return h(
      "a",
      attributes,
      h("b", {}, members.length),
      badge(style, state),
      stale > 0 && tag(stale, " stale"),
      unobserved > 0 && tag(unobserved, " unobserved"),
      expected > 0 && h("span", { class: "tag calm" }, expected, " expected"),
    );
  });
}

/** @param {Cluster[]} all @returns {Element} What the states do not show. */
function flagLinks(all) {
  const links = ["unobserved", "nodes", "registration", "expected", "maintenance"].map((flag) => {
    const { text, holds } = FLAGS[flag];
    const count = all.filter(holds).length;
    const style = ["expected", "maintenance"].includes(flag) ? "Expected" : "Degraded";
    const words = `${count.toLocaleString("en")} ${text.toLowerCase()}`;
    return count > 0 && h("span", { "data-key": flag }, listLink({ flag }, badge(style, words)));
  });
  return h("div", { class: "names flags" }, links);
}

/** @param {Cluster[]} all @param {Cluster[]} down @returns {string} */
function headline(all, down) {
  const total = all.length.toLocaleString("en");
  if (down.length) {
    const verb = down.length === 1 ? "is" : "are";
    return `${down.length.toLocaleString("en")} of ${total} clusters ${verb} unreachable`;
  }
  const unobserved = all.filter(isHubFault).length;
  if (unobserved) return `${unobserved.toLocaleString("en")} of ${total} clusters are unobserved`;
  const healthy = all.filter(({ state, stale }) => state === "Healthy" && !stale).length;
  return `${healthy.toLocaleString("en")} of ${total} clusters are healthy`;
}

/** @returns {Element} */
function noClusters() {
  const { notListed, seesEverything } = hub.facts ?? {};
  if (notListed) return card("The clusters are not known", empty(notListed));
  const toAdd = "Create a WorkloadCluster, or let the hub find clusters with --discover.";
  if (seesEverything) return card("No clusters yet", empty(toAdd));
  const toSee = "This token may not list WorkloadClusters in any namespace that has one.";
  return card("No clusters for this token", empty(toSee, " Ask for the hub's viewer role."));
}

/** @returns {{element: Element, grid: Cluster[]}} */
export function overview() {
  const all = allClusters();
  if (!all.length) return { element: noClusters(), grid: [] };
  const down = all.filter(isUnexpectedlyDown);
  const keys = [...new Set(all.flatMap(({ labels }) => Object.keys(labels)))].sort();
  const label =
    keys.find((key) => key === chosen("by")) ??
    keys.find((key) => key.endsWith("region")) ??
    keys[0] ??
    "";
  const causes = down.length > 0 && [byReason(down), byLabel(all, down, keys, label)];
  const element = h(
    "div",
    { class: "stack" },
    h("h1", {}, headline(all, down)),
    flagLinks(all),
    h("div", { class: "tiles" }, tiles(all)),
    h("div", { class: "pair" }, causes),
    fleetTimeline(),
    card(
      ["Fleet", label && h("span", { class: "legend" }, `ordered by ${label}`)],
      h("canvas", { role: "img", "aria-label": "One mark for each cluster" }),
    ),
    charts(),
    clusterTable(all),
  );
  const byValue = [...Map.groupBy(all, ({ labels }) => String(labels[label] ?? ""))];
  const grid = byValue.sort(([a], [b]) => byText(a, b)).flatMap(([, members]) => members);
  return { element, grid };
}
