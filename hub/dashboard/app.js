// Picks the view, redraws it, and handles input.

import { clusterPage, refreshCluster } from "./cluster.js";
import { badge, card, h, link, morph, span, view } from "./dom.js";
import { drawGrid } from "./grid.js";
import { follow, hub, pathOf, refreshWork, request } from "./hub.js";
import { overview } from "./overview.js";

const root = /** @type {Element} */ (document.getElementById("app"));
/** Why the last button did not work. */
let refusal = "";
let redrawDue = false;

/** @returns {string} The open cluster's REST path, or nothing. */
function openCluster() {
  const name = view().get("cluster");
  return name ? pathOf({ namespace: view().get("namespace") ?? "", name }) : "";
}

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

/** @param {boolean} known @returns {Element} */
function header(known) {
  const logo = h("img", { src: "assets/icon.svg", alt: "" });
  const brand = h("a", { href: "#", class: "brand" }, logo, "clusterhub");
  const status =
    hub.connection === "live" ? badge("Healthy", "Live") : badge("Connecting", "Not live");
  const signedIn = known && sessionStorage.getItem("token");
  return h("header", {}, brand, status, signedIn && h("button", { name: "sign-out" }, "Sign out"));
}

function draw() {
  const { connection, problem, lastHeard } = hub;
  const known = lastHeard > 0 && connection !== "signIn";
  const fleet = known && !openCluster() ? overview() : undefined;
  const waiting =
    connection === "signIn" ? signIn() : h("p", { class: "empty" }, "Connecting to the hub…");
  const age = known ? ` What you see is ${span(lastHeard)} old.` : "";
  const alert = {
    lost: `No connection to the hub: ${problem}.${age} Trying again.`,
    signIn: problem,
    loading: "",
    live: refusal,
  }[connection];
  const page = known ? (fleet?.element ?? clusterPage(openCluster())) : waiting;
  const main = h("main", { class: connection === "lost" && "outdated" }, page);
  morph(
    root,
    h("div", {}, header(known), h("div", { role: "alert", class: "alert" }, alert), main),
  );
  const canvas = root.querySelector("canvas");
  if (canvas && fleet) drawGrid(canvas, fleet.grid);
  const down = [...hub.clusters.values()].filter(({ state }) => state === "Unreachable").length;
  document.title = down ? `${down} unreachable · clusterhub` : "clusterhub";
}

async function refresh() {
  // The stream reports a lost hub; a failed refresh only leaves the old figures.
  if (hub.connection === "live" && !document.hidden)
    await (openCluster() ? refreshCluster(openCluster()) : refreshWork()).catch(() => {});
  draw();
}

hub.onChange = () => {
  if (redrawDue) return;
  redrawDue = true;
  // A storm of events is drawn a few times a second.
  setTimeout(
    () => {
      redrawDue = false;
      draw();
    },
    100 + hub.clusters.size / 20,
  );
};

addEventListener("hashchange", ({ oldURL }) => {
  refusal = "";
  draw();
  if (new URLSearchParams(new URL(oldURL).hash.slice(1)).get("cluster") !== view().get("cluster")) {
    scrollTo(0, 0);
    refresh();
  }
});
addEventListener("resize", hub.onChange);

addEventListener("input", ({ target }) => {
  if (
    (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) &&
    target.name !== "token"
  ) {
    history.replaceState(null, "", link({ [target.name]: target.value }));
    draw();
  }
});

addEventListener("click", async ({ target }) => {
  if (target instanceof Element && target.closest("[data-jump]"))
    document.getElementById("clusters")?.scrollIntoView({ block: "center" });
  if (!(target instanceof HTMLButtonElement) || !target.name) return;
  if (target.name === "sign-out") {
    sessionStorage.removeItem("token");
    return location.reload();
  }
  const action = target.name;
  refusal = await request(`${openCluster()}/${action}`, "POST").then(
    () => "",
    (error) => `Could not ${action}: ${error.message}`,
  );
  await refresh();
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const pasted = new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token");
  sessionStorage.setItem("token", String(pasted).replace(/[^!-~]/g, ""));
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
for (;;) {
  const pause = hub.connection === "live" ? 2000 + (openCluster() ? 0 : hub.clusters.size) : 200;
  await refresh();
  await new Promise((resume) => setTimeout(resume, pause));
}
