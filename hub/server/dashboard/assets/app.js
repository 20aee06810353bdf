// Picks the page, redraws it, and handles input.

import { act, actions } from "./actions.js";
import { length } from "./clock.js";
import { clusterPage } from "./cluster.js";
import { badge, card, empty, h, morph, tag } from "./dom.js";
import { drawGrid } from "./grid.js";
import { follow, hub, signOut } from "./hub.js";
import { choose, chosen, detailLink, keepingPlace } from "./navigation.js";
import { outagesPage } from "./outages.js";
import { overview } from "./overview.js";
import { manifestSets } from "./resources.js";
import { setPage, setsPage } from "./sets.js";
import { isFailing, isUnexpectedlyDown } from "./verdicts.js";

/** @typedef {{key: string, isList: boolean, element: Element, grid?: import("./api.js").Cluster[]}} Page */

const TABS = [
  ["", "Fleet"],
  ["outages", "Outages"],
  ["sets", "ManifestSets"],
];

const root = /** @type {Element} */ (document.getElementById("app"));
let isRedrawDue = false;

/** @returns {Element} */
function signIn() {
  return card(
    "Sign in",
    h(
      "p",
      {},
      "Paste a token of the management cluster, such as ",
      h("code", {}, "kubectl create token NAME"),
      " prints. It is kept in this tab only.",
    ),
    h(
      "form",
      { class: "controls" },
      h("input", {
        type: "password",
        name: "token",
        required: true,
        autocomplete: "off",
        "aria-label": "Token",
      }),
      h("button", {}, "Sign in"),
    ),
  );
}

/** @returns {string} Why the page is not being kept current, or nothing. */
function lostBecause() {
  return hub.needsToken ? "" : hub.problems.facts || hub.problems.clusters;
}

/** @returns {string[]} All that makes the page less than it seems. */
function alerts() {
  if (hub.needsToken) return [hub.problems.facts];
  const seconds = Math.round((performance.now() - hub.lastHeard) / 1000);
  const age = hub.isListed ? ` What you see is ${length(seconds)} old.` : "";
  if (lostBecause())
    return [actions.refusal, `No connection to the hub: ${lostBecause()}.${age} Trying again.`];
  const { notListed, managementOutage } = hub.facts ?? {};
  if (notListed) return [`The hub has not read its list of clusters: ${notListed}.`];
  const outage =
    `The hub cannot reach its management cluster: ${managementOutage}. Registrations, ` +
    "ManifestSets and the clusters of other replicas are shown as they last were.";
  return [actions.refusal, managementOutage ? outage : ""];
}

/** @returns {Element} */
function liveness() {
  if (!hub.isListed || lostBecause() || hub.facts?.notListed)
    return badge("Connecting", "Not live");
  return hub.facts?.managementOutage ? badge("Degraded", "Partly live") : badge("Healthy", "Live");
}

/** @returns {Element} */
function tabs() {
  const failing = manifestSets().data?.items.filter(isFailing).length ?? 0;
  const links = TABS.map(([tab, title]) =>
    h(
      "a",
      { href: detailLink({ tab, page: "" }), "aria-current": chosen("tab") === tab && "page" },
      title,
      tab === "sets" && failing > 0 && tag(failing, " failing"),
    ),
  );
  return h("nav", { class: "tabs", "aria-label": "Sections" }, links);
}

/** @returns {Element} */
function header() {
  const logo = h("img", { src: "assets/icon.svg", alt: "" });
  return h(
    "header",
    {},
    h("a", { href: "#", class: "brand" }, logo, "clusterhub"),
    hub.isListed && tabs(),
    h("span", { class: "liveness" }, liveness()),
    sessionStorage.getItem("token") && h("button", { name: "sign-out" }, "Sign out"),
  );
}

/** @returns {Page} */
function page() {
  const [namespace, cluster, set, tab] = ["namespace", "cluster", "set", "tab"].map(chosen);
  /** @param {string} key @param {Element} element @returns {Page} */
  const single = (key, element) => ({ key, isList: false, element });
  if (hub.needsToken) return single("sign in", signIn());
  if (!hub.isListed) return single("waiting", empty("Connecting to the hub…"));
  if (cluster)
    return single(`cluster ${namespace}/${cluster}`, clusterPage({ namespace, name: cluster }));
  if (set) return single(`set ${namespace}/${set}`, setPage({ namespace, name: set }));
  if (tab === "outages") return { key: tab, isList: true, element: outagesPage() };
  if (tab === "sets") return { key: tab, isList: true, element: setsPage() };
  return { key: "fleet", isList: true, ...overview() };
}

function draw() {
  const { key, isList, element, grid } = page();
  const lines = alerts()
    .filter(Boolean)
    .map((text) => h("div", {}, text));
  const alert = h("div", { role: "alert", class: "alert" }, lines);
  const main = h("main", { class: lostBecause() && "outdated", "data-key": key }, element);
  keepingPlace(key, isList, () => {
    morph(root, h("div", {}, header(), alert, main));
    const canvas = root.querySelector("canvas");
    if (canvas && grid) drawGrid(canvas, grid);
  });
  const down = [...hub.clusters.values()].filter(isUnexpectedlyDown).length;
  const news = lostBecause() ? "not live" : down > 0 && `${down} unreachable`;
  document.title = news ? `${news} · clusterhub` : "clusterhub";
}

hub.onChange = () => {
  if (isRedrawDue) return;
  isRedrawDue = true;
  // A storm of events is drawn a few times a second.
  const delay = 50 + hub.clusters.size / 20;
  setTimeout(() => {
    isRedrawDue = false;
    draw();
  }, delay);
};

addEventListener("popstate", () => {
  actions.refusal = "";
  draw();
});
addEventListener("resize", hub.onChange);

addEventListener("input", ({ target }) => {
  const isControl = target instanceof HTMLInputElement || target instanceof HTMLSelectElement;
  if (isControl && target.name !== "token") {
    choose(target);
    draw();
  }
});

addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("[data-jump]"))
    document.getElementById("clusters")?.scrollIntoView({ block: "center" });
  if (!(target instanceof HTMLButtonElement)) return;
  if (target.name === "sign-out") {
    actions.refusal = "";
    signOut("");
  } else if (target.name) act(target);
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  const token = String(new FormData(form).get("token")).replace(/[^!-~]/g, "");
  form.reset();
  if (!token) return signOut("That is not a token.");
  sessionStorage.setItem("token", token);
  actions.refusal = "";
  follow();
});

addEventListener("keydown", (event) => {
  const search = root.querySelector("[type=search]");
  if (
    event.key === "/" &&
    search instanceof HTMLElement &&
    !(event.target instanceof HTMLInputElement)
  ) {
    event.preventDefault();
    search.focus();
  }
});

draw();
follow();
setInterval(hub.onChange, 1000);
