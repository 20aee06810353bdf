// What the page knows, kept current through the public REST API.

/**
 * @typedef {{ready: number, running: number, parked: number}} Queue
 * @typedef {{at: string, queue: Queue, maxWaitMillis: number}} Sample
 * @typedef {{name: string, ready: boolean, unschedulable: boolean, kubeletVersion: string,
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
 * @property {{name: string, state: string, revision: string, message: string}[]} [manifestSets]
 * @property {{at: string, state: string, reason: string, message: string}[]} [transitions]
 * @property {{resource: string, state: string, objects: number, message: ?string}[]} [caches]
 * @property {{streams: number, released: number, refused: number, refusing: boolean,
 *   missingReplicas?: string[]}} [callers]
 * @property {string[]} [twins]
 */

/** The stream has a heartbeat every 5 s, so this much silence means that the connection is dead. */
const SILENCE = 12_000;

export const hub = {
  /** @type {Map<string, Cluster>} */
  clusters: new Map(),
  /** @type {Sample[]} */
  history: [],
  /** @type {"loading" | "live" | "lost" | "signIn"} */
  connection: "loading",
  problem: "",
  lastHeard: 0,
  onChange() {},
};

/** @param {{namespace: string, name: string}} cluster @returns {string} */
export function pathOf({ namespace, name }) {
  return `clusters/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`;
}

/**
 * @param {string} path
 * @param {string} method
 * @param {AbortSignal} signal
 * @returns {Promise<Response>}
 */
export async function request(path, method = "GET", signal = AbortSignal.timeout(30_000)) {
  const token = sessionStorage.getItem("token");
  const headers = {
    "Content-Type": "application/json",
    ...(token && { Authorization: `Bearer ${token}` }),
  };
  const response = await fetch(`api/v1/${path}`, { method, headers, signal });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `the hub answered ${response.status}`, {
    cause: response.status,
  });
}

/** @param {string} path @returns {Promise<any>} */
export async function get(path) {
  return (await request(path)).json();
}

/** @param {string} event @param {Cluster} data */
async function apply(event, data) {
  if (event === "cluster") hub.clusters.set(pathOf(data), data);
  if (event === "removed") hub.clusters.delete(pathOf(data));
  if (event === "resync") {
    /** @type {{items: Cluster[]}} */
    const { items } = await get("clusters");
    hub.clusters = new Map(items.map((cluster) => [pathOf(cluster), cluster]));
    hub.connection = "live";
  }
}

async function listen() {
  const stop = new AbortController();
  const giveUp = () => setTimeout(() => stop.abort(new Error("the hub has gone silent")), SILENCE);
  let watchdog = giveUp();
  try {
    const reader = (await request("events", "GET", stop.signal)).body
      ?.pipeThrough(new TextDecoderStream())
      .getReader();
    let pending = "";
    for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
      clearTimeout(watchdog);
      const blocks = (pending + chunk.value).split("\n\n");
      pending = blocks.pop() ?? "";
      for (const block of blocks) {
        const [, event, data] = /^event: (\w+)\ndata: (.*)$/s.exec(block) ?? [];
        if (event) await apply(event, JSON.parse(data));
      }
      watchdog = giveUp();
      hub.lastHeard = Date.now();
      hub.onChange();
    }
    throw new Error("the hub closed the connection");
  } finally {
    clearTimeout(watchdog);
    stop.abort();
  }
}

/** Follows the event stream, and reconnects, until a token is needed. */
export async function follow() {
  hub.connection = "loading";
  for (;;) {
    const error = await listen().catch((/** @type {Error} */ error) => error);
    const signIn = error?.cause === 401;
    hub.connection = signIn ? "signIn" : "lost";
    hub.problem = signIn && !sessionStorage.getItem("token") ? "" : (error?.message ?? "");
    hub.onChange();
    if (signIn) return;
    await new Promise((resume) => setTimeout(resume, 2000));
  }
}

/** Queues change without an event, so the charts and the parked work are fetched. */
export async function refreshWork() {
  /** @type {[{items: Sample[]}, {items: Cluster[]}]} */
  const [history, paused] = await Promise.all([
    get("history"),
    get("clusters?state=Unreachable,Suspended,Invalid"),
  ]);
  hub.history = history.items;
  for (const cluster of paused.items) {
    const known = hub.clusters.get(pathOf(cluster));
    if (known?.state === cluster.state) known.queue = cluster.queue;
  }
}
