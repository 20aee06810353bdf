// The pages for ManifestSets.

import { idOf, pathOf } from "./api.js";
import { card, empty, facts, h, prose, table, tag } from "./dom.js";
import { byText, hub } from "./hub.js";
import { detailLink, nameLink, paged } from "./navigation.js";
import { manifestSets, resource } from "./resources.js";
import { deliveryVerdict, isFailing, setBadge, setMessage } from "./verdicts.js";

/** @typedef {import("./api.js").ManifestSet} ManifestSet */

/** Worst first. */
const DELIVERY_STATES = ["Failed", "Conflict", "Progressing", "Waiting", "Removed", "Applied"];

/** @param {import("./dom.js").Child} warning @returns {boolean} */
function isStale(warning) {
  return Boolean(warning || hub.facts?.managementOutage);
}

/** @param {ManifestSet} set @returns {import("./dom.js").Child[]} */
function healthyCount({ health, clusters: { healthy } }) {
  return [healthy, health === "Unknown" && healthy > 0 && tag("when last seen")];
}

/** @returns {Element} */
export function setsPage() {
  const { data, warning } = manifestSets();
  const all = data?.items ?? [];
  const failing = all.filter(isFailing);
  const { shown, pager } = paged([...failing, ...all.filter((set) => !isFailing(set))]);
  const rows = shown.map((set) => ({
    key: idOf(set),
    cells: [
      nameLink(set, "set"),
      setBadge(set, isStale(warning)),
      `${set.clusters.applied} / ${set.clusters.selected}`,
      healthyCount(set),
      set.clusters.waiting || "–",
      set.clusters.failed || "–",
      prose(setMessage(set)),
    ],
  }));
  const verb = failing.length === 1 ? "is" : "are";
  const headline = [failing.length, " of ", all.length, ` ManifestSets ${verb} failing`];
  return h(
    "div",
    { class: "stack" },
    h("h1", {}, failing.length ? headline : "ManifestSets"),
    card(
      ["Sets", warning],
      rows.length
        ? table(["Set", "State", "Applied", "Healthy", "Waiting", "Failed", "Message"], rows)
        : data && empty("There is no ManifestSet that you may see."),
      pager,
    ),
  );
}

/** @param {import("./api.js").Delivery} delivery @returns {number} */
function rank({ state, health }) {
  if (health === "Unhealthy") return 0;
  return DELIVERY_STATES.indexOf(state === "Applied" && health === "Progressing" ? health : state);
}

/** @param {ManifestSet} set @returns {Element} */
function deliveries(set) {
  const worstFirst = Object.entries(set.deliveries ?? {}).sort(
    ([name, one], [otherName, other]) => rank(one) - rank(other) || byText(name, otherName),
  );
  const { shown, pager } = paged(worstFirst, "rows");
  const rows = shown.map(([name, delivery]) => {
    const cluster = { namespace: set.namespace, name };
    const { badge, message } = deliveryVerdict(delivery, set, hub.clusters.get(idOf(cluster)));
    const revision = delivery.revision ? h("code", {}, delivery.revision) : "–";
    return { key: idOf(cluster), cells: [nameLink(cluster), badge, revision, prose(message)] };
  });
  return card(
    "Clusters",
    rows.length
      ? table(["Cluster", "State", "Revision", "Message"], rows)
      : empty("Its selector matches no cluster."),
    pager,
  );
}

/** @param {import("./api.js").Named} named @returns {Element} */
export function setPage(named) {
  /** @type {import("./resources.js").Resource<ManifestSet>} */
  const { data: set, warning } = resource(pathOf(named, "manifestsets"), 3000);
  const back = h("a", { href: detailLink({ tab: "sets" }) }, "← All ManifestSets");
  const title = h("h1", {}, h("span", { class: "muted" }, `${named.namespace}/`), named.name);
  if (!set) return h("div", { class: "stack" }, back, title, h("p", {}, warning || "Loading…"));
  const summary = h(
    "section",
    { class: `card verdict ${isFailing(set) ? "Unreachable" : "Connecting"}` },
    h("h2", {}, setBadge(set, isStale(warning)), warning),
    setMessage(set) && h("p", {}, setMessage(set)),
    facts([
      ["Revision", set.revision && h("code", {}, set.revision)],
      ["Selected", set.clusters.selected],
      ["Applied", set.clusters.applied],
      ["Healthy", healthyCount(set)],
      ["Waiting", set.clusters.waiting],
      ["Failed", set.clusters.failed],
    ]),
  );
  return h("div", { class: "stack" }, back, title, summary, deliveries(set));
}
