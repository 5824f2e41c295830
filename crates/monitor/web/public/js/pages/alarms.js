// Every current alarm, and those that have been.

import { alarmList, bedLink, priorityBadge } from "../beds/alarm.js";
import { get } from "../lib/api.js";
import { h, setText } from "../lib/dom.js";
import { clock, dateTime, duration, words } from "../lib/format.js";
import { button } from "../lib/forms.js";
import { loader, nothing, page, table } from "../lib/page.js";

/** @param {Context} context */
export function alarmsPage(context) {
  const { station, session, signal } = context;
  const [list, none] = [alarmList(session, { named: true }), nothing()];
  station.listen(signal, ({ alarms }) => {
    if (!alarms) return;
    const current = station.connected ? station.alarms : null;
    list.show(current ?? []);
    setText(none, current ? "No alarms." : "Alarms are unknown without a connection.");
    none.hidden = Boolean(current?.length);
  });
  const current = h("section", { class: "current", "aria-label": "Current alarms", tabindex: -1 }, list.element, none);
  return page("Alarms", null, current, session.role !== "display" && alarmHistory(context));
}

/**
 * @param {Context} context
 * @param {string} [bed]
 * @param {(time: number) => void} [showWaves]
 */
export function alarmHistory({ signal }, bed, showWaves) {
  /** @type {import("../lib/page.js").Column<Alarm>[]} */
  const columns = [
    ["Raised", ({ raised }) => dateTime(raised), "time"],
    ["Priority", ({ priority }) => priorityBadge(priority)],
    ["Alarm", ({ text }) => text],
    ["Kind", ({ technical }) => (technical ? "Technical" : "Patient")],
    ["Lasted", ({ raised, ended, state }) => (ended ? duration(ended - raised) : words(state)), "time"],
    [
      "Acknowledged",
      (alarm) => (alarm.acknowledged ? `${clock(alarm.acknowledged)} by ${alarm.acknowledged_by}` : "–"),
    ],
    ["Escalated", ({ escalated }) => (escalated ? clock(escalated) : "–")],
  ];
  if (showWaves) columns.push(["Actions", ({ raised }) => button("Waves", () => showWaves(raised)), "actions"]);
  else
    columns.splice(2, 0, [
      "Where",
      (alarm) => (alarm.bed ? h("a", { href: bedLink(alarm.bed) }, alarm.bed) : alarm.wards.join(", ") || "Site"),
    ]);

  const list = loader(
    signal,
    (signal) => get("/alarms/history", { bed }, signal),
    (/** @type {Alarm[]} */ alarms) => table("Alarm history", columns, alarms, "No alarm has been raised."),
  );
  list.reload();
  return h(
    "section",
    { class: "stack" },
    h("div", { class: "toolbar" }, h("h2", {}, "History"), button("Refresh", list.reload)),
    list.element,
  );
}
