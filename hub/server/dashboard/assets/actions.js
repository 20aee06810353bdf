// The controls that act on a cluster.

import { get, idOf, pathOf, request } from "./api.js";
import { h, select } from "./dom.js";
import { hub, sleep } from "./hub.js";
import { refreshAll } from "./resources.js";

/** @typedef {import("./api.js").Cluster} Cluster */
/** @typedef {(path: string, signal: AbortSignal) => Promise<unknown>} Action */

const PATIENCE = 25_000;
const MAINTENANCE_LENGTHS = ["30m", "1h", "2h", "4h", "12h", "24h", "7d"];

export const actions = {
  /** @type {Set<string>} The paths of the clusters that are being acted on. */
  pending: new Set(),
  /** Why the last action did not work. */
  refusal: "",
  /** @type {{path: string, text: string} | undefined} */
  lastProbe: undefined,
};

/** Forgets what came of the last action. */
export function dismiss() {
  actions.refusal = "";
  actions.lastProbe = undefined;
}

/** @param {Cluster} cluster @returns {import("./dom.js").Attributes} */
function targetOf(cluster) {
  return { "data-path": pathOf(cluster), "data-cluster": idOf(cluster) };
}

/**
 * Each button has one meaning and one place, so that a double click cannot undo itself.
 * @param {Cluster} cluster
 * @param {string} name
 * @param {string} text
 * @param {boolean} applies
 * @returns {Element}
 */
function button(cluster, name, text, applies) {
  const isBusy = actions.pending.has(pathOf(cluster));
  const state = { disabled: isBusy || !applies, "aria-busy": isBusy };
  return h(
    "button",
    { type: "button", name, "data-key": name, ...state, ...targetOf(cluster) },
    text,
  );
}

/** @param {Cluster} cluster @returns {Element} */
export function buttons(cluster) {
  const isSuspended = cluster.state === "Suspended";
  return h(
    "div",
    { class: "controls" },
    button(cluster, "probe", "Probe now", !isSuspended && cluster.state !== "Invalid"),
    button(cluster, "suspend", "Suspend", !isSuspended),
    button(cluster, "resume", "Resume", isSuspended),
  );
}

/** @param {Cluster} cluster @returns {Element} */
export function probeResult(cluster) {
  const { lastProbe } = actions;
  return h("div", { role: "status" }, lastProbe?.path === pathOf(cluster) && lastProbe.text);
}

/** @param {Cluster} cluster @returns {Element} */
export function maintenanceForm(cluster) {
  /** @type {[string, string][]} */
  const lengths = MAINTENANCE_LENGTHS.map((length) => [length, `for ${length}`]);
  return h(
    "form",
    { name: "maintenance", class: "controls", ...targetOf(cluster) },
    select("for", "Length of the maintenance", lengths, "2h"),
    h("input", {
      name: "note",
      maxlength: 256,
      "aria-label": "Note",
      placeholder: "What is being done",
    }),
    h("button", { disabled: actions.pending.has(pathOf(cluster)) }, "Start maintenance"),
    button(cluster, "end the maintenance of", "End maintenance", Boolean(cluster.maintenance)),
  );
}

/** Waits for the probe's result. @param {string} path @param {AbortSignal} signal */
async function probe(path, signal) {
  /** @param {Cluster} cluster */
  const result = ({ probe }) => `${probe.lastSuccess} ${probe.consecutiveFailures}`;
  /** @type {Cluster} */
  const before = await (await request(`${path}/probe`, signal, "POST")).json();
  let after = before;
  while (result(after) === result(before)) {
    await sleep(250);
    after = await get(path, signal);
  }
  const outcome = after.probe.consecutiveFailures ? `failed: ${after.message}` : "passed.";
  actions.lastProbe = { path, text: `The probe ${outcome}` };
}

/** @type {Record<string, Action>} By the name of its button, which a refusal quotes. */
const BY_NAME = {
  probe,
  suspend: (path, signal) => request(`${path}/suspend`, signal, "POST"),
  resume: (path, signal) => request(`${path}/resume`, signal, "POST"),
  "end the maintenance of": (path, signal) => request(`${path}/maintenance`, signal, "DELETE"),
};

/** @param {HTMLButtonElement} button */
export function press(button) {
  act(button, button.name, BY_NAME[button.name]);
}

/** @param {HTMLFormElement} form */
export function startMaintenance(form) {
  const fields = new FormData(form);
  const body = { for: fields.get("for"), note: fields.get("note") || undefined };
  act(form, "start the maintenance of", (path, signal) =>
    request(`${path}/maintenance`, signal, "POST", body),
  );
}

/**
 * @param {HTMLElement} control Acts on the cluster that this was drawn for.
 * @param {string} verb
 * @param {Action} action
 */
async function act({ dataset: { path = "", cluster } }, verb, action) {
  if (actions.pending.has(path)) return;
  actions.pending.add(path);
  dismiss();
  hub.onChange();
  try {
    await action(path, AbortSignal.timeout(PATIENCE));
  } catch (error) {
    const { name, message } = /** @type {Error} */ (error);
    const cause = name === "TimeoutError" ? "no answer came, and it may still happen" : message;
    actions.refusal = `Could not ${verb} ${cluster}: ${cause}.`;
  }
  actions.pending.delete(path);
  refreshAll();
  hub.onChange();
}
