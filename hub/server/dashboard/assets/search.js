// The search box: words, and label selectors as kubectl writes them.

import { h } from "./dom.js";
import { chosen } from "./navigation.js";

/** @typedef {import("./api.js").Named} Named */
/**
 * @typedef {Named & {labels: Record<string, string>, state?: string, reason?: string,
 *   kubernetesVersion?: ?string, maintenance?: object}} Searched
 */
/** @typedef {(cluster: Searched) => boolean} Test */

const KEY = String.raw`(?<key>[\w./-]+)`;
/** One term, after any commas and spaces. The first form that fits applies. */
const FORMS = {
  set: new RegExp(String.raw`^${KEY}\s+(?<operator>in|notin)\s*\((?<values>[^()]*)\)`),
  value: new RegExp(String.raw`^${KEY}\s*(?<operator>==|=|!=)\s*(?<values>[\w.-]*)`),
  absent: new RegExp(String.raw`^!\s*${KEY}`),
  word: /^[^\s,=!()]+/,
};
const VERSION = /^v?\d+\.\d+/;

/**
 * A word is part of the name, the start of the state, the reason or `maintenance`, or the whole of
 * the namespace, a label's key or value, or a version such as 1.34.
 * @param {string} text
 * @returns {Test}
 */
function wordTest(text) {
  const word = text.toLowerCase();
  const version = VERSION.test(word) && `v${word.replace(/^v/, "")}.`;
  /** @param {string} other */
  const isWord = (other) => other.toLowerCase() === word;
  return ({ namespace, name, state, reason, maintenance, labels, kubernetesVersion }) =>
    (word.includes("/") ? `${namespace}/${name}` : name).toLowerCase().includes(word) ||
    [state, reason, maintenance && "maintenance"].some((one) =>
      one?.toLowerCase().startsWith(word),
    ) ||
    isWord(namespace) ||
    Object.entries(labels).some((label) => label.some(isWord)) ||
    (version !== false && `${kubernetesVersion?.replace(/[-+]/, ".")}.`.startsWith(version));
}

/** @param {Record<string, string>} term @returns {Test} */
function labelTest({ key, operator, values }) {
  if (!operator) return ({ labels }) => !Object.hasOwn(labels, key);
  const listed = values.split(",").map((value) => value.trim());
  const isNegated = operator === "!=" || operator === "notin";
  return ({ labels }) => listed.includes(labels[key]) !== isNegated;
}

/**
 * @param {string} query
 * @returns {{matches: Test, problem: string}} With a problem, nothing matches.
 */
export function parseSearch(query) {
  /** @type {Test[]} */
  const tests = [];
  for (let rest = query.replace(/^[\s,]+/, ""); rest;) {
    const term = Object.values(FORMS)
      .map((form) => form.exec(rest))
      .find(Boolean);
    if (!term) {
      const problem = `“${rest}” is not like key=value, key!=value, key in (a,b) or !key.`;
      return { matches: () => false, problem };
    }
    tests.push(term.groups ? labelTest(term.groups) : wordTest(term[0]));
    rest = rest.slice(term[0].length).replace(/^[\s,]+/, "");
  }
  return { matches: (cluster) => tests.every((test) => test(cluster)), problem: "" };
}

/**
 * @template {Named} Item
 * @param {Item[]} items
 * @param {string} query
 * @returns {Item[]}
 */
export function exactNameFirst(items, query) {
  const words = query.toLowerCase().split(/[\s,]+/);
  /** @param {Named} item */
  const isExact = ({ namespace, name }) =>
    [name, `${namespace}/${name}`].some((one) => words.includes(one.toLowerCase()));
  return query ? [...items.filter(isExact), ...items.filter((item) => !isExact(item))] : items;
}

/** @returns {Element} */
export function searchBox() {
  return h("input", {
    type: "search",
    name: "q",
    value: chosen("q"),
    "aria-label": "Search",
    placeholder: "Name, state, reason or labels  ( / )",
  });
}
