// The tabs below a bed's live view.

import { fill, h } from "../lib/dom.js";
import { alarmHistory } from "../pages/alarms.js";
import { attachments } from "./attachments.js";
import { history, trends } from "./recorded.js";

/**
 * @param {Context} context
 * @param {string} bed
 */
export function review(context, bed) {
  const panel = h("div", { role: "tabpanel", id: "review", tabindex: -1 });
  let leave = new AbortController();

  const showWaves = (/** @type {number} */ time) => {
    open(1, time);
    panel.querySelector("div.chart")?.scrollIntoView({ block: "nearest" });
    tabs[1].focus({ preventScroll: true });
  };
  /** @type {[string, (context: Context, time?: number) => HTMLElement][]} */
  const views = [
    ["Trends", (context) => trends(context, bed, showWaves)],
    ["Wave history", (context, time) => history(context, bed, time)],
    ["Images", (context) => attachments(context, bed)],
    ["Alarm history", (context) => alarmHistory(context, bed, showWaves)],
  ];
  const tabs = views.map(([name], i) =>
    h("button", { role: "tab", "aria-controls": panel.id, onclick: () => open(i) }, name),
  );

  /** @type {(chosen: number, time?: number) => void} */
  const open = (chosen, time) => {
    leave.abort();
    leave = new AbortController();
    tabs.forEach((tab, i) => {
      tab.ariaSelected = String(i === chosen);
      tab.tabIndex = i === chosen ? 0 : -1;
    });
    const [name, view] = views[chosen];
    panel.ariaLabel = name;
    fill(panel, view({ ...context, signal: AbortSignal.any([context.signal, leave.signal]) }, time));
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const step = { ArrowLeft: tabs.length - 1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const next = (tabs.findIndex((tab) => tab === event.target) + step) % tabs.length;
    open(next);
    tabs[next].focus();
  };

  open(0);
  const list = h("div", { class: "tabs", role: "tablist", "aria-label": "Recorded", onkeydown }, tabs);
  return h("section", { class: "review", "aria-label": "Recorded" }, list, panel);
}
