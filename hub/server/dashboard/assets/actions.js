// The buttons that act on a cluster.

import { idOf, pathOf, request } from "./api.js";
import { h } from "./dom.js";
import { hub } from "./hub.js";
import { refreshAll } from "./resources.js";

const PATIENCE = 15_000;

export const actions = {
  /** @type {Set<string>} The paths of the clusters that are being acted on. */
  pending: new Set(),
  /** Why the last action did not work. */
  refusal: "",
};

/**
 * Each button has one meaning and one place, so that a double click cannot undo itself.
 * @param {import("./api.js").Cluster} cluster
 * @returns {Element}
 */
export function buttons(cluster) {
  const path = pathOf(cluster);
  const isBusy = actions.pending.has(path);
  const isSuspended = cluster.state === "Suspended";
  /** @param {string} name @param {string} text @param {boolean} applies */
  const button = (name, text, applies) => {
    const target = { "data-key": name, "data-path": path, "data-cluster": idOf(cluster) };
    return h(
      "button",
      { name, disabled: isBusy || !applies, "aria-busy": isBusy, ...target },
      text,
    );
  };
  return h(
    "div",
    { class: "controls" },
    button("probe", "Probe now", !isSuspended && cluster.state !== "Invalid"),
    button("suspend", "Suspend", !isSuspended),
    button("resume", "Resume", isSuspended),
  );
}

/** @param {HTMLButtonElement} button Acts on the cluster that the button was drawn for. */
export async function act({ name, dataset: { path = "", cluster } }) {
  if (actions.pending.has(path)) return;
  actions.pending.add(path);
  actions.refusal = "";
  hub.onChange();
  try {
    await request(`${path}/${name}`, AbortSignal.timeout(PATIENCE), "POST");
  } catch (error) {
    const { name: kind, message } = /** @type {Error} */ (error);
    const cause = kind === "TimeoutError" ? "no answer came, and it may still happen" : message;
    actions.refusal = `Could not ${name} ${cluster}: ${cause}.`;
  }
  actions.pending.delete(path);
  refreshAll();
  hub.onChange();
}
