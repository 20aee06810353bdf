// The table of clusters. Its search, filters, order and page are in the URL.

import { STATES, badge, card, clusterLink, h, link, select, span, table, view } from "./dom.js";

/** @typedef {import("./hub.js").Cluster} Cluster */

const PAGE = 50;
export const byText = new Intl.Collator("en", { numeric: true }).compare;

/** @type {Record<string, (cluster: Cluster) => string | number>} */
const ORDERS = {
  Cluster: ({ namespace, name }) => `${namespace}/${name}`,
  State: ({ state }) => STATES.indexOf(state),
  Reason: ({ reason }) => reason,
  Since: ({ since }) => -Date.parse(since),
  Nodes: ({ nodes }) => nodes?.total ?? -1,
  Parked: ({ queue }) => -queue.parked,
  Version: ({ kubernetesVersion }) => kubernetesVersion ?? "",
};

/**
 * `key=value` must be a label; any other word may stand anywhere.
 * @param {Cluster} cluster
 * @param {string} word
 */
function matches({ namespace, name, reason, message, labels, kubernetesVersion }, word) {
  const pairs = Object.entries(labels).map(([key, value]) => `${key}=${value}`.toLowerCase());
  if (word.includes("=") && pairs.includes(word)) return true;
  const others = word.includes("=") ? "" : pairs.join(" ");
  return `${namespace}/${name} ${reason} ${message} ${kubernetesVersion ?? ""} ${others}`
    .toLowerCase()
    .includes(word);
}

/** @param {Cluster} cluster @returns {import("./dom.js").Child[]} */
export function nodeCount({ nodes, stale }) {
  return [
    nodes ? `${nodes.ready} / ${nodes.total}` : "–",
    stale && nodes && h("span", { class: "tag" }, "stale"),
  ];
}

/** @param {Cluster[]} all Sorted by name. @returns {Element} */
export function clusterTable(all) {
  const [state, search, sort] = ["state", "q", "sort"].map((name) => view().get(name) ?? "");
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const column = Object.keys(ORDERS).find((title) => title === sort.replace("-", "")) ?? "State";
  const direction = sort.startsWith("-") ? -1 : 1;
  const found = all
    .filter(
      (cluster) =>
        (!state || cluster.state === state) && words.every((word) => matches(cluster, word)),
    )
    .map((cluster) => ({ cluster, key: ORDERS[column](cluster) }))
    .sort(
      ({ key: a }, { key: b }) =>
        direction * (typeof a === "string" ? byText(a, String(b)) : a - Number(b)),
    );
  const page = Math.max(
    1,
    Math.min(Math.floor(Number(view().get("page"))) || 1, Math.ceil(found.length / PAGE)),
  );
  const titles = Object.keys(ORDERS).map((title) => {
    const order = title === column && (direction > 0 ? "ascending" : "descending");
    return h(
      "th",
      { "aria-sort": order },
      h("a", { href: link({ sort: order === "ascending" ? `-${title}` : title }) }, title),
    );
  });
  const rows = found
    .slice((page - 1) * PAGE, page * PAGE)
    .map(({ cluster }) => [
      h(
        "a",
        { href: clusterLink(cluster), class: "name" },
        h("span", { class: "muted" }, `${cluster.namespace}/`),
        cluster.name,
      ),
      badge(cluster.state),
      h("span", { title: cluster.message }, cluster.reason),
      span(cluster.since),
      nodeCount(cluster),
      cluster.queue.parked || "–",
      cluster.kubernetesVersion ?? "–",
    ]);
  /** @param {string} text @param {number} to */
  const turn = (text, to) =>
    h(
      "a",
      {
        class: "button",
        href: to >= 1 && (to - 1) * PAGE < found.length && link({ page: String(to) }),
      },
      text,
    );
  return card(
    "Clusters",
    h(
      "div",
      { class: "controls", id: "clusters" },
      h("input", {
        type: "search",
        name: "q",
        value: search,
        "aria-label": "Search",
        placeholder: "Search names, reasons or label=value  ( / )",
      }),
      select("state", "State", STATES, state, "All states"),
      h("span", { class: "muted" }, found.length, " of ", all.length),
    ),
    rows.length
      ? table(titles, rows)
      : h(
          "p",
          { class: "empty" },
          "No cluster matches. ",
          h("a", { href: link({ q: "", state: "" }) }, "Clear the filters"),
        ),
    found.length > PAGE &&
      h(
        "nav",
        { class: "controls", "aria-label": "Pages" },
        turn("Previous", page - 1),
        h("span", { class: "muted" }, "Page ", page, " of ", Math.ceil(found.length / PAGE)),
        turn("Next", page + 1),
      ),
  );
}
