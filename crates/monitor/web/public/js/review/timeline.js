// A window on the past that zooms and pans, by buttons, keys, dragging or pinching.

import { every, h, setText } from "../lib/dom.js";
import { clock, date, dateTime, duration, localInput, parseLocal, patientName } from "../lib/format.js";
import { button } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { loader, nothing } from "../lib/page.js";
import { axis, plotLane, stretch } from "./plot.js";

/** @import {Lane, Span} from "./plot.js" */

const REFRESH_MS = 20_000;

/**
 * @typedef {object} Source
 * @property {string} name
 * @property {number[]} lengths the lengths that the window can have, shortest first
 * @property {number} length the one to start with
 * @property {boolean} [follow] whether to start no longer than the record is, and keep up with the present
 * @property {number} [centre] the time to start at, if not the present
 * @property {(span: Span, signal: AbortSignal) => Promise<{lanes: Lane[], patients: Wearer[]}>} load
 * @property {(time: number) => void} [pick] what a click or Enter does
 */

/**
 * @param {Context} context
 * @param {Source} source
 */
export function timeline({ station, signal }, { name, lengths, length, follow, centre, load, pick }) {
  /** The window's end, or null to follow the present. */
  let end = centre === undefined ? null : centre + length / 2;
  /** @type {ReturnType<typeof plotLane>[]} */
  let lanes = [];
  const span = () => {
    const to = Math.round(Math.min(end ?? Infinity, station.now()));
    return { from: to - length, to };
  };
  let shown = span();
  /** Until the record fills the window, or the person chooses one. */
  let fitting = follow;
  const longest = length;
  /** The shortest window that holds all of the record that the longest would. */
  const recordLength = async (/** @type {AbortSignal} */ signal) => {
    const { to } = span();
    const { lanes } = await load({ from: to - longest, to }, signal);
    const ages = lanes.map(({ series }) => to - (series.flat()[0]?.[0][0] ?? 0));
    fitting = ages.length > 0 && Math.max(...ages) < longest / 2;
    return (fitting && lengths.find((it) => it >= Math.max(...ages))) || longest;
  };

  const caption = h("output", { class: "caption" });
  const size = h("span", { class: "length" });
  const cursor = h("div", { class: "cursor", hidden: true }, h("span"));
  const when = h("input", { type: "datetime-local", step: 1, "aria-label": "Go to a time" });
  const plots = loader(
    signal,
    async (signal) => {
      if (fitting) length = await recordLength(signal);
      const wanted = span();
      return { wanted, ...(await load(wanted, signal)) };
    },
    (loaded) => {
      shown = loaded.wanted;
      lanes = loaded.lanes.map((lane) => plotLane(lane, shown));
      slide(0);
      setText(size, duration(length));
      const sameDay = date(shown.from) === date(shown.to);
      setText(caption, `${dateTime(shown.from)} to ${sameDay ? clock(shown.to) : dateTime(shown.to)}`);
      if (document.activeElement !== when) when.value = localInput((shown.from + shown.to) / 2);
      if (!lanes.length) return nothing("Nothing was recorded in this time.");
      return [
        wearers(loaded.patients, shown),
        lanes.map(({ element }) => element),
        h("div", { class: "axis" }, axis(shown)),
      ];
    },
  );

  const go = (/** @type {number | null} */ to) => {
    end = to !== null && to < station.now() ? to : null;
    fitting = false;
    plots.reload();
  };
  const pan = (/** @type {number} */ share) => go(span().to + share * length);
  /** Keeps the time at `anchor`, a share of the width, in its place. */
  const zoom = (/** @type {number} */ by, anchor = end === null ? 1 : 0.5) => {
    const [{ to }, before] = [span(), length];
    length = lengths[lengths.indexOf(length) + by] ?? length;
    if (length !== before) go(end === null && anchor === 1 ? null : to + (length - before) * (1 - anchor));
  };
  when.addEventListener("change", () => {
    const time = parseLocal(when.value);
    if (time && time > 0) go(time + length / 2);
  });

  const area = h("div", { class: "area" }, cursor);
  const help = `Arrow keys move, plus and minus zoom${pick ? ", Enter opens the waves" : ""}.`;
  const chart = h(
    "div",
    { class: "chart", tabindex: 0, role: "group", "aria-label": `${name}. ${help}` },
    plots.element,
    area,
  );
  const slide = (/** @type {number} */ pixels) => chart.style.setProperty("--slide", `${pixels}px`);
  const shareAt = (/** @type {MouseEvent} */ { clientX }) =>
    (clientX - area.getBoundingClientRect().left) / area.clientWidth;
  const timeAt = (/** @type {number} */ share) => shown.from + share * (shown.to - shown.from);
  const point = (/** @type {number | null} */ share) => {
    cursor.hidden = share === null || !lanes.length;
    cursor.style.left = `${(share ?? 0) * 100}%`;
    setText(cursor.children[0], clock(timeAt(share ?? 0)));
    for (const { read } of lanes) read(share === null ? null : timeAt(share));
  };

  chart.addEventListener("keydown", (event) => {
    const action = {
      ArrowLeft: () => pan(-0.25),
      ArrowRight: () => pan(0.25),
      "+": () => zoom(-1),
      "=": () => zoom(-1),
      "-": () => zoom(1),
      End: () => go(null),
      Enter: () => pick?.(timeAt(0.5)),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
  /** @type {number | null} */
  let grabbed = null;
  area.addEventListener("pointerdown", (event) => {
    grabbed = event.clientX;
    area.setPointerCapture(event.pointerId);
  });
  area.addEventListener("pointermove", (event) =>
    grabbed === null ? point(shareAt(event)) : slide(event.clientX - grabbed),
  );
  area.addEventListener("pointerup", (event) => {
    if (grabbed === null) return;
    const moved = event.clientX - grabbed;
    grabbed = null;
    if (Math.abs(moved) > 4) return pan(-moved / area.clientWidth);
    slide(0);
    pick?.(timeAt(shareAt(event)));
  });
  area.addEventListener("pointercancel", () => {
    grabbed = null;
    slide(0);
  });
  area.addEventListener("pointerleave", () => point(null));
  // A pinch on a touchpad comes as a stream of wheel events with Ctrl. The plain wheel scrolls the page.
  let zoomed = 0;
  area.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      if (event.timeStamp - zoomed < 200) return;
      zoomed = event.timeStamp;
      zoom(Math.sign(event.deltaY), shareAt(event));
    },
    { passive: false },
  );

  /** @type {(label: string, shape: import("../lib/icons.js").IconName, action: () => void) => HTMLElement} */
  const tool = (label, shape, action) => button(icon(shape), action, { "aria-label": label, title: label });
  const tools = h(
    "div",
    { class: "toolbar" },
    caption,
    h(
      "div",
      { class: "joined" },
      tool("Zoom out", "minus", () => zoom(1)),
      size,
      tool("Zoom in", "plus", () => zoom(-1)),
    ),
    h(
      "div",
      { class: "joined" },
      tool("Earlier", "left", () => pan(-0.5)),
      when,
      tool("Later", "right", () => pan(0.5)),
    ),
    button("Now", () => go(null)),
  );
  plots.reload();
  // Each look is an entry in the audit log, so a longer window is renewed less often.
  every(REFRESH_MS, signal, () => {
    const behind = station.now() - shown.to > Math.max(REFRESH_MS / 2, length / 30);
    if (!follow || end !== null || !behind || document.hidden || !cursor.hidden) return;

    plots.reload();
  });
  return h("div", { class: "timeline" }, tools, chart);
}

/**
 * Whose readings they are: a bed's history may span several patients.
 * @param {Wearer[]} patients
 * @param {Span} span
 */
function wearers(patients, span) {
  const parts = patients.flatMap(({ from, to, patient }) =>
    patient ? [stretch({ from, to: to ?? span.to }, span, {}, patientName(patient))] : [],
  );
  const legend = h("div", { class: "legend" }, h("small", {}, parts.length ? "Patient" : "No patient assigned"));
  return h("div", { class: "plot-lane wearers" }, legend, h("div", { class: "plot" }, parts));
}
