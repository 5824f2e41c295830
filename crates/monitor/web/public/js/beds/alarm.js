// One alarm, as it appears in the alarm bar, on a tile and in a list.

import { send } from "../lib/api.js";
import { h, Keyed, setData, setText } from "../lib/dom.js";
import { clock, words } from "../lib/format.js";
import { button } from "../lib/forms.js";
import { icon } from "../lib/icons.js";

const MARKS = { high: "!!!", medium: "!!", low: "!" };

/** @param {string} id */
export const bedLink = (id) => `#/bed?${new URLSearchParams({ id })}`;

/**
 * @param {Priority} priority
 */
export function priorityBadge(priority) {
  return h("span", { class: "priority", "data-priority": priority }, `${MARKS[priority]} ${words(priority)}`);
}

/**
 * A list of alarms that keeps up with their changes.
 * @param {Session} session
 * @param {{named: boolean}} options whether to say which bed each is of
 */
export function alarmList(session, { named }) {
  const element = h("ul", { class: "alarms" });
  return new Keyed(
    element,
    (/** @type {Alarm} */ { id }) => id,
    (alarm) => item(session, alarm, named),
  );
}

/**
 * @param {Session} session
 * @param {Alarm} first
 * @param {boolean} named
 */
function item(session, { id, bed, raised }, named) {
  const mark = h("b", { class: "mark", role: "img" });
  const [text, state, verb] = ["text", "remark", "verb"].map((part) => h("span", { class: part }));
  const acknowledge = button([icon("check"), verb], () => send("POST", `/alarms/${id}/acknowledge`));
  const element = h(
    "li",
    { class: "alarm" },
    mark,
    named && bed && h("a", { href: bedLink(bed) }, bed),
    text,
    state,
    h("time", {}, clock(raised)),
    acknowledge,
  );

  const update = (/** @type {Alarm} */ alarm) => {
    setData(element, { priority: alarm.priority, state: alarm.state });
    setText(mark, MARKS[alarm.priority]);
    mark.ariaLabel = `${words(alarm.priority)} priority`;
    setText(text, alarm.text);
    text.title = alarm.text;
    const remark = {
      active: alarm.escalated ? "Escalated" : "",
      latched: "Latched",
      acknowledged: "Acknowledged",
      ended: "",
    };
    setText(state, remark[alarm.state]);
    // Its cause has gone, so acknowledging a latched alarm ends it.
    setText(verb, alarm.state === "latched" ? "Reset" : "Acknowledge");
    acknowledge.title = verb.textContent;
    acknowledge.ariaLabel = `${verb.textContent} ${bed ?? ""} ${alarm.text}`;
    acknowledge.hidden = alarm.state === "acknowledged" || session.role === "display";
  };
  return { element, update };
}
