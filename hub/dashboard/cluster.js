// One cluster's page.

import { badge, card, clusterLink, h, link, moment, span, table, view } from "./dom.js";
import { get, hub, pathOf } from "./hub.js";
import { nodeCount } from "./table.js";

/** @typedef {import("./hub.js").Cluster} Cluster */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./hub.js").ClusterNode} ClusterNode */
/** @typedef {import("./hub.js").Machine} Machine */
/** @typedef {{cluster: Cluster, nodes: ClusterNode[], machines: Machine[]}} Detail */

const ROWS = 50;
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
const GOOD = ["True", "Synced", "Ready", "Applied", "Succeeded"];
const BAD = ["False", "Failed", "Forbidden", "Conflict", "NodeLost", "Unhealthy", "NotReady"];

/** @type {Detail | undefined} */
let detail;

/** @param {string} path */
export async function refreshCluster(path) {
  // Only the owning replica has these, so the page does without them while there is none.
  const items = (/** @type {string} */ kind) =>
    get(`${path}/${kind}`).then(
      (list) => list.items,
      () => [],
    );
  const [cluster, nodes, machines] = await Promise.all([
    get(path),
    items("nodes"),
    items("machines"),
  ]);
  detail = { cluster, nodes, machines };
}

/** @param {string} word @returns {Element} */
function verdict(word) {
  if (GOOD.includes(word)) return badge("Healthy", word);
  if (BAD.includes(word)) return badge("Unreachable", word);
  return badge("Connecting", word);
}

/** @param {Child} text @returns {Element} */
function prose(text) {
  return h("span", { class: "prose" }, text);
}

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
    refusing && h("span", { class: "tag" }, "refusing"),
    missingReplicas && h("span", { class: "tag" }, `without ${missingReplicas.join(", ")}`),
  ];
}

/** @param {string} id @returns {Child[]} */
function twin(id) {
  const slash = id.indexOf("/");
  const href = clusterLink({ namespace: id.slice(0, slash), name: id.slice(slash + 1) });
  return [h("a", { href }, id), " "];
}

/** @param {Cluster} cluster @returns {Element} */
function facts(cluster) {
  const { probe, queue, credentialsExpireAt: expiry } = cluster;
  const soon = expiry && Date.parse(expiry) - Date.now() < 7 * 86_400_000;
  /** @type {[string, Child | Child[]][]} */
  const entries = [
    [
      "Next probe",
      probe.nextAttempt &&
        (Date.parse(probe.nextAttempt) > Date.now() ? moment(probe.nextAttempt) : "running now"),
    ],
    ["Last good probe", probe.lastSuccess && moment(probe.lastSuccess)],
    ["Probe latency", probe.roundTripMillis === null ? null : `${probe.roundTripMillis} ms`],
    ["Failures in a row", probe.consecutiveFailures],
    ["Work", `${queue.parked} parked, ${queue.ready} ready, ${queue.running} running`],
    ["Nodes ready", nodeCount(cluster)],
    ["Credentials expire", expiry && [moment(expiry), soon && h("span", { class: "tag" }, "soon")]],
    ["Version", cluster.kubernetesVersion],
    ["Server", cluster.server],
    ["Replica", cluster.replica],
  ];
  if (cluster.callers) entries.push(["Proxy callers", callers(cluster.callers)]);
  if (cluster.twins) entries.push(["Twins", cluster.twins.flatMap(twin)]);
  return h(
    "dl",
    {},
    entries.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value ?? "–"))),
  );
}

/**
 * @param {string} title
 * @param {boolean} stale
 * @param {string[]} titles
 * @param {(Child | Child[])[][]} rows
 * @returns {Child}
 */
function listing(title, stale, titles, rows) {
  const shown = view().has("rows") ? rows : rows.slice(0, ROWS);
  const more =
    shown.length < rows.length && h("a", { href: link({ rows: "all" }) }, "Show all ", rows.length);
  return (
    rows.length > 0 &&
    card([title, stale && h("span", { class: "tag" }, "stale")], table(titles, shown), more)
  );
}

/** @param {Cluster} cluster @returns {Element} */
function heading({ namespace, name, state }) {
  const suspended = state === "Suspended";
  const probe = h(
    "button",
    { name: "probe", disabled: suspended || state === "Invalid" },
    "Probe now",
  );
  const pause = suspended
    ? h("button", { name: "resume" }, "Resume")
    : h("button", { name: "suspend" }, "Suspend");
  const title = h("h1", {}, h("span", { class: "muted" }, `${namespace}/`), name);
  return h("div", { class: "line" }, title, h("div", { class: "controls" }, probe, pause));
}

/** @param {Cluster} cluster @returns {Element} */
function health(cluster) {
  const why = h("span", { class: "muted" }, `${cluster.reason}, for ${span(cluster.since)}`);
  return h(
    "section",
    { class: `card verdict ${cluster.state}` },
    h("h2", {}, badge(cluster.state), why),
    h("p", {}, cluster.message),
    stages(cluster),
    facts(cluster),
  );
}

/** @param {Cluster["transitions"]} transitions @returns {Child} */
function timeline(transitions = []) {
  const rows = transitions
    .toReversed()
    .map(({ at, state, reason, message }) => [moment(at), badge(state), reason, prose(message)]);
  return listing("Timeline", false, ["When", "State", "Reason", "Message"], rows);
}

/** @param {Cluster} cluster @returns {Child} */
function conditionList({ conditions = [], stale }) {
  const rows = [];
  for (const { type, status, reason, message, counts } of conditions) {
    // Most clusters have no SR-IOV, which is not worth a line.
    if (type === "SriovReady" && reason === "CrdNotFound") continue;
    const tally = Object.entries(counts ?? {})
      .filter(([, count]) => count)
      .map(([name, count]) => `${count} ${name}`);
    const details = [message, ...tally].filter(Boolean).join(" · ");
    rows.push([type, verdict(status), reason, prose(details)]);
  }
  return listing("Conditions", stale, ["Condition", "Holds", "Reason", "Detail"], rows);
}

/** @param {Cluster} cluster @returns {Child} */
function manifestSetList({ manifestSets = [], stale }) {
  const rows = manifestSets.map(({ name, state, revision, message }) => [
    name,
    verdict(state),
    h("code", {}, revision),
    prose(message),
  ]);
  return listing("Manifest sets", stale, ["Set", "State", "Revision", "Message"], rows);
}

/** @param {ClusterNode} node @returns {(Child | Child[])[]} */
function nodeRow({ name, ready, unschedulable, kubeletVersion, capacity, sriov }) {
  const cordoned = unschedulable && h("span", { class: "tag" }, "cordoned");
  const status = [verdict(ready ? "Ready" : "NotReady"), cordoned];
  const memory = `${(capacity.memoryBytes / 2 ** 30).toFixed(1)} GiB`;
  const cells = [name, status, kubeletVersion, capacity.cpuMillis / 1000, memory];
  if (!sriov) return cells;
  const functions = ` ${sriov.configuredVfs} / ${sriov.totalVfs} VFs ${sriov.lastSyncError}`;
  return [...cells, [verdict(sriov.syncStatus), functions]];
}

/**
 * @param {ClusterNode[]} nodes
 * @param {boolean} stale
 * @returns {Child}
 */
function nodeList(nodes, stale) {
  const titles = ["Node", "Status", "Kubelet", "CPUs", "Memory"];
  if (nodes.some((node) => node.sriov)) titles.push("SR-IOV");
  const unreadyFirst = nodes.toSorted((a, b) => Number(a.ready) - Number(b.ready));
  return listing("Nodes", stale, titles, unreadyFirst.map(nodeRow));
}

/**
 * @param {Machine[]} machines
 * @param {boolean} stale
 * @returns {Child}
 */
function machineList(machines, stale) {
  const rows = machines.map(({ name, state, node }) => [name, verdict(state), node ?? "–"]);
  return listing("Machines", stale, ["Machine", "State", "Node"], rows);
}

/** @param {Cluster["caches"]} caches @returns {Child} */
function cacheList(caches = []) {
  const rows = caches.map(({ resource, state, objects, message }) => [
    resource,
    verdict(state),
    objects,
    prose(message),
  ]);
  return listing("Caches", false, ["Resource", "State", "Objects", "Message"], rows);
}

/** @param {string} path @returns {Element} */
export function clusterPage(path) {
  const fleet = link({ namespace: "", cluster: "", rows: "", page: view().get("page") ?? "" });
  const back = h("a", { href: fleet }, "← All clusters");
  const listed = hub.clusters.get(path);
  if (!listed) {
    const why = h("p", { class: "empty" }, "It was removed, or you may not see its namespace.");
    return h("div", { class: "stack" }, back, card("No such cluster", why));
  }
  const fetched = detail && pathOf(detail.cluster) === path ? detail : undefined;
  // The stream is ahead of the last fetch when the state has just changed.
  const cluster = fetched?.cluster.state === listed.state ? fetched.cluster : listed;
  const labels = Object.entries(cluster.labels).map(([key, value]) =>
    h("code", {}, `${key}=${value}`),
  );
  return h(
    "div",
    { class: "stack" },
    back,
    heading(cluster),
    h("div", { class: "names" }, labels),
    health(cluster),
    timeline(fetched?.cluster.transitions),
    conditionList(cluster),
    manifestSetList(cluster),
    nodeList(fetched?.nodes ?? [], cluster.stale),
    machineList(fetched?.machines ?? [], cluster.stale),
    cacheList(fetched?.cluster.caches),
  );
}
