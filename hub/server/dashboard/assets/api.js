// The public REST API, which is all that the page uses.

/**
 * @typedef {{ready: number, running: number, parked: number}} Queue
 * @typedef {{at: string, queue: Queue, maxWaitMillis: number}} Sample
 * @typedef {{name: string, ready: boolean, unschedulable: boolean, kubeletVersion: string,
 *   reason?: string, message?: string, since?: string, pressures?: string[],
 *   capacity: {cpuMillis: number, memoryBytes: number},
 *   sriov?: {syncStatus: string, lastSyncError: string, configuredVfs: number, totalVfs: number}}}
 * ClusterNode
 * @typedef {{name: string, state: string, node: ?string}} Machine
 * @typedef {object} Cluster
 * @property {string} namespace
 * @property {string} name
 * @property {Record<string, string>} labels
 * @property {string} state
 * @property {string} reason
 * @property {?string} [stage]
 * @property {string} message
 * @property {string} since
 * @property {boolean} expectedOffline
 * @property {string} [expectedOfflineUntil]
 * @property {{until: string, note?: string}} [maintenance]
 * @property {?string} linkProfile
 * @property {boolean} stale
 * @property {?string} server
 * @property {?string} replica
 * @property {?string} kubernetesVersion
 * @property {?string} credentialsExpireAt
 * @property {{lastSuccess: ?string, nextAttempt: ?string, consecutiveFailures: number,
 *   roundTripMillis: ?number}} probe
 * @property {?{total: number, ready: number}} nodes
 * @property {Queue} queue
 * @property {{type: string, status: string, reason: string, message: string,
 *   counts?: Record<string, number>}[]} [conditions]
 * @property {Delivery[]} [manifestSets]
 * @property {{at: string, state: string, reason: string, message: string}[]} [transitions]
 * @property {{resource: string, state: string, objects: number, message: ?string}[]} [caches]
 * @property {{streams: number, released: number, refused: number, refusing: boolean,
 *   missingReplicas?: string[]}} [callers]
 * @property {string[]} [twins]
 * @property {string} [argocdName]
 * @property {{kind: string, namespace: string, name: string, reason: string, message: string,
 *   at: ?string}[]} [failing]
 * @property {number} [moreFailing]
 */

/**
 * @typedef {{name: string, state: string, revision: string, message: string,
 *   health?: string}} Delivery
 * @typedef {{namespace: string, name: string, revision: ?string, reason: string, message: string,
 *   stalled: boolean, health: string, healthMessage: string, deliveries?: Record<string, Delivery>,
 *   clusters: {selected: number, applied: number, healthy: number, unhealthy: number,
 *     waiting: number, failed: number}}} ManifestSet
 * @typedef {{now: string, notListed: ?string, managementOutage: ?string, scope: string,
 *   seesEverything: boolean}} HubFacts
 * @typedef {{samples: Sample[], parked: {namespace: string, name: string, keys: number}[],
 *   missingReplicas: string[]}} Work
 * @typedef {{start: string, up: number, down: number, expected: number, unobserved: number,
 *   peakDown?: number, peakExpected?: number}} Step
 * @typedef {{downSeconds: number, expectedSeconds: number, unobservedSeconds: number,
 *   outages: number, availablePercent: ?number}} Figures
 * @typedef {Figures & {namespace: string, name: string, labels: Record<string, string>,
 *   since: string, until: string, reason?: string, otherReasons?: string[],
 *   lastOutageStart?: string, ongoing: boolean, steps?: Step[]}} Availability
 * @typedef {Figures & {value: string, clusters: number, affected: number, planned: number}} Group
 * @typedef {{since: string, total: Group, items: Availability[], groups: Group[],
 *   brieflyUnobserved: number, brieflyUnobservedSeconds: number}} Report
 * @typedef {{start: string, end?: string, reason: string, message: string, expected: boolean,
 *   downSeconds: number, expectedSeconds: number, merged?: number}} Outage
 * @typedef {{namespace: string, name: string}} Named
 */

/** @param {Named} object @returns {string} */
export function idOf({ namespace, name }) {
  return `${namespace}/${name}`;
}

/** @param {Named} object @param {string} kind @returns {string} */
export function pathOf({ namespace, name }, kind = "clusters") {
  return `${kind}/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`;
}

/**
 * The `cause` of a refusal is its HTTP status.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {string} method
 * @param {object} [body]
 * @returns {Promise<Response>}
 */
export async function request(path, signal, method = "GET", body = undefined) {
  const token = sessionStorage.getItem("token");
  const headers = {
    "Content-Type": "application/json",
    ...(token && { Authorization: `Bearer ${token}` }),
  };
  const response = await fetch(`api/v1/${path}`, {
    method,
    headers,
    signal,
    body: body && JSON.stringify(body),
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `the hub answered ${response.status}`, {
    cause: response.status,
  });
}

/**
 * @param {string} path
 * @param {AbortSignal} stop
 * @param {number} patience In milliseconds.
 * @returns {Promise<any>}
 */
export async function get(path, stop, patience = 30_000) {
  const signal = AbortSignal.any([stop, AbortSignal.timeout(patience)]);
  return (await request(path, signal)).json();
}
