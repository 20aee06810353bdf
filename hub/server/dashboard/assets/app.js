// Picks the page, redraws it, and handles input.

import { dismiss, press, startMaintenance } from "./actions.js";
import { alertBar, lostBecause } from "./alerts.js";
import { clusterPage } from "./cluster.js";
import { badge, card, empty, h, morph, tag } from "./dom.js";
import { drawGrid } from "./grid.js";
import { allClusters, follow, hub, signOut } from "./hub.js";
import { choose, chosen, detailLink, keepingPlace, revealAtNextDraw } from "./navigation.js";
import { overview } from "./overview.js";
import { reportPage, reportTable } from "./report.js";
import { manifestSets } from "./resources.js";
import { setPage, setsPage } from "./sets.js";
import { clusterTable } from "./table.js";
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
      h("label", { for: "token" }, "Token"),
      h("input", {
        type: "password",
        id: "token",
        name: "token",
        required: true,
        autocomplete: "off",
        autofocus: true,
      }),
      h("button", {}, sessionStorage.getItem("token") ? "Signing in…" : "Sign in"),
    ),
  );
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
    !hub.needsToken &&
      sessionStorage.getItem("token") &&
      h("button", { name: "sign-out" }, "Sign out"),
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
  if (tab === "outages") return { key: tab, isList: true, element: reportPage() };
  if (tab === "sets") return { key: tab, isList: true, element: setsPage() };
  return { key: "fleet", isList: true, ...overview() };
}

function draw() {
  const { key, isList, element, grid } = page();
  const main = h("main", { class: lostBecause() && "outdated", "data-key": key }, element);
  keepingPlace(key, isList, () => {
    morph(root, h("div", {}, header(), alertBar(), main));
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
  dismiss();
  draw();
});
addEventListener("resize", hub.onChange);

addEventListener("input", ({ target }) => {
  const isControl = target instanceof HTMLInputElement || target instanceof HTMLSelectElement;
  if (!isControl || target.form) return;
  choose(target);
  // A search changes nothing but the table that it stands above.
  const table = target.type === "search" && target.closest("section");
  if (table)
    morph(table, chosen("tab") === "outages" ? reportTable() : clusterTable(allClusters()));
  else draw();
});

addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  if (target.closest("[data-jump]")) revealAtNextDraw("Clusters");
  if (target.closest(".pager a[href]")) revealAtNextDraw(target.closest("section")?.dataset.key);
  if (!(target instanceof HTMLButtonElement)) return;
  if (target.name === "dismiss") {
    dismiss();
    draw();
  } else if (target.name === "sign-out") {
    dismiss();
    history.replaceState(null, "", "#");
    signOut("");
  } else if (target.name) press(target);
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.name === "maintenance") return startMaintenance(form);
  const token = String(new FormData(form).get("token")).replace(/[^!-~]/g, "");
  form.reset();
  if (!token) return signOut("That is not a token.");
  sessionStorage.setItem("token", token);
  dismiss();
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
