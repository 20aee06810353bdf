// Tables that a click on a column's title sorts. The order is in the URL.

import { h } from "./dom.js";
import { byText } from "./hub.js";
import { chosen, link } from "./navigation.js";

/** @template Item @typedef {(item: Item, index: number) => string | number} SortKey */

/**
 * Items with equal keys keep their order.
 * @template Item
 * @param {Item[]} items
 * @param {Record<string, SortKey<Item>>} keys By the title of their column.
 * @param {string} usual The column to sort by, unless the URL names one.
 * @returns {{sorted: Item[], titles: Element[]}}
 */
export function sortable(items, keys, usual) {
  const sort = chosen("sort");
  const named = Object.keys(keys).find((title) => title === sort.replace("-", ""));
  const column = named ?? usual;
  const isDescending = named !== undefined && sort.startsWith("-");
  const groups = [...Map.groupBy(items, keys[column])];
  groups.sort(([a], [b]) => (typeof a === "string" ? byText(a, String(b)) : a - Number(b)));
  if (isDescending) groups.reverse();
  const titles = Object.keys(keys).map((title) => {
    const order = title === column && (isDescending ? "descending" : "ascending");
    const href = link({ sort: order === "ascending" ? `-${title}` : title });
    return h("th", { "aria-sort": order, class: "sortable" }, h("a", { href }, title));
  });
  return { sorted: groups.flatMap(([, members]) => members), titles };
}
