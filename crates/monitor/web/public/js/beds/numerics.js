// A bed's numbers. Only a current value is ever shown plainly.

import { h, Keyed, setData, setText } from "../lib/dom.js";
import { clock, DAY, date } from "../lib/format.js";
import { groupsOf } from "./vitals.js";

/** @import {Station} from "../live/station.js" */
/** @import {Group} from "./vitals.js" */

/**
 * @param {Station} station
 * @param {boolean} all whether to show every vital, or the usual five
 */
export function numerics(station, all) {
  const element = h("dl", { class: "numerics" });
  const cells = new Keyed(
    element,
    (/** @type {{group: Group, bed: Bed}} */ { group }) => group.name,
    ({ group }) => cell(station, group),
  );
  const update = (/** @type {Bed} */ bed) => cells.show(groupsOf(bed, all).map((group) => ({ group, bed })));
  return { element, update };
}

/**
 * @param {Station} station
 * @param {Group} group
 */
function cell(station, { name, label, unit, keys, digits, tone }) {
  const [value, mean, note, limits] = ["value", "mean", "note", "limits"].map((part) => h("span", { class: part }));
  const element = h(
    "div",
    { class: `numeric tone-${tone}`, "data-vital": name },
    h("dt", {}, label, " ", h("span", { class: "unit" }, unit), " ", note),
    h("dd", {}, limits, value, mean),
  );

  const update = (/** @type {{bed: Bed}} */ { bed }) => {
    const vitals = keys.map((key) => bed.vitals[key]);
    const lead = vitals.find((vital) => vital?.state === "live") ?? vitals.find(Boolean);
    const state = station.outage ? "lost" : (lead?.state ?? "none");
    // Of a pressure's three, one that is older than the others is left out.
    const [first, second, third] = vitals.map((vital) =>
      vital?.state === state ? vital.value?.toFixed(digits) : undefined,
    );
    const number = keys.length > 1 ? `${first ?? "–"}/${second ?? "–"}` : first;
    const known = first ?? second ?? third;
    setText(value, state === "lost" ? "?" : state === "sensor_off" ? "OFF" : known && number ? number : "– –");
    setText(mean, third ? `(${third})` : "");

    let remark = "";
    if (lead && state === "stale") remark = "old";
    else if (lead?.spot && state === "live")
      remark = station.now() - lead.time < DAY ? clock(lead.time).slice(0, 5) : date(lead.time);
    else if (lead?.derived && state === "live") remark = "from ECG";
    setText(note, remark);

    const { low, high } = (state === "live" && vitals[0]) || {};
    setText(limits, low == null && high == null ? "" : `${high ?? "–"}\n${low ?? "–"}`);
    const alarm = station.alarmsOf(bed.id).find(({ technical, vital }) => !technical && vital && keys.includes(vital));
    setData(element, { state, alarm: state === "live" && alarm?.state !== "latched" ? alarm?.priority : undefined });
  };
  return { element, update };
}
