// The fleet at a glance.

import { charts } from "./charts.js";
import { STATES, badge, card, clusterLink, h, link, select, span, view } from "./dom.js";
import { hub } from "./hub.js";
import { byText, clusterTable } from "./table.js";

/** @typedef {import("./hub.js").Cluster} Cluster */

/**
 * Largest first.
 * @param {Cluster[]} clusters
 * @param {(cluster: Cluster) => string} key
 * @returns {[string, Cluster[]][]}
 */
function groups(clusters, key) {
  return [...Map.groupBy(clusters, key)].sort(([, a], [, b]) => b.length - a.length);
}

/** @param {Cluster[]} down @returns {Element} */
function byReason(down) {
  return card(
    "Unreachable, by reason",
    groups(down, ({ reason }) => reason).map(([reason, members]) => {
      const oldest = members.reduce((a, b) => (Date.parse(b.since) < Date.parse(a.since) ? b : a));
      const parked = members.reduce((sum, { queue }) => sum + queue.parked, 0);
      return h(
        "div",
        { class: "group" },
        h(
          "div",
          { class: "line" },
          h(
            "a",
            { href: link({ state: "Unreachable", q: reason }), "data-jump": true },
            h("b", {}, members.length),
            ` ${reason}`,
          ),
          h(
            "span",
            { class: "muted" },
            `for ${members.length > 1 ? "up to " : ""}${span(oldest.since)} · `,
            parked,
            " parked",
          ),
        ),
        h(
          "div",
          { class: "names" },
          members
            .slice(0, 4)
            .map((cluster) => h("a", { href: clusterLink(cluster) }, cluster.name)),
          members.length > 4 && h("span", { class: "muted" }, "and ", members.length - 4, " more"),
        ),
        h("div", { class: "muted" }, oldest.message),
      );
    }),
  );
}

/**
 * @param {Cluster[]} all
 * @param {Cluster[]} down
 * @param {string[]} keys
 * @param {string} label
 * @returns {Element}
 */
function byLabel(all, down, keys, label) {
  if (!label)
    return card(
      "Unreachable, by label",
      h(
        "p",
        { class: "empty" },
        "Label your clusters, by region for example, to see what an outage has in common.",
      ),
    );
  const totals = Map.groupBy(all, ({ labels }) => labels[label] ?? "");
  const rows = groups(down, ({ labels }) => labels[label] ?? "")
    .slice(0, 6)
    .map(([value, { length }]) => {
      const total = totals.get(value)?.length ?? length;
      return h(
        "div",
        { class: "share" },
        h(
          "a",
          {
            href: link({ state: "Unreachable", q: value && `${label}=${value}` }),
            "data-jump": true,
          },
          value || "(none)",
        ),
        h("progress", { max: total, value: length, "aria-label": `${value} unreachable` }),
        h("span", {}, h("b", {}, length), " of ", total),
      );
    });
  return card(["Unreachable, by ", select("by", "Label to group by", keys, label)], rows);
}

/** @returns {{element: Element, grid: Cluster[]}} */
export function overview() {
  const all = [...hub.clusters.values()].sort(
    (a, b) => byText(a.namespace, b.namespace) || byText(a.name, b.name),
  );
  if (!all.length) {
    const advice =
      "Create a WorkloadCluster, or let the hub find clusters with --discover. " +
      "You see only namespaces where you may list WorkloadClusters.";
    return { element: card("No clusters yet", h("p", { class: "empty" }, advice)), grid: [] };
  }
  const states = Map.groupBy(all, ({ state }) => state);
  const down = states.get("Unreachable") ?? [];
  const healthy = states.get("Healthy") ?? [];
  const keys = [...new Set(all.flatMap(({ labels }) => Object.keys(labels)))].sort();
  const label =
    keys.find((key) => key === view().get("by")) ??
    keys.find((key) => key.endsWith("region")) ??
    keys[0] ??
    "";
  const stale = healthy.filter((cluster) => cluster.stale).length;
  const total = all.length.toLocaleString("en");
  const verb = down.length === 1 ? "is" : "are";
  const headline = down.length
    ? `${down.length.toLocaleString("en")} of ${total} clusters ${verb} unreachable`
    : `${healthy.length.toLocaleString("en")} of ${total} clusters are healthy`;
  const tiles = STATES.map((state) => {
    const count = states.get(state)?.length ?? 0;
    const chosen = view().get("state") === state;
    const attributes = {
      class: `tile ${state}${count ? "" : " none"}`,
      href: link({ state: chosen ? "" : state, q: "" }),
      "aria-current": chosen && "true",
      "data-jump": !chosen,
    };
    return h(
      "a",
      attributes,
      h("b", {}, count),
      badge(state),
      state === "Healthy" && stale > 0 && h("span", { class: "tag" }, stale, " stale"),
    );
  });
  const element = h(
    "div",
    { class: "stack" },
    h("h1", {}, headline),
    h("div", { class: "tiles" }, tiles),
    h(
      "div",
      { class: "pair" },
      down.length > 0 && [byReason(down), byLabel(all, down, keys, label)],
    ),
    card(
      ["Fleet", label && h("span", { class: "legend" }, `ordered by ${label}`)],
      h("canvas", { role: "img", "aria-label": headline }),
    ),
    charts(hub.history),
    clusterTable(all),
  );
  return {
    element,
    grid: all.toSorted((a, b) => byText(a.labels[label] ?? "", b.labels[label] ?? "")),
  };
}
