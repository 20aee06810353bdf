// What the event stream does not carry is fetched while a page shows it, and says so when it is old.

import { get, idOf } from "./api.js";
import { length } from "./clock.js";
import { tag } from "./dom.js";
import { hub } from "./hub.js";

/**
 * @template Data
 * @typedef {object} Resource
 * @property {Data} [data]
 * @property {import("./dom.js").Child} warning A tag, if the data is missing or out of date.
 */

/**
 * @typedef {object} Entry Its times are by `performance.now`.
 * @property {any} [data]
 * @property {string} path What was last asked for.
 * @property {string} error
 * @property {boolean} isLoading
 * @property {number} asked
 * @property {number} received
 * @property {AbortSignal} knowledge
 */

/** How late an answer may be before the page says so. */
const LATE = 5000;
const UNUSED_FOR = 300_000;

/** @type {Map<string, Entry>} */
const entries = new Map();

/**
 * Gives what is known now, and fetches it again if that is due.
 * @param {string} path
 * @param {number} pace In milliseconds.
 * @param {string} key Paths with one key show each other's data until their own arrives.
 * @returns {Resource<any>}
 */
export function resource(path, pace, key = path) {
  const now = performance.now();
  for (const [other, { knowledge, asked }] of entries)
    if (knowledge.aborted || now - asked > UNUSED_FOR) entries.delete(other);
  const entry = entries.get(key) ?? {
    path: "",
    error: "",
    isLoading: false,
    asked: now,
    received: now,
    knowledge: hub.knowledge.signal,
  };
  entries.set(key, entry);
  const isDue = entry.path !== path || now - entry.asked >= pace;
  if (isDue && !entry.isLoading && !document.hidden) load(entry, path);
  return { data: entry.data, warning: warning(entry, pace) };
}

/** Has everything fetched again at the next draw, as after an action. */
export function refreshAll() {
  for (const entry of entries.values()) entry.path = "";
}

/** @param {Entry} entry @param {string} path */
async function load(entry, path) {
  Object.assign(entry, { path, isLoading: true, asked: performance.now() });
  try {
    entry.data = await get(path, entry.knowledge);
    entry.error = "";
    entry.received = performance.now();
  } catch (error) {
    const { message, cause } = /** @type {Error} */ (error);
    entry.error = message;
    if (cause === 401 || cause === 403 || cause === 404) entry.data = undefined;
  }
  entry.isLoading = false;
  hub.onChange();
}

/** @param {Entry} entry @param {number} pace @returns {import("./dom.js").Child} */
function warning({ data, error, received }, pace) {
  const age = performance.now() - received;
  if (data === undefined) return error !== "" && tag(`not available: ${error}`);
  const isOld = error !== "" || age > pace + LATE;
  return isOld && tag(`not updated for ${length(Math.round(age / 1000))}`);
}

/** @returns {Resource<import("./api.js").Work>} */
export function work() {
  return resource("work", 3000);
}

/** @returns {Map<string, number>} The parked keys of each cluster, at whichever replica. */
export function parkedKeys() {
  return new Map(work().data?.parked.map((parked) => [idOf(parked), parked.keys]));
}

/** @returns {Resource<{items: import("./api.js").ManifestSet[]}>} */
export function manifestSets() {
  return resource("manifestsets", 3000);
}
