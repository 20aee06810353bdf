// The red bar, with all that makes the page less than it seems.

import { actions } from "./actions.js";
import { length } from "./clock.js";
import { h } from "./dom.js";
import { hub } from "./hub.js";
import { isHubFault } from "./verdicts.js";

/** @returns {string} Why the page is not being kept current, or nothing. */
export function lostBecause() {
  return hub.needsToken ? "" : hub.problems.facts || hub.problems.clusters;
}

/** @returns {string[]} */
function problems() {
  if (hub.needsToken) return [hub.problems.facts];
  if (lostBecause()) return [`No connection to the hub: ${lostBecause()}. Trying again.`];
  const { notListed, managementOutage } = hub.facts ?? {};
  if (notListed) return [`The hub has not read its list of clusters: ${notListed}.`];
  const unobserved = [...hub.clusters.values()].find(isHubFault);
  const outage =
    `The hub cannot reach its management cluster: ${managementOutage}. Registrations, ` +
    "ManifestSets and the clusters of other replicas are shown as they last were.";
  return [
    unobserved ? `Some clusters are unobserved, and ${unobserved.message}.` : "",
    managementOutage ? outage : "",
  ];
}

/** @returns {Element} */
export function alertBar() {
  const lines = [actions.refusal, ...problems()].filter(Boolean);
  const age = length(Math.round((performance.now() - hub.lastHeard) / 1000));
  return h(
    "div",
    { class: lines.length ? "alert" : "" },
    h(
      "div",
      { role: "alert" },
      lines.map((text) => h("div", {}, text)),
    ),
    // Outside the alert, which a screen reader would otherwise repeat every second.
    lostBecause() !== "" && hub.isListed && h("div", {}, `What you see is ${age} old.`),
    actions.refusal !== "" && h("button", { name: "dismiss" }, "Dismiss"),
  );
}
