// One cluster's page.

import { buttons, maintenanceForm, probeResult } from "./actions.js";
import { idOf, pathOf } from "./api.js";
import { moment, now, span } from "./clock.js";
import * as tables from "./cluster-tables.js";
import { badge, card, empty, facts, h, tag } from "./dom.js";
import { hub } from "./hub.js";
import { chosen, detailLink, nameLink } from "./navigation.js";
import { clusterHistory } from "./outages.js";
import { resource } from "./resources.js";
import * as verdicts from "./verdicts.js";

/** @typedef {import("./api.js").Cluster} Cluster */
/** @typedef {import("./dom.js").Child} Child */

const MAINTENANCE =
  "In maintenance, an outage raises no alert and counts as expected. It ends by itself.";

/** The label of each stage that the REST API names, in the order in which they are passed. */
const STAGES = {
  Config: "Config",
  Dns: "DNS",
  Tcp: "TCP",
  Tls: "TLS",
  Auth: "Auth",
  Readiness: "Readiness",
  Caches: "Caches",
};

/** @param {Cluster} cluster @returns {Child} */
function stages({ state, stage }) {
  const names = Object.keys(STAGES);
  const passed = state === "Healthy" ? names.length : names.indexOf(stage ?? "");
  if (passed < 0) return false;
  const steps = Object.values(STAGES).map((label, index) => {
    if (index < passed) return step("Healthy", label);
    if (index === passed) return step("Unreachable", `${label} failed`);
    return step("Connecting", label);
  });
  return h("ol", { class: "stages" }, steps);
}

/**
 * @param {string} state
 * @param {string} label
 * @returns {Element}
 */
function step(state, label) {
  return h("li", { class: state }, badge(state, label));
}

/** @param {NonNullable<Cluster["callers"]>} counts @returns {Child[]} */
function callers({ streams, released, refused, refusing, missingReplicas }) {
  return [
    `${streams} connected, ${released} released, ${refused} refused`,
    refusing && tag("refusing"),
    missingReplicas && tag(`without ${missingReplicas.join(", ")}`),
  ];
}

/** @param {string} id @returns {Element} */
function twin(id) {
  const slash = id.indexOf("/");
  const name = nameLink({ namespace: id.slice(0, slash), name: id.slice(slash + 1) });
  return h("div", { "data-key": id }, name);
}

/** @param {Cluster} cluster @returns {Element} */
function details(cluster) {
  const { probe, queue, maintenance, credentialsExpireAt: expiry } = cluster;
  const expiresSoon = expiry && Date.parse(expiry) - now() < 7 * 86_400_000;
  const next = probe.nextAttempt;
  /** @type {[string, Child | Child[]][]} */
  const entries = [
    ["Next probe", next && (Date.parse(next) > now() ? moment(next) : "running now")],
    ["Last good probe", probe.lastSuccess && moment(probe.lastSuccess)],
    ["Probe latency", probe.roundTripMillis === null ? null : `${probe.roundTripMillis} ms`],
    ["Failures in a row", probe.consecutiveFailures],
    ["Work", `${queue.parked} parked, ${queue.ready} ready, ${queue.running} running`],
    ["Nodes ready", verdicts.nodeCount(cluster)],
    ["Credentials expire", expiry && [moment(expiry), expiresSoon && tag("soon")]],
    ["Version", cluster.kubernetesVersion],
    ["Server", cluster.server],
    ["Replica", cluster.replica],
  ];
  const until = cluster.expectedOfflineUntil;
  if (cluster.expectedOffline)
    entries.push(["Planned downtime ends", until ? moment(until) : "not within a week"]);
  if (maintenance) entries.push(["Maintenance", maintenance.note ?? "no note"]);
  if (cluster.linkProfile) entries.push(["Link profile", cluster.linkProfile]);
  if (cluster.callers) entries.push(["Proxy callers", callers(cluster.callers)]);
  if (cluster.argocdName) entries.push(["Name in Argo CD", cluster.argocdName]);
  if (cluster.twins) entries.push(["Twins", cluster.twins.map(twin)]);
  return facts(entries);
}

/** @param {Cluster} cluster @param {Child} warning @returns {Element} */
function health(cluster, warning) {
  const why = h("span", { class: "muted" }, `${cluster.reason}, for ${span(cluster.since)}`);
  const style = verdicts.isOfflineAsExpected(cluster) ? "Expected" : cluster.state;
  const problems = verdicts.registrationProblems(cluster);
  return h(
    "section",
    { class: `card verdict ${style}` },
    h("h2", {}, verdicts.stateWithFlags(cluster), why, warning),
    h("p", {}, cluster.message),
    problems.map(({ message }) => h("p", { class: "problem" }, message)),
    stages(cluster),
    details(cluster),
  );
}

/** @param {import("./api.js").Named} named @returns {Element} */
export function clusterPage(named) {
  const list = { outages: "Outages", sets: "ManifestSets" }[chosen("tab")] ?? "All clusters";
  const back = h("a", { href: detailLink({}) }, `← ${list}`);
  const listed = hub.clusters.get(idOf(named));
  if (!listed) {
    const why = empty("It was removed, or you may not see its namespace.");
    return h("div", { class: "stack" }, back, card("No such cluster", why));
  }
  /** @type {import("./resources.js").Resource<Cluster>} */
  const { data: fetched, warning } = resource(pathOf(named), 2000);
  // The list is ahead of the last fetch when the state has just changed, and behind it when the
  // cluster is another replica's.
  const isCurrent = fetched && !warning && Date.parse(fetched.since) >= Date.parse(listed.since);
  const isUsable = fetched && (isCurrent || (!warning && fetched.state === listed.state));
  const cluster = isUsable ? fetched : { ...listed, transitions: fetched?.transitions };
  const title = h("h1", {}, h("span", { class: "muted" }, `${named.namespace}/`), named.name);
  const labels = Object.entries(cluster.labels).map(([key, value]) =>
    h("code", {}, `${key}=${value}`),
  );
  return h(
    "div",
    { class: "stack" },
    back,
    h("div", { class: "line" }, title, buttons(cluster)),
    h("div", { class: "names" }, labels),
    probeResult(cluster),
    health(cluster, warning),
    card("Maintenance", h("p", { class: "muted" }, MAINTENANCE), maintenanceForm(cluster)),
    tables.failingList(cluster),
    clusterHistory(named),
    tables.nodeList(cluster),
    tables.manifestSetList(cluster),
    tables.conditionList(cluster),
    tables.machineList(cluster),
    tables.transitionList(cluster),
    tables.cacheList(cluster),
  );
}
