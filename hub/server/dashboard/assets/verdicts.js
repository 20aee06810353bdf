// How a state is shown. Nothing looks good unless it is known to be good now.

import { badge, h, tag } from "./dom.js";

/** @typedef {import("./api.js").Cluster} Cluster */
/** @typedef {import("./api.js").ManifestSet} ManifestSet */
/** @typedef {import("./dom.js").Child} Child */

const GOOD = ["True", "Synced", "Ready", "Applied", "Succeeded"];
const BAD = ["False", "Failed", "Forbidden", "Conflict", "NodeLost", "Unhealthy", "NotReady"];

/** @param {string} word @param {boolean} isStale @returns {Element} */
export function verdict(word, isStale = false) {
  if (BAD.includes(word)) return badge("Unreachable", word);
  return badge(GOOD.includes(word) && !isStale ? "Healthy" : "Connecting", word);
}

/** @param {Cluster} cluster @returns {boolean} */
export function isOfflineAsExpected({ state, expectedOffline }) {
  return state === "Unreachable" && expectedOffline;
}

/** @param {Cluster} cluster @returns {boolean} Nothing is known of it, by a fault of the hub. */
export function isHubFault({ reason }) {
  return reason === "HubFault";
}

/** @param {Cluster} cluster @returns {boolean} */
export function isUnexpectedlyDown(cluster) {
  return cluster.state === "Unreachable" && !cluster.expectedOffline && !isHubFault(cluster);
}

/** @param {Cluster} cluster @returns {boolean} */
export function hasUnreadyNodes({ nodes }) {
  return nodes !== null && nodes.ready < nodes.total;
}

/**
 * What is wrong with its registration although its state may not show it yet, such as a Secret
 * that has been deleted.
 * @param {Cluster} cluster
 * @returns {{type: string, reason: string, message: string}[]}
 */
export function registrationProblems({ conditions = [], reason: ownReason }) {
  const types = ["CredentialsValid", "SettingsValid", "HistoryKept"];
  return conditions.filter(
    ({ type, status, reason }) =>
      types.includes(type) && status === "False" && reason !== ownReason,
  );
}

/** @type {Record<string, {text: string, holds: (cluster: Cluster) => boolean}>} */
export const FLAGS = {
  unexpected: { text: "Down unexpectedly", holds: isUnexpectedlyDown },
  expected: { text: "Offline as expected", holds: isOfflineAsExpected },
  maintenance: { text: "In maintenance", holds: ({ maintenance }) => maintenance !== undefined },
  unobserved: { text: "Unobserved by a fault of the hub", holds: isHubFault },
  nodes: { text: "With unready nodes", holds: hasUnreadyNodes },
  registration: {
    text: "With a broken registration",
    holds: (cluster) => cluster.state === "Invalid" || registrationProblems(cluster).length > 0,
  },
};

/** @param {Cluster} cluster @returns {Element} */
export function stateBadge(cluster) {
  if (isHubFault(cluster)) return badge("Connecting", "Unobserved");
  if (isOfflineAsExpected(cluster)) return badge("Expected", "Unreachable, as expected");
  if (cluster.state === "Healthy" && cluster.stale) return badge("Connecting", "Healthy");
  return badge(cluster.state);
}

/** @param {Cluster} cluster @returns {Child[]} Its state, and what that does not show. */
export function stateWithFlags(cluster) {
  return [
    stateBadge(cluster),
    cluster.maintenance && h("span", { class: "tag calm" }, "maintenance"),
    hasUnreadyNodes(cluster) && tag("nodes not ready"),
    ...registrationProblems(cluster).map(({ reason }) => tag(reason)),
  ];
}

/** @param {Cluster} cluster @returns {Child[]} */
export function nodeCount({ nodes, stale }) {
  return [nodes ? `${nodes.ready} / ${nodes.total}` : "–", stale && nodes && tag("stale")];
}

/** @param {ManifestSet} set @returns {boolean} */
export function isFailing({ stalled, health, clusters }) {
  return stalled || health === "Unhealthy" || clusters.failed > 0 || clusters.unhealthy > 0;
}

/** @param {ManifestSet} set @param {boolean} isStale @returns {Element} */
export function setBadge(set, isStale) {
  if (isFailing(set))
    return badge("Unreachable", set.reason === "Applied" ? "Unhealthy" : set.reason);
  if (set.reason === "Suspended") return badge("Suspended");
  if (set.reason !== "Applied") return verdict(set.reason);
  if (!set.clusters.selected) return badge("Connecting", "Selects no cluster");
  if (set.health === "Progressing") return badge("Degraded", "Not healthy");
  if (set.health === "Unknown") return badge("Connecting", "Health unknown");
  return verdict(set.reason, isStale);
}

/** @param {ManifestSet} set @returns {string} Why it is not ready, or not healthy. */
export function setMessage({ message, healthMessage }) {
  const isRepeated = message.includes(healthMessage);
  return [message, !isRepeated && healthMessage].filter(Boolean).join("; ");
}

/**
 * What a cluster reports of a set, corrected by what is known of the set and of the cluster.
 * @param {import("./api.js").Delivery} delivery
 * @param {ManifestSet | undefined} set
 * @param {Cluster | undefined} cluster
 * @returns {{badge: Element, message: string}}
 */
export function deliveryVerdict({ state, revision, message, health }, set, cluster) {
  if (set?.stalled && set.reason !== "RolloutHalted")
    return { badge: badge("Unreachable", set.reason), message: set.message };
  if (state !== "Applied") return { badge: verdict(state), message };
  if (health === "Unhealthy") return { badge: badge("Unreachable", health), message };
  if (set && set.revision !== revision)
    return { badge: badge("Degraded", "Behind"), message: `the set is at ${set.revision}` };
  if (health === "Progressing") return { badge: badge("Degraded", "Not healthy"), message };
  const isCurrent = set !== undefined && cluster !== undefined && !cluster.stale;
  const shown = h("span", {}, verdict(state, !isCurrent), cluster?.stale && tag("stale"));
  return { badge: shown, message };
}
