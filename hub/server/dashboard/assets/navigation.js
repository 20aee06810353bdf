// The view lives in the URL, so that Back undoes a choice and a link can be sent on.

import { h } from "./dom.js";

/** @typedef {import("./api.js").Named} Named */

const PAGE = 50;

/** @param {string} name @returns {string} */
export function chosen(name) {
  return new URLSearchParams(location.hash.slice(1)).get(name) ?? "";
}

/**
 * A link to the present view with some of it changed. It starts at the first page.
 * @param {Record<string, string>} changes
 * @returns {string}
 */
export function link(changes) {
  const next = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries({ page: "", ...changes })) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  return `#${next}`;
}

/**
 * A link to the list of clusters, with exactly these filters.
 * @param {Record<string, string>} filters
 * @returns {string}
 */
export function filterLink(filters) {
  return link({ state: "", reason: "", flag: "", q: "", ...filters });
}

/**
 * A link into or out of one object's page. It keeps the list's filters and page for the way back.
 * @param {Record<string, string>} changes
 * @returns {string}
 */
export function detailLink(changes) {
  const closed = { namespace: "", cluster: "", set: "", rows: "", outages: "" };
  return link({ ...closed, page: chosen("page"), ...changes });
}

/** @param {Named} object @param {string} kind @returns {Element} */
export function nameLink({ namespace, name }, kind = "cluster") {
  const href = detailLink({ namespace, [kind]: name });
  return h("a", { href, class: "name" }, h("span", { class: "muted" }, `${namespace}/`), name);
}

/**
 * One page of a long list, and the links to the others.
 * @template Item
 * @param {Item[]} items
 * @param {string} parameter Where the URL holds the page's number.
 * @returns {{shown: Item[], pager: import("./dom.js").Child}}
 */
export function paged(items, parameter = "page") {
  const pages = Math.ceil(items.length / PAGE);
  const page = Math.max(1, Math.min(Math.floor(Number(chosen(parameter))) || 1, pages));
  /** @param {string} text @param {number} to */
  const turn = (text, to) => {
    const href = to >= 1 && to <= pages && link({ page: chosen("page"), [parameter]: String(to) });
    return h("a", { class: "button", href }, text);
  };
  const pager = h(
    "nav",
    { class: "controls pager", "aria-label": "Pages" },
    turn("Previous", page - 1),
    h("span", { class: "muted" }, "Page ", page, " of ", pages),
    turn("Next", page + 1),
  );
  return { shown: items.slice((page - 1) * PAGE, page * PAGE), pager: pages > 1 && pager };
}

/** Whether the present entry of the browser's history is a search that is still being typed. */
let isTyping = false;

/**
 * Each choice is one step for Back, and so is each search, however many keys it took.
 * @param {HTMLInputElement | HTMLSelectElement} control
 */
export function choose(control) {
  const url = link({ [control.name]: control.value });
  const isSearch = control instanceof HTMLInputElement;
  if (isSearch && isTyping) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  isTyping = isSearch;
}

for (const ending of ["popstate", "change"]) addEventListener(ending, () => (isTyping = false));

/** @type {Map<string, {top: number, focus: ?string | undefined}>} Where each list was left. */
const places = new Map();
let shownPage = "";
/** @type {string | undefined} */
let cardToReveal;
history.scrollRestoration = "manual";

/** @param {string | undefined} key Of the card whose top is to get the focus, and to be in view. */
export function revealAtNextDraw(key) {
  cardToReveal = key;
}

function reveal() {
  const title =
    cardToReveal && document.querySelector(`[data-key="${CSS.escape(cardToReveal)}"] h2`);
  cardToReveal = undefined;
  if (!(title instanceof HTMLElement)) return;
  title.focus({ preventScroll: true });
  title.scrollIntoView();
}

/**
 * Draws a page. If it is another than before, it opens where it was left, or else at its top.
 * @param {string} page
 * @param {boolean} isList
 * @param {() => void} draw
 */
export function keepingPlace(page, isList, draw) {
  if (page === shownPage) {
    draw();
    return reveal();
  }
  const focus = document.activeElement?.closest("main [data-key]")?.getAttribute("data-key");
  places.set(shownPage, { top: scrollY, focus });
  shownPage = page;
  draw();
  const place = isList ? places.get(page) : undefined;
  scrollTo(0, place?.top ?? 0);
  const again = place?.focus && document.querySelector(`[data-key="${CSS.escape(place.focus)}"]`);
  const target = again
    ? (again.querySelector("a[href]") ?? again)
    : document.querySelector("[autofocus]");
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}
