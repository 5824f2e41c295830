// Says in words and shapes whether a bed's readings are current.

import { fill, h } from "../lib/dom.js";
import { clock, DAY, dateTime, MINUTE } from "../lib/format.js";
import { icon } from "../lib/icons.js";

/** @import {IconName} from "../lib/icons.js" */
/** @import {Station} from "../live/station.js" */

/** @type {Partial<Record<IconName, string>>} */
const LABELS = {
  live: "Live",
  stale: "Stale",
  sensor_off: "Sensor off",
  backfill: "Backfill",
  gap: "Gap",
  lost: "No connection",
  warning: "Unreadable data",
  image: "Image",
};

/** How long a new image is pointed out. */
const NEW_IMAGE_MS = 10 * MINUTE;

/**
 * @param {Station} station
 * @param {Bed} bed
 */
export const stateOf = (station, bed) => (station.outage ? "lost" : bed.state);

/**
 * A bed's badges, and the notice that covers its waves when they are not live.
 * @param {Station} station
 */
export function status(station) {
  const badges = h("span", { class: "states" });
  const notice = h("div", { class: "notice" });
  let shown = "";

  const update = (/** @type {Bed} */ bed) => {
    const state = stateOf(station, bed);
    const image = bed.image !== null && station.now() - bed.image < NEW_IMAGE_MS;
    const flags = { gap: bed.gap, backfill: bed.backfill, warning: bed.unparsed, image };
    const names = Object.entries(flags).flatMap(([name, on]) =>
      on && state !== "lost" && name !== state ? [name] : [],
    );
    const text = explain(station, bed);
    if (shown === `${names} ${state} ${text}`) return;
    shown = `${names} ${state} ${text}`;
    const all = /** @type {IconName[]} */ ([...names, state]);
    fill(
      badges,
      all.map((name) =>
        h("span", { class: "state", "data-state": name, title: LABELS[name] }, icon(name), h("span", {}, LABELS[name])),
      ),
    );
    fill(notice, text && h("p", {}, icon(state), text));
    notice.hidden = !text;
  };
  return { badges, notice, update };
}

/**
 * @param {Station} station
 * @param {Bed} bed
 */
function explain(station, bed) {
  switch (stateOf(station, bed)) {
    case "lost":
      return "Not monitored";
    case "stale":
      if (bed.time === null) return "No live data";
      return `No data since ${station.now() - bed.time < DAY / 2 ? clock(bed.time) : dateTime(bed.time)}`;
    case "backfill":
      return "Old readings only";
    case "sensor_off":
      return "Check the sensors";
    default:
      return "";
  }
}
