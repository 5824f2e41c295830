// Requests to the monitor; see docs/monitor-api.md.

import { h } from "./dom.js";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

const PATIENCE_MS = 30_000;
let csrf = "";

/** Tells of `session` (a new Session, as `detail`), `active` (the idle time began anew) and `ended`. */
export const sessionEvents = new EventTarget();

export class ApiError extends Error {
  /**
   * @param {number} status 0 if no answer came
   * @param {string} message
   * @param {string} [hint]
   */
  constructor(status, message, hint) {
    super(message);
    this.status = status;
    this.hint = hint;
  }
}

/**
 * @param {string} path below /api
 * @param {Query} [query]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function get(path, query, signal) {
  const patience = AbortSignal.timeout(PATIENCE_MS);
  const response = await request(path, query, { signal: signal ? AbortSignal.any([signal, patience]) : patience });
  return response.json();
}

/**
 * @param {"POST" | "PUT" | "DELETE"} method
 * @param {string} path below /api
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function send(method, path, body) {
  const response = await request(path, undefined, {
    method,
    headers: { "X-CSRF-Token": csrf, ...(body && { "Content-Type": "application/json" }) },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  sessionEvents.dispatchEvent(new Event("active"));
  return response.status === 204 ? null : response.json();
}

/**
 * Makes this the page's session.
 * @param {Session} session
 */
export function adopt(session) {
  csrf = session.csrf;
  sessionEvents.dispatchEvent(new CustomEvent("session", { detail: session }));
}

/**
 * Saves an answer as a file. It is fetched first, so that a refusal is shown and not saved.
 * @param {string} path below /api
 * @param {Query} query
 * @param {string} name
 */
export async function download(path, query, name) {
  save(await (await request(path, query, {})).blob(), name);
}

/**
 * @param {Blob} content
 * @param {string} name
 */
export function save(content, name) {
  const href = URL.createObjectURL(content);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), PATIENCE_MS);
}

/** @param {string} id */
export const bedPath = (id) => `/beds/${id.split("/").map(encodeURIComponent).join("/")}`;

/**
 * @param {string} path
 * @param {Query | undefined} query
 * @param {RequestInit} options
 */
async function request(path, query = {}, options) {
  const url = new URL(`/api${path}`, location.href);
  for (const [name, value] of Object.entries(query)) {
    if (value != null && value !== "") url.searchParams.set(name, String(value));
  }
  const response = await fetch(url, options).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new ApiError(0, "the monitor does not answer", "check the network, and try again");
  });
  if (response.ok) return response;
  // A wrong password is a 401 too, and ends nothing.
  if (response.status === 401 && path !== "/session/password") sessionEvents.dispatchEvent(new Event("ended"));
  const { error, hint } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, error ?? `the monitor answered ${response.status}`, hint);
}
