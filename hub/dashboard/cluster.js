// One cluster's page.

import { badge, card, h, link, moment, span, table, view } from "./dom.js";
import { get, hub, pathOf } from "./hub.js";
import { nodeCount } from "./table.js";

/** @typedef {import("./hub.js").Cluster} Cluster */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{cluster: Cluster, nodes: import("./hub.js").ClusterNode[], machines: import("./hub.js").Machine[]}} Detail */

const ROWS = 50;
const STAGES = ["Config", "DNS", "TCP", "TLS", "Auth", "Readiness", "Caches"];
/** The stage of each reason whose message does not start with it. @type {Record<string, string>} */
const STAGE_OF = {
  SecretNotFound: "Config", InvalidCredentials: "Config", ProxyFailed: "TCP", ConnectionLost: "TCP",
  Timeout: "Readiness", Throttled: "Readiness", CacheFailed: "Caches",
};
const GOOD = ["True", "Synced", "Ready", "Applied", "Succeeded"];
const BAD = ["False", "Failed", "Forbidden", "Conflict", "NodeLost", "Unhealthy", "NotReady"];

/** @type {Detail | undefined} */
let detail;

/** @param {string} path */
export async function refreshCluster(path) {
  // Only the owning replica has these, so the page does without them while there is none.
  const items = (/** @type {string} */ kind) => get(`${path}/${kind}`).then((list) => list.items, () => []);
  const [cluster, nodes, machines] = await Promise.all([get(path), items("nodes"), items("machines")]);
  detail = { cluster, nodes, machines };
}

/** @param {string} word @returns {Element} */
function verdict(word) {
  return badge(GOOD.includes(word) ? "Healthy" : BAD.includes(word) ? "Unreachable" : "Connecting", word);
}

/** @param {Cluster} cluster @returns {Child} */
function stages({ state, reason, message }) {
  const named = STAGES.find((stage) => message.toLowerCase().startsWith(`${stage.toLowerCase()}:`));
  const failed = state === "Healthy" ? STAGES.length : STAGES.indexOf(named ?? STAGE_OF[reason]);
  const mark = (/** @type {number} */ index) => (index < failed ? "Healthy" : index === failed ? "Unreachable" : "Connecting");
  return failed >= 0 && h("ol", { class: "stages" }, STAGES.map((stage, index) => h("li", { class: mark(index) }, badge(mark(index), index === failed ? `${stage} failed` : stage))));
}

/** @param {Cluster} cluster @returns {Element} */
function facts(cluster) {
  const { probe, queue, credentialsExpireAt: expiry } = cluster;
  const soon = expiry && Date.parse(expiry) - Date.now() < 7 * 86_400_000;
  /** @type {[string, Child | Child[]][]} */
  const entries = [
    ["Next probe", probe.nextAttempt && (Date.parse(probe.nextAttempt) > Date.now() ? moment(probe.nextAttempt) : "running now")],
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
  return h("dl", {}, entries.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value ?? "–"))));
}

/** @param {string} title @param {boolean} stale @param {string[]} titles @param {(Child | Child[])[][]} rows @returns {Child} */
function listing(title, stale, titles, rows) {
  const shown = view().has("rows") ? rows : rows.slice(0, ROWS);
  const more = shown.length < rows.length && h("a", { href: link({ rows: "all" }) }, "Show all ", rows.length);
  return rows.length > 0 && card([title, stale && h("span", { class: "tag" }, "stale")], table(titles, shown), more);
}

/** @param {string} path @returns {Element} */
export function clusterPage(path) {
  const back = h("a", { href: link({ namespace: "", cluster: "", rows: "", page: view().get("page") ?? "" }) }, "← All clusters");
  const [listed, fetched] = [hub.clusters.get(path), detail && pathOf(detail.cluster) === path ? detail : undefined];
  if (!listed) return h("div", { class: "stack" }, back, card("No such cluster", h("p", { class: "empty" }, "It was removed, or you may not see its namespace.")));
  // The stream is ahead of the last fetch when the state has just changed.
  const cluster = fetched?.cluster.state === listed.state ? fetched.cluster : listed;
  const { state, stale } = cluster;
  const { transitions = [], caches = [] } = fetched?.cluster ?? {};
  const nodes = (fetched?.nodes ?? []).toSorted((a, b) => Number(a.ready) - Number(b.ready));
  const sriov = nodes.some((node) => node.sriov);
  const conditions = (cluster.conditions ?? []).filter(({ type, reason }) => !(type === "SriovReady" && reason === "CrdNotFound"));
  return h("div", { class: "stack" },
    back,
    h("div", { class: "line" },
      h("h1", {}, h("span", { class: "muted" }, `${cluster.namespace}/`), cluster.name),
      h("div", { class: "controls" },
        h("button", { name: "probe", disabled: state === "Suspended" || state === "Invalid" }, "Probe now"),
        state === "Suspended" ? h("button", { name: "resume" }, "Resume") : h("button", { name: "suspend" }, "Suspend"))),
    h("div", { class: "names" }, Object.entries(cluster.labels).map(([key, value]) => h("code", {}, `${key}=${value}`))),
    h("section", { class: `card verdict ${state}` },
      h("h2", {}, badge(state), h("span", { class: "muted" }, `${cluster.reason}, for ${span(cluster.since)}`)),
      h("p", {}, cluster.message), stages(cluster), facts(cluster)),
    listing("Timeline", false, ["When", "State", "Reason", "Message"],
      transitions.toReversed().map((step) => [moment(step.at), badge(step.state), step.reason, h("span", { class: "prose" }, step.message)])),
    listing("Conditions", stale, ["Condition", "Holds", "Reason", "Detail"], conditions.map(({ type, status, reason, message, counts }) => {
      const tally = Object.entries(counts ?? {}).filter(([, count]) => count).map(([name, count]) => `${count} ${name}`);
      return [type, verdict(status), reason, h("span", { class: "prose" }, [message, ...tally].filter(Boolean).join(" · "))];
    })),
    listing("Manifest sets", stale, ["Set", "State", "Revision", "Message"],
      (cluster.manifestSets ?? []).map((set) => [set.name, verdict(set.state), h("code", {}, set.revision), h("span", { class: "prose" }, set.message)])),
    listing("Nodes", stale, ["Node", "Status", "Kubelet", "CPUs", "Memory", ...(sriov ? ["SR-IOV"] : [])], nodes.map((node) => [
      node.name, [verdict(node.ready ? "Ready" : "NotReady"), node.unschedulable && h("span", { class: "tag" }, "cordoned")],
      node.kubeletVersion, node.capacity.cpuMillis / 1000, `${(node.capacity.memoryBytes / 2 ** 30).toFixed(1)} GiB`,
      ...(node.sriov ? [[verdict(node.sriov.syncStatus), ` ${node.sriov.configuredVfs} / ${node.sriov.totalVfs} VFs ${node.sriov.lastSyncError}`]] : []),
    ])),
    listing("Machines", stale, ["Machine", "State", "Node"], (fetched?.machines ?? []).map((machine) => [machine.name, verdict(machine.state), machine.node ?? "–"])),
    listing("Caches", false, ["Resource", "State", "Objects", "Message"],
      caches.map((cache) => [cache.resource, verdict(cache.state), cache.objects, h("span", { class: "prose" }, cache.message)])));
}
