// Idle logoff. The server ends the session; this tells it of activity, warns, and clears the screen in time.

import { adopt, send, sessionEvents } from "../lib/api.js";
import { every, h, setText } from "../lib/dom.js";
import { duration, MINUTE } from "../lib/format.js";
import { button, dialog } from "../lib/forms.js";

/**
 * @param {number} idleMs
 * @param {AbortSignal} signal
 * @param {() => void} expire
 * @returns {() => boolean} whether the time is up, or nearly
 */
export function watchIdle(idleMs, signal, expire) {
  const [warnMs, touchMs] = [Math.min(MINUTE, idleMs / 2), Math.min(MINUTE / 2, idleMs / 10)];
  let [active, touched] = [Date.now(), 0];
  /** @type {HTMLDialogElement | null} */
  let warning = null;
  const countdown = h("b");
  const left = () => active + idleMs - Date.now();

  // Tabs share the session, so work in one keeps the others open.
  const tabs = new BroadcastChannel("sealmq-active");
  tabs.onmessage = () => (active = Date.now());
  signal.addEventListener("abort", () => tabs.close());
  sessionEvents.addEventListener(
    "active",
    () => {
      active = Date.now();
      tabs.postMessage(null);
    },
    { signal },
  );

  const touch = () => {
    if (Date.now() - touched < touchMs || left() <= 0) return;
    touched = Date.now();
    send("POST", "/session/touch").then(
      (session) => signal.aborted || adopt(session),
      () => {},
    );
  };
  for (const name of ["pointerdown", "keydown", "wheel"])
    document.addEventListener(name, touch, { signal, passive: true });
  touch();

  every(500, signal, () => {
    if (left() <= 0) return expire();
    if (left() > warnMs) {
      warning?.close();
      warning = null;
      return;
    }
    setText(countdown, duration(left()));
    warning ??= dialog("Are you still there?", () => [
      h("p", {}, "You will be signed out in ", countdown, ", and this screen will then show and sound no alarms."),
      h("div", { class: "buttons" }, button("Stay signed in", touch, { class: "primary" })),
    ]);
  });
  return () => left() < 2000;
}
