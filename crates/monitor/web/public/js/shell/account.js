// The user's menu, and emergency access.

import { adopt, get, send, sessionEvents } from "../lib/api.js";
import { every, fill, h } from "../lib/dom.js";
import { clock, wardList, words } from "../lib/format.js";
import { ask, button, field, labelled, select, tell, toast } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { newPassword, newPasswordFields } from "./sign-in.js";

/**
 * @param {Session} session
 * @param {() => Promise<void>} signOut
 */
export function accountMenu(session, signOut) {
  const fullScreen = () =>
    document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen();
  /** @type {(label: string, action: () => unknown) => HTMLElement} */
  const item = (label, action) =>
    button(label, () => {
      menu.hidePopover();
      return action();
    });
  const menu = h(
    "div",
    { id: "account", class: "menu", popover: "auto" },
    h("p", {}, h("b", {}, session.name), h("small", {}, `${words(session.role)}: ${wardList(session.wards)}`)),
    session.role === "clinician" && item("Emergency access", emergencyDialog),
    document.fullscreenEnabled && item("Full screen", fullScreen),
    item("Change password", passwordDialog),
    item("Sign out", signOut),
  );
  const opener = h(
    "button",
    { class: "account", popovertarget: menu.id, "aria-label": `Account of ${session.name}` },
    icon("user"),
    h("span", {}, session.name),
  );
  return [opener, menu];
}

/**
 * Shows emergency access for as long as it lasts.
 * @param {Session} session
 * @param {() => number} now
 * @param {() => void} ended
 * @param {AbortSignal} signal
 */
export function emergencyBanner({ emergency }, now, ended, signal) {
  const element = h("div", { class: "emergency", role: "status" });
  const end = async () => adopt(await send("DELETE", "/emergency"));
  let shown = "";
  const update = () => {
    const text =
      emergency && emergency.until > now()
        ? `Emergency access to ${emergency.ward} until ${clock(emergency.until)}. All that you do is recorded.`
        : "";
    if (text !== shown) fill(element, text && [icon("warning"), h("span", {}, text), button("End it now", end)]);
    element.hidden = !text;
    if (shown && !text) ended();
    shown = text;
  };
  sessionEvents.addEventListener(
    "session",
    (event) => {
      emergency = /** @type {CustomEvent<Session>} */ (event).detail.emergency;
      update();
    },
    { signal },
  );
  every(1000, signal, update);
  return element;
}

async function emergencyDialog() {
  /** @type {Ward[]} */
  const wards = await get("/wards");
  const others = wards.filter(({ allowed }) => !allowed).map(({ name }) => name);
  if (!others.length) return void tell("Emergency access", h("p", {}, "You already have access to every ward."));
  const fields = [
    h(
      "p",
      {},
      "This opens another ward to you for an hour. Your reason, and all that you see and do there, go into the audit log.",
    ),
    labelled("Ward", select({ name: "ward" }, others)),
    field("Reason", { name: "reason", required: true }),
  ];
  ask({ title: "Emergency access", verb: "Open the ward" }, fields, async ({ ward, reason }) => {
    adopt(await send("POST", "/emergency", { ward, reason }));
    location.hash = "#/beds";
  });
}

function passwordDialog() {
  const old = field("Current password", {
    name: "old",
    type: "password",
    required: true,
    autocomplete: "current-password",
  });
  ask({ title: "Change password", verb: "Change" }, [old, newPasswordFields()], async (values) => {
    await send("POST", "/session/password", { old: values.old, new: newPassword(values) });
    toast("Your password is changed, and your other sessions have ended.");
  });
}
