// Moves between the sign-in page and a session.

import { adopt, ApiError, get, send, sessionEvents } from "./lib/api.js";
import { fill } from "./lib/dom.js";
import { clock } from "./lib/format.js";
import { problem } from "./lib/forms.js";
import { watchIdle } from "./shell/idle.js";
import { shell } from "./shell/shell.js";
import { door, signIn } from "./shell/sign-in.js";

const RETRY_MS = 2000;

/** @type {{session: Session, end: AbortController, idle?: () => boolean} | null} */
let current = null;
/** @type {About} */
const about = await insist(() => get("/about"));

sessionEvents.addEventListener("session", (event) => enter(/** @type {CustomEvent<Session>} */ (event).detail));
sessionEvents.addEventListener("ended", () => current && expire());
addEventListener("hashchange", () => invited() && leave());
// A page brought back by the Back button would show the numbers with which it was left.
addEventListener("pagehide", () => leave());
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

const resumed = invited() ? null : await insist(() => get("/session"));
if (resumed) adopt(resumed);
else leave();

/** @param {Session} session */
function enter(session) {
  if (current?.session.csrf === session.csrf) return;
  current?.end.abort();
  const end = new AbortController();
  current = { session, end };
  shell(about, session, signOut, end.signal);
  if (session.idle_s !== null) current.idle = watchIdle(session.idle_s * 1000, end.signal, expire);
}

/**
 * Clears the screen of everything that the session showed.
 * @param {string} [message]
 */
function leave(message) {
  current?.end.abort();
  current = null;
  fill(document.body, signIn(about, message));
  document.querySelector("input")?.focus();
}

function expire() {
  const cause = current?.idle?.() ? "You were signed out for inactivity" : "Your session ended";
  leave(`${cause} at ${clock(Date.now())}. This screen shows and sounds no alarms until someone signs in.`);
}

async function signOut() {
  await send("DELETE", "/session");
  history.replaceState(null, "", "/");
  leave();
}

function invited() {
  return location.hash.startsWith("#invitation=");
}

/**
 * Asks until the monitor answers, so that a wall display recovers by itself. Not being signed in gives null.
 * @param {() => Promise<any>} request
 */
async function insist(request) {
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (error instanceof ApiError && error.status === 401) return null;
      fill(document.body, door("No connection", problem(error)));
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}
