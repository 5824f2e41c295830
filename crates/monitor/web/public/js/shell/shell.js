// The frame around every page of a session, and the choice of page by the address.

import { every, fill, h, setText } from "../lib/dom.js";
import { clock, date } from "../lib/format.js";
import { Station } from "../live/station.js";
import { alarmsPage } from "../pages/alarms.js";
import { auditPage } from "../pages/audit.js";
import { bedPage } from "../pages/bed.js";
import { identitiesPage } from "../pages/identities.js";
import { limitsPage } from "../pages/limits.js";
import { patientsPage } from "../pages/patients.js";
import { gatewaysPage, securityPage } from "../pages/site.js";
import { usersPage } from "../pages/users.js";
import { wardPage } from "../pages/ward.js";
import { accountMenu, emergencyBanner } from "./account.js";
import { alarmBar } from "./alarm-bar.js";
import { brand } from "./sign-in.js";

/**
 * A role starts at its first page. This only tidies the menu: the server decides what a role may do.
 * @type {{path: string, title: string, roles: Role[], show(context: Context): HTMLElement, under?: string}[]}
 */
const PAGES = [
  { path: "beds", title: "Beds", roles: ["clinician", "display"], show: wardPage },
  { path: "bed", title: "Bed", roles: ["clinician", "display"], show: bedPage, under: "beds" },
  { path: "gateways", title: "Gateways", roles: ["administrator"], show: gatewaysPage },
  { path: "identities", title: "Devices", roles: ["administrator"], show: identitiesPage },
  { path: "users", title: "Users", roles: ["administrator"], show: usersPage },
  { path: "alarms", title: "Alarms", roles: ["clinician", "display", "administrator"], show: alarmsPage },
  { path: "patients", title: "Patients", roles: ["clinician"], show: patientsPage },
  { path: "limits", title: "Limits", roles: ["clinician", "administrator"], show: limitsPage },
  { path: "audit", title: "Audit log", roles: ["auditor"], show: auditPage },
  { path: "security", title: "Security", roles: ["administrator", "auditor"], show: securityPage },
];

/**
 * Fills the document, until the signal aborts.
 * @param {About} about
 * @param {Session} session
 * @param {() => Promise<void>} signOut
 * @param {AbortSignal} signal
 */
export function shell(about, session, signOut, signal) {
  const station = new Station();
  const live = session.role !== "auditor";
  if (live) station.connect(signal);
  if (session.role === "display") stayAwake(signal);
  const pages = PAGES.filter(
    ({ path, roles }) => roles.includes(session.role) && (about.administration || path !== "identities"),
  );
  const links = pages.filter(({ under }) => !under).map(({ path, title }) => h("a", { href: `#/${path}` }, title));
  const main = h("main", { tabindex: -1 });
  const [day, time] = [h("span", { class: "day" }), h("b")];
  every(250, signal, () => {
    setText(day, date(station.now()));
    setText(time, clock(station.now()));
  });

  fill(
    document.body,
    h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content"),
    h(
      "header",
      { class: "top" },
      brand(),
      h("nav", { "aria-label": "Pages" }, links),
      h("time", {}, day, time),
      accountMenu(session, signOut),
    ),
    live && alarmBar(station, session, signal),
    // The page is shown afresh when emergency access ends, without what only that allowed.
    emergencyBanner(
      session,
      () => station.now(),
      () => route(),
      signal,
    ),
    main,
  );

  let leave = new AbortController();
  const route = () => {
    leave.abort();
    leave = new AbortController();
    const [, path, query] = /^#\/([^?]*)\??(.*)/.exec(location.hash) ?? [];
    const page = pages.find((page) => page.path === path) ?? pages[0];
    if (page.path !== path) history.replaceState(null, "", `#/${page.path}`);
    for (const link of links) link.ariaCurrent = link.hash === `#/${page.under ?? page.path}` ? "page" : null;
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    document.title = `${page.title} · sealmq`;
    const parameters = new URLSearchParams(page.path === path ? query : "");
    fill(
      main,
      page.show({ about, session, station, query: parameters, signal: AbortSignal.any([signal, leave.signal]) }),
    );
    main.scrollTop = 0;
    main.focus();
  };
  addEventListener("hashchange", route, { signal });
  route();
}

/**
 * Asks that the screen not be blanked. A browser forgets this whenever the tab is hidden.
 * @param {AbortSignal} signal
 */
function stayAwake(signal) {
  const request = () =>
    navigator.wakeLock?.request("screen").then(
      (lock) => signal.addEventListener("abort", () => lock.release()),
      () => {},
    );
  document.addEventListener("visibilitychange", request, { signal });
  request();
}
