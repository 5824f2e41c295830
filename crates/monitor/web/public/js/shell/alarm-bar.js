// The strip on every page that shows and sounds the most urgent alarms, or that the connection is lost.

import { alarmList } from "../beds/alarm.js";
import { every, fill, h, remSize, setData, setText } from "../lib/dom.js";
import { clock, words } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { Sound } from "../live/sound.js";

/** @import {Station} from "../live/station.js" */

/** The room that one alarm needs, and that the buttons beside them do, in rem. */
const ROOM = { alarm: 33, buttons: 26 };

/**
 * @param {Station} station
 * @param {Session} session
 * @param {AbortSignal} signal
 */
export function alarmBar(station, session, signal) {
  const sound = new Sound(signal);
  const list = alarmList(session, { named: true });
  const [calm, more] = [h("p", { class: "calm" }), h("a", { href: "#/alarms", class: "button" })];
  const outage = h("div", { class: "outage", role: "alert" });
  const spoken = h("div", { class: "unseen", "aria-live": "assertive" });
  const element = h(
    "section",
    { class: "alarm-bar", "aria-label": "Alarms", tabindex: -1 },
    outage,
    calm,
    list.element,
    more,
    soundButton(sound, signal),
    spoken,
  );
  /** @type {Set<string>} */
  let heard = new Set();
  /** @type {Station["outage"]} */
  let shown = null;
  let fitting = alarmsThatFit();

  const update = () => {
    const alarms = station.connected ? station.alarms : [];
    const room = station.outage ? 0 : fitting;
    list.show(alarms.slice(0, room));
    setText(more, room ? `${alarms.length - room} more` : `Alarms: ${alarms.length}`);
    more.hidden = alarms.length <= room;
    setText(calm, station.started ? "No alarms" : "Connecting…");
    calm.hidden = alarms.length > 0 || station.outage !== null;

    const began = station.outage !== null && shown === null;
    if (station.outage !== shown) fill(outage, station.outage && outageText(station.outage));
    shown = station.outage;
    setData(document.body, { link: shown ? "lost" : undefined });

    const sounding = station.alarms.filter(({ state }) => state !== "acknowledged");
    const key = (/** @type {Alarm} */ { id, priority }) => `${id} ${priority}`;
    const news = sounding.find((alarm) => !heard.has(key(alarm)));
    heard = new Set(sounding.map(key));
    if (news) setText(spoken, `${words(news.priority)} priority alarm. ${news.bed ?? ""} ${news.text}`);
    // A lost connection sounds too, but never less urgently than what was sounding before it.
    const priority = sounding[0]?.priority ?? null;
    sound.play(shown && priority !== "high" ? "medium" : priority, began || news !== undefined);
  };
  station.listen(signal, ({ alarms }) => alarms && update());
  const resize = () => {
    fitting = alarmsThatFit();
    update();
  };
  addEventListener("resize", resize, { signal });
  signal.addEventListener("abort", () => setData(document.body, { link: undefined }));
  return element;
}

function alarmsThatFit() {
  return Math.max(1, Math.floor((innerWidth / remSize() - ROOM.buttons) / ROOM.alarm));
}

/** @param {NonNullable<Station["outage"]>} outage */
function outageText({ since, problem }) {
  const [title, cause] = problem ? ["No readings", `${words(problem)}.`] : ["Connection lost", "Trying to reconnect."];
  return [
    icon("warning"),
    h("b", {}, title),
    h("span", {}, `Nothing has been monitored here since ${clock(since)}. ${cause}`),
  ];
}

/**
 * @param {Sound} sound
 * @param {AbortSignal} signal
 */
function soundButton(sound, signal) {
  // A press that merely allows sound must not pause it as well.
  const element = h("button", { class: "sound", onclick: () => sound.blocked || sound.pause(!sound.pausedUntil) });
  const update = () => {
    const left = Math.max(0, Math.ceil((sound.pausedUntil - Date.now()) / 1000));
    const state = sound.blocked ? "blocked" : sound.pausedUntil ? "paused" : "on";
    const text = {
      blocked: "Sound is blocked: press to allow",
      paused: `Sound paused ${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")}`,
      on: "Pause sound",
    }[state];
    if (element.textContent !== text) fill(element, icon(state === "on" ? "sound" : "muted"), text);
    setData(element, { state });
  };
  sound.addEventListener("change", update, { signal });
  every(1000, signal, update);
  return element;
}
