// Builds and updates elements. Text only ever becomes text nodes, so nothing from a cluster can be
// markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

const SVG = new Set(["svg", "path", "line"]);

/** Worst first. */
export const STATES = ["Unreachable", "Invalid", "Degraded", "Connecting", "Suspended", "Healthy"];

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 * @returns {Element}
 */
export function h(tag, attributes = {}, ...children) {
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children.flat()) {
    if (child !== false && child != null)
      element.append(typeof child === "number" ? child.toLocaleString("en") : child);
  }
  return element;
}

/**
 * Makes `live` look like `wanted` in place, which keeps focus, selection and scrolling through live
 * updates.
 * @param {Element} live @param {Element} wanted
 */
export function morph(live, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, index) => {
    const old = live.childNodes[index];
    if (!old) live.append(child);
    else if (old.nodeName !== child.nodeName) old.replaceWith(child);
    else if (!(old instanceof Element && child instanceof Element)) {
      if (old.nodeValue !== child.nodeValue) old.nodeValue = child.nodeValue;
    } else if (!(old instanceof HTMLCanvasElement)) {
      for (const name of old.getAttributeNames())
        if (!child.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of child.attributes)
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      const value = "value" in child ? child.value : undefined;
      morph(old, child);
      if (old.matches("select, [type=search]") && "value" in old && old !== document.activeElement)
        old.value = value;
    }
  });
  while (live.childNodes.length > children.length) live.lastChild?.remove();
}

/**
 * The view, which lives in the URL.
 * @returns {URLSearchParams}
 */
export function view() {
  return new URLSearchParams(location.hash.slice(1));
}

/**
 * A link to the present view with some of it changed.
 * @param {Record<string, string>} changes
 * @returns {string}
 */
export function link(changes) {
  const next = view();
  for (const [name, value] of Object.entries({ page: "", ...changes })) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  return `#${next}`;
}

/** @param {{namespace: string, name: string}} cluster @returns {string} */
export function clusterLink({ namespace, name }) {
  return link({ namespace, cluster: name, page: view().get("page") ?? "", rows: "" });
}

/**
 * The distance between a time and now.
 * @param {string | number} time
 * @returns {string}
 */
export function span(time) {
  const seconds = Math.round(Math.abs(Date.now() - new Date(time).getTime()) / 1000);
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
  return `${Math.floor(seconds / 86400).toLocaleString("en")}d`;
}

/** @param {string} time @returns {Element} */
export function moment(time) {
  const text = Date.parse(time) > Date.now() ? `in ${span(time)}` : `${span(time)} ago`;
  return h("time", { datetime: time, title: new Date(time).toLocaleString() }, text);
}

/**
 * A word with the shape and colour of a state.
 * @param {string} state
 * @param {string} word
 * @returns {Element}
 */
export function badge(state, word = state) {
  return h("span", { class: `badge ${STATES.includes(state) ? state : "Connecting"}` }, word);
}

/**
 * @param {Child[]} titles
 * @param {(Child | Child[])[][]} rows
 * @returns {Element}
 */
export function table(titles, rows) {
  const head = h(
    "tr",
    {},
    titles.map((title) => (title instanceof Element ? title : h("th", {}, title))),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h("td", {}, cell)),
    ),
  );
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/**
 * @param {Child | Child[]} title
 * @param {(Child | Child[])[]} contents
 * @returns {Element}
 */
export function card(title, ...contents) {
  return h("section", { class: "card" }, h("h2", {}, title), ...contents);
}

/**
 * @param {string} name
 * @param {string} label
 * @param {string[]} options
 * @param {string} chosen
 * @param {string} none
 */
export function select(name, label, options, chosen, none = "") {
  const choices = (none ? ["", ...options] : options).map((value) =>
    h("option", { value, selected: value === chosen }, value || none),
  );
  return h("select", { name, "aria-label": label }, choices);
}
