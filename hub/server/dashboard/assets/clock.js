// Times and ages, by the hub's clock. The browser's may be wrong by any amount.

import { h } from "./dom.js";

/** What to add to the browser's clock. */
let offset = 0;

/** @param {string} hubTime What the hub has just said that the time is. */
export function setClock(hubTime) {
  offset = Date.parse(hubTime) - Date.now();
}

/** @returns {number} In milliseconds since the epoch. */
export function now() {
  return Date.now() + offset;
}

/** @param {number} seconds @returns {string} */
export function length(seconds) {
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
  return `${Math.floor(seconds / 86400).toLocaleString("en")}d ${Math.floor(seconds / 3600) % 24}h`;
}

/**
 * The distance between a time and now.
 * @param {string | number} time
 * @returns {string}
 */
export function span(time) {
  return length(Math.round(Math.abs(now() - new Date(time).getTime()) / 1000));
}

/** @param {string} time @returns {Element} */
export function moment(time) {
  const text = Date.parse(time) > now() ? `in ${span(time)}` : `${span(time)} ago`;
  return h("time", { datetime: time, title: wallClock(time) }, text);
}

const WALL_CLOCK = new Intl.DateTimeFormat("en-GB", {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  timeZoneName: "short",
});

/** @param {string} time @returns {string} In the browser's time zone, which it names. */
export function wallClock(time) {
  return WALL_CLOCK.format(new Date(time));
}
