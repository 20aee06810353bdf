// The tables of a cluster's page.

import { idOf, pathOf } from "./api.js";
import { moment } from "./clock.js";
import { badge, card, h, prose, table, tag } from "./dom.js";
import { chosen, link, nameLink } from "./navigation.js";
import { manifestSets, resource } from "./resources.js";
import { deliveryVerdict, verdict } from "./verdicts.js";

/** @typedef {import("./api.js").Cluster} Cluster */
/** @typedef {import("./api.js").ClusterNode} ClusterNode */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./dom.js").Row} Row */
/**
 * @template Item
 * @typedef {import("./resources.js").Resource<{items: Item[], stale: boolean}>} Listed
 */

const ROWS = 50;

/**
 * @param {string} title
 * @param {Child} warning
 * @param {string[]} titles
 * @param {Row[]} rows
 * @returns {Child}
 */
function listing(title, warning, titles, rows) {
  const shown = chosen("rows") ? rows : rows.slice(0, ROWS);
  const href = link({ rows: "all", page: chosen("page") });
  const more = shown.length < rows.length && h("a", { href }, "Show all ", rows.length);
  return rows.length > 0 && card([title, warning], table(titles, shown), more);
}

/** @param {Cluster} cluster @returns {Child} */
export function transitionList({ transitions = [] }) {
  const rows = transitions.toReversed().map(({ at, state, reason, message }) => ({
    key: at,
    cells: [moment(at), badge(state), reason, prose(message)],
  }));
  return listing("Recent changes", false, ["When", "State", "Reason", "Message"], rows);
}

/** @param {Cluster} cluster @returns {Child} */
export function conditionList({ conditions = [], stale }) {
  const rows = [];
  for (const { type, status, reason, message, counts } of conditions) {
    const tally = Object.entries(counts ?? {})
      .filter(([, count]) => count)
      .map(([name, count]) => `${count} ${name}`);
    const details = [message, ...tally].filter(Boolean).join(" · ");
    rows.push({ key: type, cells: [type, verdict(status, stale), reason, prose(details)] });
  }
  const titles = ["Condition", "Holds", "Reason", "Detail"];
  return listing("Conditions", stale && tag("stale"), titles, rows);
}

/** @param {Cluster} cluster @returns {Child} */
export function manifestSetList(cluster) {
  const { data, warning } = manifestSets();
  const rows = (cluster.manifestSets ?? []).map((delivery) => {
    const named = { namespace: cluster.namespace, name: delivery.name };
    const set = data?.items.find((set) => idOf(set) === idOf(named));
    const { badge, message } = deliveryVerdict(delivery, set, cluster);
    const revision = delivery.revision ? h("code", {}, delivery.revision) : "–";
    return { key: delivery.name, cells: [nameLink(named, "set"), badge, revision, prose(message)] };
  });
  return listing("ManifestSets", warning, ["Set", "State", "Revision", "Message"], rows);
}

/** @param {Cluster} cluster @returns {Child} */
export function failingList({ failing = [], moreFailing }) {
  const rows = failing.map(({ kind, namespace, name, reason, at, message }) => ({
    key: `${kind}/${namespace}/${name}`,
    cells: [`${namespace}/${name}`, kind, reason, at ? moment(at) : "–", prose(message)],
  }));
  const more = moreFailing !== undefined && tag(`and ${moreFailing} more`);
  const titles = ["Object", "Kind", "Reason", "Last failed", "Message"];
  return listing("Failing in Flux and Argo CD", more, titles, rows);
}

/** @param {ClusterNode} node @param {boolean} isStale @returns {Row} */
function nodeRow(node, isStale) {
  const { name, reason, message, since, pressures = [], capacity, sriov } = node;
  const status = [
    verdict(node.ready ? "Ready" : "NotReady", isStale),
    node.unschedulable && tag("cordoned"),
    ...pressures.map((pressure) => tag(pressure)),
  ];
  const why = [reason, message].filter(Boolean).join(": ");
  const size = `${capacity.cpuMillis / 1000} CPUs, ${(capacity.memoryBytes / 2 ** 30).toFixed(1)} GiB`;
  /** @type {Row["cells"]} */
  const cells = [name, status, since && moment(since), prose(why), node.kubeletVersion, size];
  if (sriov) {
    const functions = ` ${sriov.configuredVfs} / ${sriov.totalVfs} VFs ${sriov.lastSyncError}`;
    cells.push([verdict(sriov.syncStatus, isStale), functions]);
  }
  return { key: name, cells };
}

/** @param {Cluster} cluster @returns {Child} */
export function nodeList(cluster) {
  /** @type {Listed<ClusterNode>} */
  const { data, warning } = resource(`${pathOf(cluster)}/nodes`, 2000);
  if (!data) return warning && card(["Nodes", warning]);
  const titles = ["Node", "Status", "Since", "Why", "Kubelet", "Size"];
  if (data.items.some((node) => node.sriov)) titles.push("SR-IOV");
  const unreadyFirst = data.items.toSorted((a, b) => Number(a.ready) - Number(b.ready));
  const outdated = warning || (data.stale && tag("stale"));
  const rows = unreadyFirst.map((node) => nodeRow(node, Boolean(outdated)));
  return listing("Nodes", outdated, titles, rows);
}

/** @param {Cluster} cluster @returns {Child} */
export function machineList(cluster) {
  /** @type {Listed<import("./api.js").Machine>} */
  const { data, warning } = resource(`${pathOf(cluster)}/machines`, 2000);
  const outdated = warning || (data?.stale && tag("stale"));
  const rows = (data?.items ?? []).map(({ name, state, node }) => ({
    key: name,
    cells: [name, verdict(state, Boolean(outdated)), node ?? "–"],
  }));
  return listing("Machines", outdated, ["Machine", "State", "Node"], rows);
}

/** @param {Cluster} cluster @returns {Child} */
export function cacheList({ caches = [] }) {
  const rows = caches.map(({ resource, state, objects, message }) => ({
    key: resource,
    cells: [resource, verdict(state), objects, prose(message)],
  }));
  return listing("Caches", false, ["Resource", "State", "Objects", "Message"], rows);
}
