// A line over time. Where the value is unknown, it has a shaded gap.

import { element, span } from "./text.js";

const WIDTH = 380;
const TOP = 16;
const BOTTOM = 86;
const SHORTEST_SPAN_MS = 60_000;

/**
 * @param {string} title
 * @param {[number, number | null][]} points Times and values, oldest first.
 * @param {(value: number) => string} word
 */
export function chart(title, points, word) {
  const [end, last] = points.at(-1) ?? [0, null];
  const spanMs = Math.max(end - (points[0]?.[0] ?? end), SHORTEST_SPAN_MS);
  const highest = Math.max(0, ...points.map(([, value]) => value ?? 0));
  const x = (/** @type {number} */ at) => (WIDTH - 2) * (1 - (end - at) / spanMs);
  let line = "";
  let gaps = "";
  points.forEach(([at, value], index) => {
    const [before, earlier] = points[index - 1] ?? [at, null];
    if (value === null) {
      gaps += `M${x(before)} ${TOP}H${x(at)}V${BOTTOM}H${x(before)}z`;
    } else {
      const y = BOTTOM - ((BOTTOM - TOP) * value) / (highest || 1);
      line += earlier === null ? `M${x(at)} ${y}h0` : `L${x(at)} ${y}`;
    }
  });
  const now = last === null ? "unknown" : word(last);
  const axis = (/** @type {number} */ y) => element("line", { class: "axis", x1: 0, x2: WIDTH, y1: y, y2: y });
  return element(
    "figure",
    {},
    element("figcaption", {}, title, element("b", {}, points.length > 0 && now)),
    element(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${BOTTOM + 16}`, role: "img", "aria-label": `${title}: ${now}` },
      axis(TOP),
      axis(BOTTOM),
      element("path", { class: "unknown", d: gaps }),
      element("path", { class: "plot", d: line }),
      element("text", { x: 0, y: TOP - 4 }, highest > 0 && word(highest)),
      element("text", { x: 0, y: BOTTOM + 14 }, `${span(Math.round(spanMs / 5000) * 5000)} ago`),
      element("text", { x: WIDTH, y: BOTTOM + 14, "text-anchor": "end" }, "now"),
    ),
  );
}
