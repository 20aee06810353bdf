// The page that says who was down. Its figures are those of `clusterhub outages`, from the same route.

import { idOf } from "./api.js";
import { length, wallClock } from "./clock.js";
import { card, empty, h, prose, select, table, tag } from "./dom.js";
import { allClusters } from "./hub.js";
import { chosen, link, nameLink, paged } from "./navigation.js";
import { fleetPace, fleetTimeline, period, share, strips, unlessZero } from "./outages.js";
import { resource } from "./resources.js";
import { exactNameFirst, parseSearch, searchBox } from "./search.js";
import { sortable } from "./sorting.js";

/** @typedef {import("./api.js").Availability} Availability */
/** @typedef {import("./api.js").Report} Report */
/** @typedef {import("./dom.js").Child} Child */

/** @type {Record<string, import("./sorting.js").SortKey<Availability>>} */
const SORT_KEYS = {
  Cluster: idOf,
  Outages: ({ outages }) => -outages,
  "Last began": ({ lastOutageStart }) => -(Date.parse(lastOutageStart ?? "") || 0),
  Down: ({ downSeconds }) => -downSeconds,
  Expected: ({ expectedSeconds }) => -expectedSeconds,
  Unobserved: ({ unobservedSeconds }) => -unobservedSeconds,
  Available: ({ availablePercent }) => availablePercent ?? Infinity,
  Reason: ({ reason }) => reason ?? "",
};

/** @returns {import("./resources.js").Resource<Report>} */
function report() {
  const query = new URLSearchParams({ since: period(), by: chosen("by") });
  return resource(`report?${query}`, fleetPace());
}

/** @param {import("./api.js").Figures} figures @returns {string[]} */
function times(figures) {
  const { downSeconds, expectedSeconds, unobservedSeconds } = figures;
  return [...[downSeconds, expectedSeconds, unobservedSeconds].map(unlessZero), share(figures)];
}

/** @param {Availability} cluster @param {Report} whole @returns {(Child | Child[])[]} */
function cells(cluster, whole) {
  const { since, lastOutageStart: began, reason, otherReasons = [] } = cluster;
  const widened = h("div", { class: "muted" }, `counted from ${wallClock(since)}`);
  return [
    [nameLink(cluster), since !== whole.since && widened],
    cluster.outages,
    [began ? wallClock(began) : "–", cluster.ongoing && tag("ongoing")],
    ...times(cluster),
    prose([reason, ...otherReasons].join(", ")),
  ];
}

/** @returns {Element} */
export function reportTable() {
  const { data, warning } = report();
  const search = parseSearch(chosen("q"));
  const found = (data?.items ?? []).filter(search.matches);
  const { sorted, titles } = sortable(found, SORT_KEYS, "Down");
  const { shown, pager } = paged(exactNameFirst(sorted, chosen("q")));
  const history = strips(shown);
  const rows = shown.map((cluster) => ({
    key: idOf(cluster),
    cells: [...cells(cluster, /** @type {Report} */ (data)), history.of(cluster)],
  }));
  const nothing = data?.items.length ? "No cluster matches." : "No outage was seen in this time.";
  const others =
    data?.brieflyUnobserved &&
    `Of the other clusters, ${data.brieflyUnobserved} went unobserved for up to ` +
      `${length(data.brieflyUnobservedSeconds)}.`;
  return card(
    ["Down or unobserved", warning],
    h("div", { class: "controls" }, searchBox()),
    rows.length
      ? table([...titles, `Last ${period()}`], rows)
      : data && empty(search.problem || nothing),
    pager,
    others ? empty(others) : false,
  );
}

/** @param {Report | undefined} data @returns {Child} */
function groupTable(data) {
  const keys = [...new Set(allClusters().flatMap(({ labels }) => Object.keys(labels)))].sort();
  /** @type {[string, string][]} */
  const options = ["", ...keys].map((key) => [key, key || "choose a label"]);
  const label = chosen("by");
  const { shown, pager } = paged(data?.groups ?? [], "groups");
  const rows = shown.map((group) => {
    const q = group.value === "(none)" ? `!${label}` : `${label}=${group.value}`;
    const name = h("a", { href: link({ q }) }, group.value || "(empty)");
    const affected = `${group.affected} of ${group.clusters}`;
    return { key: group.value, cells: [name, affected, group.outages, ...times(group)] };
  });
  const titles = ["Value", "Affected", "Outages", "Down", "Expected", "Unobserved", "Available"];
  return (
    keys.length > 0 &&
    card(
      ["Added up by ", select("by", "Label to group by", options, label)],
      rows.length > 0 && table(titles, rows),
      pager,
    )
  );
}

/** @returns {Element} */
export function reportPage() {
  const { data } = report();
  const { affected, clusters, planned = 0 } = data?.total ?? {};
  return h(
    "div",
    { class: "stack" },
    h("h1", {}, data ? [affected, " of ", clusters, " clusters had outages"] : "Outages"),
    h("div", {}, planned > 0 && [planned, " more went offline only as planned."]),
    fleetTimeline(),
    groupTable(data),
    reportTable(),
  );
}
