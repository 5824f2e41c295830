// Recorded values against time: lanes of SVG stretched to any width, with HTML for the words.

import { h, svg } from "../lib/dom.js";
import { clock, date, DAY, HOUR, MINUTE, SECOND } from "../lib/format.js";

/** @typedef {{from: number, to: number}} Span */
/** @typedef {[time: number, least: number, middle: number, greatest: number]} Point */
/** @typedef {Span & {kind: "gap" | "sensor_off" | "backfill"}} Mark */
/**
 * A series is a list of unbroken lines, each with a point every `step` ms.
 * @typedef {{label: string, unit: string, tone: string, digits: number, leastRange: number, step: number,
 *   series: Point[][][], marks: Mark[], envelope?: boolean}} Lane
 */

const [WIDTH, HEIGHT] = [10_000, 1000];
const MARK_LABELS = { gap: "No data", sensor_off: "Sensor off", backfill: "Backfill" };
const STEPS = [
  ...[0.2, 1, 2, 5, 10, 30].map((n) => n * SECOND),
  ...[1, 2, 5, 10, 30].map((n) => n * MINUTE),
  ...[1, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 7].map((n) => n * DAY),
];

/**
 * @param {Lane} lane
 * @param {Span} span
 */
export function plotLane(lane, span) {
  const points = lane.series.flat(2);
  const least = points.reduce((least, point) => Math.min(least, point[1]), Infinity);
  const greatest = points.reduce((greatest, point) => Math.max(greatest, point[3]), -Infinity);
  const range = Math.max(greatest - least, lane.leastRange) * 1.2;
  const top = (least + greatest + range) / 2;
  /** @type {(line: Point[], part: number) => string} */
  const path = (line, part) =>
    line
      .map(
        (point) => `${Math.round(share(point[0], span) * WIDTH)} ${Math.round(((top - point[part]) / range) * HEIGHT)}`,
      )
      .join(" ");

  const lines = lane.series.flat();
  const band = lines.map((line) => `M${path(line, 3)} ${path(line.toReversed(), 1)}z`).join("");
  const middle = lane.envelope ? "" : lines.map((line) => `M${path(line, 2)}`).join("");
  const dots = lines.flatMap((line) => (line.length === 1 ? [`M${path(line, 2)}h0`] : []));
  const grid = ticks(span).map((time) => `M${Math.round(share(time, span) * WIDTH)} 0V${HEIGHT}`);
  const extent = points.length ? `${least.toFixed(lane.digits)} to ${greatest.toFixed(lane.digits)} ${lane.unit}` : "";
  const reading = h("b", { class: "reading" });
  const element = h(
    "div",
    { class: `plot-lane tone-${lane.tone}` },
    h("div", { class: "legend" }, h("span", {}, h("b", {}, lane.label), reading), h("small", {}, extent)),
    h(
      "div",
      { class: "plot" },
      lane.marks.map((mark) => stretch(mark, span, { "data-mark": mark.kind }, MARK_LABELS[mark.kind])),
      svg(
        "svg",
        { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
        svg("path", { class: "grid", d: grid.join("") }),
        svg("path", { class: lane.envelope ? "envelope" : "band", d: band }),
        svg("path", { d: middle }),
        svg("path", { class: "dots", d: dots.join("") }),
      ),
    ),
  );

  /** Shows the value at a time beside the label. */
  const read = (/** @type {number | null} */ time) => {
    const reach = Math.max(lane.step, (span.to - span.from) / 300);
    const values = lane.series.map((lines) => (time === null ? undefined : nearest(lines.flat(), time, reach)));
    const text = values.map((point) => point?.[2].toFixed(lane.digits) ?? "–").slice(0, 2);
    reading.textContent = values.some(Boolean) && !lane.envelope ? text.join("/") : "";
  };
  return { element, read };
}

/**
 * A labelled stretch of time.
 * @param {Span} part
 * @param {Span} span
 * @param {import("../lib/dom.js").Attributes} attributes
 * @param {string} label
 */
export function stretch(part, span, attributes, label) {
  const [left, right] = [part.from, part.to].map((time) => Math.min(1, Math.max(0, share(time, span))));
  const element = h("div", { class: "stretch", title: label, ...attributes }, h("span", {}, label));
  element.style.left = `${left * 100}%`;
  element.style.width = `${(right - left) * 100}%`;
  return element;
}

/** @param {Span} span */
export function axis(span) {
  const all = ticks(span);
  const step = all[1] - all[0];
  const clearOfEdges = all.filter((time) => Math.abs(share(time, span) - 0.5) < 0.46);
  return clearOfEdges.map((time) => {
    const midnight = step >= MINUTE && clock(time) === "00:00:00";
    const text =
      step < SECOND
        ? `${clock(time)}.${Math.round((time % SECOND) / 100)}`
        : clock(time).slice(0, step < MINUTE ? 8 : 5);
    const element = h("span", {}, midnight || step >= DAY ? date(time).slice(0, -5) : text);
    element.style.left = `${share(time, span) * 100}%`;
    return element;
  });
}

/**
 * The parts of a span that none of the stretches covers, if longer than `least` ms.
 * @param {Span[]} stretches
 * @param {Span} span
 * @param {number} least
 * @returns {Mark[]}
 */
export function gaps(stretches, span, least) {
  /** @type {Mark[]} */
  const found = [];
  let reached = span.from;
  for (const { from, to } of [...stretches.toSorted((a, b) => a.from - b.from), { from: span.to, to: span.to }]) {
    if (from - reached > least) found.push({ kind: "gap", from: reached, to: from });
    reached = Math.max(reached, to);
  }
  return found;
}

/**
 * Splits readings into unbroken lines, and the stretches in which the sensor was off.
 * @param {[number, number | null, number | null, number | null][]} points
 * @param {number} step
 * @param {number} reach points further apart than this are not joined
 */
export function split(points, step, reach) {
  /** @type {Point[][]} */
  const lines = [];
  /** @type {Mark[]} */
  const off = [];
  points.forEach(([time, least, middle, greatest], i) => {
    const before = points[i - 1];
    const continues = before && time - before[0] <= reach && (before[2] === null) === (middle === null);
    if (least === null || middle === null || greatest === null) {
      if (continues) off[off.length - 1].to = time + step;
      else off.push({ kind: "sensor_off", from: time, to: time + step });
    } else {
      if (!continues) lines.push([]);
      lines[lines.length - 1].push([time, least, middle, greatest]);
    }
  });
  return { lines, off };
}

/**
 * @param {number} time
 * @param {Span} span
 */
const share = (time, { from, to }) => (time - from) / (to - from);

/**
 * Round times on the local clock.
 * @param {Span} span
 */
function ticks({ from, to }) {
  const step = STEPS.find((step) => (to - from) / step <= 10) ?? STEPS[STEPS.length - 1];
  const zone = new Date(from).getTimezoneOffset() * MINUTE;
  const first = Math.ceil((from - zone) / step) * step + zone;
  return Array.from({ length: Math.ceil((to - first) / step) }, (_, i) => first + i * step);
}

/**
 * @param {Point[]} points
 * @param {number} time
 * @param {number} reach
 */
function nearest(points, time, reach) {
  const near = points.filter((point) => Math.abs(point[0] - time) <= reach);
  return near.sort((a, b) => Math.abs(a[0] - time) - Math.abs(b[0] - time)).at(0);
}
