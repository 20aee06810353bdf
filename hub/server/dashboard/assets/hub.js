// The fleet, and whether what the page knows of it is current.

import { get, idOf, request } from "./api.js";
import { setClock } from "./clock.js";

/** @typedef {import("./api.js").Cluster} Cluster */

/** The stream has a heartbeat every 5 s, so this much silence means that the connection is dead. */
const SILENCE = 12_000;
const PACE = 2000;
/** A browser opens six HTTP/1.1 connections to a host for all its tabs, and a stream holds one. */
const STREAMS = 3;
export const byText = new Intl.Collator("en", { numeric: true }).compare;

export const hub = {
  /** @type {Map<string, Cluster>} By {@link idOf}. */
  clusters: new Map(),
  /** @type {import("./api.js").HubFacts | undefined} */
  facts: undefined,
  /** Whether the clusters have been listed for this caller and these rights. */
  isListed: false,
  /** Stays true until the hub has accepted a token. */
  needsToken: false,
  /** Why the hub's facts, or the clusters, are not being kept current. */
  problems: { facts: "", clusters: "" },
  /** When the clusters were last known to be current, by `performance.now`. */
  lastHeard: 0,
  /** Is aborted when all that has been fetched must be forgotten. */
  knowledge: new AbortController(),
  onChange() {},
};

/** @type {string[] | undefined} Sorting is slow, so it is done only when a cluster comes or goes. */
let sortedIds;
/** Is aborted when the caller changes. */
let session = new AbortController();

/** @returns {Cluster[]} Sorted by namespace and name. */
export function allClusters() {
  sortedIds ??= [...hub.clusters.keys()].sort(byText);
  return sortedIds.map((id) => /** @type {Cluster} */ (hub.clusters.get(id)));
}

function forget() {
  hub.knowledge.abort();
  hub.knowledge = new AbortController();
  hub.clusters = new Map();
  hub.isListed = false;
  sortedIds = undefined;
}

/** @param {number} milliseconds @returns {Promise<void>} */
export function sleep(milliseconds) {
  return new Promise((resume) => setTimeout(resume, milliseconds));
}

/** @param {string} why Forgets the token and all that it showed. */
export function signOut(why) {
  session.abort();
  sessionStorage.removeItem("token");
  forget();
  hub.facts = undefined;
  hub.needsToken = true;
  hub.problems = { facts: why, clusters: "" };
  hub.onChange();
}

/** Follows the hub with the present token, until that is refused. */
export async function follow() {
  session.abort();
  session = new AbortController();
  const { signal } = session;
  hub.problems = { facts: "", clusters: "" };
  hub.onChange();
  while (!signal.aborted) {
    try {
      noteFacts(await get("hub", signal, SILENCE / 2));
    } catch (error) {
      if (!signal.aborted) noteProblem("facts", /** @type {Error} */ (error));
    }
    hub.onChange();
    await sleep(PACE);
  }
}

/** @param {import("./api.js").HubFacts} facts */
function noteFacts(facts) {
  setClock(facts.now);
  const hasOtherRights = facts.scope !== hub.facts?.scope;
  hub.facts = facts;
  hub.needsToken = false;
  hub.problems.facts = "";
  if (hasOtherRights) {
    forget();
    followClusters(hub.knowledge.signal);
  }
}

/** @param {"facts" | "clusters"} part @param {Error} error */
function noteProblem(part, error) {
  const cause = error.name === "TimeoutError" ? "it does not answer" : error.message;
  if (error.cause === 401) signOut(sessionStorage.getItem("token") ? cause : "");
  else if (hub.needsToken) signOut(`The hub could not check the token: ${cause}.`);
  else hub.problems[part] = cause;
}

/** @param {AbortSignal} stop */
async function followClusters(stop) {
  while (!stop.aborted) {
    try {
      if (!(await listenIfThereIsRoom(stop))) await list(stop);
    } catch (error) {
      if (!stop.aborted) noteProblem("clusters", /** @type {Error} */ (error));
    }
    hub.onChange();
    await sleep(PACE + hub.clusters.size / 2);
  }
}

/**
 * The tabs that find no room ask for the whole list every few seconds. So do all tabs of a page that
 * is served in clear from another host, since that has no locks.
 * @param {AbortSignal} stop
 * @returns {Promise<boolean>}
 */
async function listenIfThereIsRoom(stop) {
  for (let slot = 0; navigator.locks && slot < STREAMS; slot++) {
    const listened = await navigator.locks.request(
      `stream-${slot}`,
      { ifAvailable: true },
      (lock) => lock && listen(stop).then(() => true),
    );
    if (listened) return true;
  }
  return false;
}

/** @param {AbortSignal} stop */
async function list(stop) {
  /** @type {{items: Cluster[]}} */
  const { items } = await get("clusters", stop);
  stop.throwIfAborted();
  const hasSameIds =
    items.length === hub.clusters.size && items.every((cluster) => hub.clusters.has(idOf(cluster)));
  if (!hasSameIds) sortedIds = undefined;
  hub.clusters = new Map(items.map((cluster) => [idOf(cluster), cluster]));
  hub.isListed = true;
  hub.problems.clusters = "";
  hub.lastHeard = performance.now();
}

/** @param {string} event @param {Cluster} cluster */
function apply(event, cluster) {
  const before = hub.clusters.size;
  if (event === "cluster") hub.clusters.set(idOf(cluster), cluster);
  if (event === "removed") hub.clusters.delete(idOf(cluster));
  if (hub.clusters.size !== before) sortedIds = undefined;
}

/** @param {AbortSignal} stop @returns {Promise<never>} */
async function listen(stop) {
  const ended = new AbortController();
  const giveUp = () => setTimeout(() => ended.abort(new Error("it has gone silent")), SILENCE);
  let watchdog = giveUp();
  try {
    const { body } = await request("events", AbortSignal.any([stop, ended.signal]));
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let pending = "";
    for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
      clearTimeout(watchdog);
      const blocks = (pending + chunk.value).split("\n\n");
      pending = blocks.pop() ?? "";
      for (const block of blocks) {
        stop.throwIfAborted();
        const [, event, data] = /^event: (\w+)\ndata: (.*)$/s.exec(block) ?? [];
        if (event === "resync") await list(stop);
        else if (event) apply(event, JSON.parse(data));
      }
      watchdog = giveUp();
      hub.lastHeard = performance.now();
      hub.onChange();
    }
    throw new Error("it closed the connection");
  } finally {
    clearTimeout(watchdog);
    ended.abort();
  }
}
