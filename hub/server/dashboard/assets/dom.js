// Builds and updates elements. Text only ever becomes text nodes, so nothing from a cluster can be
// markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

const SVG = new Set(["svg", "path", "line", "rect", "title"]);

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

/** @param {Node} node @returns {?string} */
function keyOf(node) {
  return node instanceof Element ? node.getAttribute("data-key") : null;
}

/**
 * Makes `live` look like `wanted` in place, which keeps focus, selection and scrolling through live
 * updates. An element with a `data-key` is only ever reused for the same key, so focus stays with
 * its cluster when rows move.
 * @param {Element} live @param {Element} wanted
 */
export function morph(live, wanted) {
  const unused = Map.groupBy([...live.childNodes], (old) => `${old.nodeName} ${keyOf(old)}`);
  const children = [...wanted.childNodes].map((child) => {
    const old = unused.get(`${child.nodeName} ${keyOf(child)}`)?.shift();
    if (old) update(old, child);
    return old ?? child;
  });
  for (const old of [...unused.values()].flat()) old.remove();
  arrange(live, children);
}

/** @param {Node} old @param {Node} wanted */
function update(old, wanted) {
  if (!(old instanceof Element && wanted instanceof Element)) {
    if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
    return;
  }
  if (old instanceof HTMLCanvasElement) return;
  for (const name of old.getAttributeNames())
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes)
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const value = "value" in wanted ? wanted.value : undefined;
  morph(old, wanted);
  // Also while it has the focus, or it would contradict the page after Back.
  // What is entered in a form is kept until it is sent.
  if (old.matches("select:not(form *), [type=search]") && "value" in old && old.value !== value)
    old.value = value;
}

/**
 * Moving an element takes its focus away, so the others are moved around the one that has it.
 * @param {Element} parent @param {ChildNode[]} children
 */
function arrange(parent, children) {
  if (!children.length) return;
  const focused = children.findIndex((child) => child.contains(document.activeElement));
  const fixed = Math.max(0, focused);
  if (children[fixed].parentNode !== parent) parent.prepend(children[fixed]);
  for (let index = fixed - 1; index >= 0; index--)
    if (children[index].nextSibling !== children[index + 1])
      children[index + 1].before(children[index]);
  for (let index = fixed + 1; index < children.length; index++)
    if (children[index].previousSibling !== children[index - 1])
      children[index - 1].after(children[index]);
}

/**
 * A word with the shape and colour of a state.
 * @param {string} state One of {@link STATES}, or `Expected`.
 * @param {string} word
 * @returns {Element}
 */
export function badge(state, word = state) {
  const isKnown = STATES.includes(state) || state === "Expected";
  return h("span", { class: `badge ${isKnown ? state : "Connecting"}` }, word);
}

/** @param {Child[]} words @returns {Element} A small warning. */
export function tag(...words) {
  return h("span", { class: "tag" }, words);
}

/** @param {Child} text @returns {Element} */
export function prose(text) {
  return h("span", { class: "prose" }, text);
}

/** @param {Child[]} text @returns {Element} */
export function empty(...text) {
  return h("p", { class: "empty" }, text);
}

/** @typedef {{key: string, cells: (Child | Child[])[]}} Row */

/**
 * On a narrow screen each row becomes a block, and each cell gets its column's title.
 * @param {(string | Element)[]} titles
 * @param {Row[]} rows
 * @returns {Element}
 */
export function table(titles, rows) {
  const labels = titles.map((title) => (title instanceof Element ? title.textContent : title));
  const head = titles.map((title) => (title instanceof Element ? title : h("th", {}, title)));
  const body = rows.map(({ key, cells }) =>
    h(
      "tr",
      { "data-key": key },
      cells.map((cell, column) => h("td", { "data-label": labels[column] }, h("div", {}, cell))),
    ),
  );
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/**
 * @param {string | [string, ...Child[]]} title
 * @param {(Child | Child[])[]} contents
 * @returns {Element}
 */
export function card(title, ...contents) {
  const key = typeof title === "string" ? title : title[0];
  return h(
    "section",
    { class: "card", "data-key": key },
    h("h2", { tabindex: -1 }, title),
    ...contents,
  );
}

/** @param {[string, Child | Child[]][]} entries @returns {Element} */
export function facts(entries) {
  return h(
    "dl",
    {},
    entries.map(([name, value]) =>
      h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, value ?? "–")),
    ),
  );
}

/**
 * A choice that the URL holds is always offered, so that the control cannot hide a filter.
 * @param {string} name
 * @param {string} label
 * @param {[string, string][]} options Each is a value and its text.
 * @param {string} chosen
 * @returns {Element}
 */
export function select(name, label, options, chosen) {
  const isOffered = options.some(([value]) => value === chosen);
  const choices = (isOffered ? options : [...options, [chosen, chosen]]).map(([value, text]) =>
    h("option", { value, selected: value === chosen, "data-key": value }, text),
  );
  return h("select", { name, "aria-label": label, "data-key": name }, choices);
}
