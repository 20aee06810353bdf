// The table of clusters. Its search, filters, order and page are in the URL.

import { idOf } from "./api.js";
import { span } from "./clock.js";
import { STATES, card, empty, h, select, table } from "./dom.js";
import { chosen, filterLink, nameLink, paged } from "./navigation.js";
import { period, strips } from "./outages.js";
import { parkedKeys } from "./resources.js";
import { exactNameFirst, parseSearch, searchBox } from "./search.js";
import { sortable } from "./sorting.js";
import { FLAGS, isOfflineAsExpected, nodeCount, stateWithFlags } from "./verdicts.js";

/** @typedef {import("./api.js").Cluster} Cluster */
/** @typedef {import("./sorting.js").SortKey<Cluster>} SortKey */

/** @param {Cluster} cluster @returns {number} What needs attention comes first. */
function urgency(cluster) {
  const isFlagged = FLAGS.nodes.holds(cluster) || FLAGS.registration.holds(cluster);
  if (isOfflineAsExpected(cluster)) return STATES.indexOf("Suspended") - 0.5;
  if (cluster.state === "Healthy" && isFlagged) return STATES.indexOf("Degraded") + 0.5;
  return STATES.indexOf(cluster.state);
}

/** @param {Map<string, number>} parked @returns {Record<string, SortKey>} */
function sortKeys(parked) {
  return {
    Cluster: (_, index) => index,
    State: urgency,
    Reason: ({ reason }) => reason,
    Since: ({ since }) => -Date.parse(since),
    Nodes: ({ nodes }) => nodes?.total ?? -1,
    Parked: (cluster) => -(parked.get(idOf(cluster)) ?? 0),
    Version: ({ kubernetesVersion }) => kubernetesVersion ?? "",
  };
}

/** @param {Cluster[]} all @param {number} found @returns {Element} */
function controls(all, found) {
  /** @param {string} none @param {string[]} values @returns {[string, string][]} */
  const options = (none, values) => ["", ...values].map((value) => [value, value || none]);
  const reasons = [...new Set(all.map(({ reason }) => reason))].sort();
  /** @type {[string, string][]} */
  const flags = Object.entries(FLAGS).map(([name, { text }]) => [name, text]);
  return h(
    "div",
    { class: "controls", id: "clusters" },
    searchBox(),
    select("state", "State", options("All states", STATES), chosen("state")),
    select("reason", "Reason", options("All reasons", reasons), chosen("reason")),
    select("flag", "Flag", [["", "Any or no flag"], ...flags], chosen("flag")),
    h("span", { class: "muted" }, found, " of ", all.length),
  );
}

/** @param {Cluster[]} all Sorted by name. @returns {Element} */
export function clusterTable(all) {
  const [state, reason, flag] = ["state", "reason", "flag"].map(chosen);
  const search = parseSearch(chosen("q"));
  const found = all.filter(
    (cluster) =>
      (!state || cluster.state === state) &&
      (!reason || cluster.reason === reason) &&
      (!flag || (Object.hasOwn(FLAGS, flag) && FLAGS[flag].holds(cluster))) &&
      search.matches(cluster),
  );
  const parked = parkedKeys();
  const { sorted, titles } = sortable(found, sortKeys(parked), "State");
  const { shown, pager } = paged(exactNameFirst(sorted, chosen("q")));
  const history = strips(shown);
  const rows = shown.map((cluster) => ({
    key: idOf(cluster),
    cells: [
      nameLink(cluster),
      stateWithFlags(cluster),
      h("span", { title: cluster.message }, cluster.reason),
      span(cluster.since),
      nodeCount(cluster),
      parked.get(idOf(cluster)) ?? "–",
      cluster.kubernetesVersion ?? "–",
      history.of(cluster),
    ],
  }));
  const clear = h("a", { href: filterLink({}) }, "Clear the filters");
  return card(
    ["Clusters", history.warning],
    controls(all, found.length),
    rows.length
      ? table([...titles, `Last ${period()}`], rows)
      : empty(search.problem || "No cluster matches.", " ", clear),
    pager,
  );
}
