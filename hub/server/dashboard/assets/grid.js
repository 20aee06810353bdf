// Every cluster as one mark. It is a canvas, so that 10,000 cost no more than a picture.

import { STATES } from "./dom.js";
import { detailLink } from "./navigation.js";
import { FLAGS } from "./verdicts.js";

/** @typedef {import("./api.js").Cluster} Cluster */

/**
 * Corners within a unit square; the other states are round.
 * @type {Record<string, number[][]>}
 */
const SHAPES = {
  Unreachable: [
    [0, 0],
    [1, 0],
    [1, 1],
    [0, 1],
  ],
  Expected: [
    [0.1, 0.1],
    [0.9, 0.1],
    [0.9, 0.9],
    [0.1, 0.9],
  ],
  Invalid: [
    [0.5, 0],
    [1, 0.5],
    [0.5, 1],
    [0, 0.5],
  ],
  Degraded: [
    [0.5, 0],
    [1, 1],
    [0, 1],
  ],
  Suspended: [
    [0, 0.3],
    [1, 0.3],
    [1, 0.7],
    [0, 0.7],
  ],
};

/** @param {Cluster} cluster @returns {string} The state whose shape and colour it gets. */
function look(cluster) {
  if (FLAGS.unobserved.holds(cluster)) return "Connecting";
  if (FLAGS.expected.holds(cluster)) return "Expected";
  const isFlagged = FLAGS.nodes.holds(cluster) || FLAGS.registration.holds(cluster);
  return cluster.state === "Healthy" && isFlagged ? "Degraded" : cluster.state;
}

/** @param {HTMLCanvasElement} canvas @param {Cluster[]} clusters */
export function drawGrid(canvas, clusters) {
  const width = canvas.clientWidth;
  const step = Math.max(5, Math.min(36, Math.floor(Math.sqrt((width * 230) / clusters.length))));
  const columns = Math.max(1, Math.floor(width / step));
  const size = step * 0.76;
  canvas.width = width * devicePixelRatio;
  canvas.height = Math.ceil(clusters.length / columns) * step * devicePixelRatio;
  const pen = canvas.getContext("2d");
  if (!pen) return;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.lineWidth = size / 5;
  const style = getComputedStyle(canvas);
  const colours = Object.fromEntries(
    [...STATES, "Expected"].map((state) => [state, style.getPropertyValue(`--${state}`)]),
  );
  clusters.forEach((cluster, index) => {
    const state = look(cluster);
    const x = (index % columns) * step;
    const y = Math.floor(index / columns) * step;
    const hollow =
      ["Connecting", "Expected"].includes(state) || (state === "Healthy" && cluster.stale);
    pen.fillStyle = pen.strokeStyle = colours[state] ?? colours.Connecting;
    pen.beginPath();
    if (state in SHAPES)
      for (const [right, down] of SHAPES[state]) pen.lineTo(x + right * size, y + down * size);
    else pen.arc(x + size / 2, y + size / 2, size * (hollow ? 0.36 : 0.44), 0, 2 * Math.PI);
    pen.closePath();
    if (hollow) pen.stroke();
    else pen.fill();
  });
  /** @param {MouseEvent} event @returns {Cluster | undefined} */
  const under = ({ offsetX, offsetY }) =>
    clusters[
      Math.floor(offsetY / step) * columns + Math.min(columns - 1, Math.floor(offsetX / step))
    ];
  canvas.onmousemove = (event) => {
    const cluster = under(event);
    canvas.title = cluster
      ? `${cluster.namespace}/${cluster.name}: ${cluster.state} (${cluster.reason})`
      : "";
  };
  canvas.onclick = (event) => {
    const cluster = under(event);
    if (cluster)
      location.hash = detailLink({ namespace: cluster.namespace, cluster: cluster.name });
  };
}
