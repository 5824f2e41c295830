// The bed view: every live wave and number, and below them what was recorded.

import { alarmList } from "../beds/alarm.js";
import { numerics } from "../beds/numerics.js";
import { stateOf, status } from "../beds/status.js";
import { Painter } from "../beds/waves.js";
import { bedPath, send } from "../lib/api.js";
import { h, setData, setText } from "../lib/dom.js";
import { patientName } from "../lib/format.js";
import { ask, button } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { nothing } from "../lib/page.js";
import { exportDialog } from "../review/export.js";
import { review } from "../review/review.js";
import { assignToBed } from "./assignments.js";
import { bedLimits } from "./limits.js";

/** @param {Context} context */
export function bedPage(context) {
  const { station, session, query, signal } = context;
  const id = query.get("id") ?? "";
  const clinician = session.role === "clinician";
  const waves = new Painter(station, signal).waves();
  const [numbers, states, alarms] = [numerics(station, true), status(station), alarmList(session, { named: false })];
  const [patient, missing, waveless] = [
    h("span", { class: "patient" }),
    nothing(),
    nothing("This bed sends no waves."),
  ];
  const remove = button("Remove bed", () => removeDialog(id));
  const tools = clinician && [
    button("Assign patient", () => assignToBed(context, id)),
    button("Alarm limits", () => bedLimits(context, id)),
    button("Export", () => exportDialog(station, id, { bed: id })),
    remove,
  ];
  const live = h(
    "section",
    { class: "monitor", "aria-label": "Live", tabindex: -1 },
    alarms.element,
    h("div", { class: "screen" }, waves.element, waveless, states.notice),
    numbers.element,
  );

  station.watch([], [id]);
  signal.addEventListener("abort", () => station.watch([], []));
  station.listen(signal, (change) => {
    if (!change.all && !change.beds.has(id)) return;
    const bed = station.beds.get(id);
    live.hidden = states.badges.hidden = !bed;
    missing.hidden = Boolean(bed);
    remove.hidden = !bed || stateOf(station, bed) !== "stale";
    setText(missing, station.started ? "This bed is not being monitored, or is not in your wards." : "Connecting…");
    setText(patient, bed?.patient ? patientName(bed.patient) : bed && clinician ? "No patient assigned" : "");
    if (!bed) return;
    setData(live, { state: stateOf(station, bed) });
    waveless.hidden = bed.waves.length > 0;
    alarms.show(station.outage ? [] : station.alarmsOf(id));
    waves.update(bed, bed.waves);
    numbers.update(bed);
    states.update(bed);
  });

  const back = h("a", { href: "#/beds", class: "button", "aria-label": "All beds" }, icon("left"));
  return h(
    "div",
    { class: "page bed" },
    h("header", { class: "toolbar" }, h("div", { class: "who" }, back, h("h1", {}, id), patient, states.badges), tools),
    missing,
    live,
    clinician && review(context, id),
  );
}

/** @param {string} id */
function removeDialog(id) {
  const effect = h("p", {}, "Its tile and alarms go until it next sends a reading. Its history is kept.");
  ask({ title: `Remove ${id}?`, verb: "Remove", danger: true }, effect, async () => {
    await send("DELETE", bedPath(id));
    location.hash = "#/beds";
  });
}
