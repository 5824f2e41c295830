// The page before a session: a password, single sign-on, or an invitation to set a password.

import { adopt, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, form, problem, submit } from "../lib/forms.js";

/**
 * @param {About} about
 * @param {string} [message] why the person is here
 */
export function signIn(about, message) {
  const link = new URLSearchParams(location.hash.slice(1));
  const [code, error] = [link.get("invitation"), link.get("error")];
  // The code is a secret, and must not stay in the address bar or the history.
  if (code || error) history.replaceState(null, "", "/");
  document.title = "Sign in · sealmq";
  return door(
    code ? "Choose your password" : "Sign in",
    message && h("p", { class: "message", role: "alert" }, message),
    error && problem(`single sign-on failed: ${error}`),
    code ? invitation(code) : password(),
    !code && about.oidc !== null && h("a", { class: "button", href: "/api/oidc/start" }, `Sign in with ${about.oidc}`),
    h("small", {}, `sealmq ${about.version}. Not a certified medical device: keep bedside alarms on.`),
  );
}

/**
 * @param {string} title
 * @param {import("../lib/dom.js").Child[]} content
 */
export function door(title, ...content) {
  return h("main", { class: "door" }, h("div", { class: "card" }, brand(), h("h1", {}, title), content));
}

export const brand = () =>
  h("div", { class: "brand" }, h("img", { src: "/icon.svg", alt: "" }), h("span", {}, "sealmq"));

export function newPasswordFields() {
  const attributes = { type: "password", required: true, minlength: 12, autocomplete: "new-password" };
  return [
    field("New password", { name: "password", ...attributes }, "At least 12 characters."),
    field("Repeat it", { name: "again", ...attributes }),
  ];
}

/** @param {import("../lib/forms.js").Values} values */
export function newPassword({ password, again }) {
  if (password !== again) throw new Error("the two passwords differ");
  return password;
}

function password() {
  const fields = [
    field("Name", {
      name: "name",
      required: true,
      autocomplete: "username",
      autocapitalize: "none",
      spellcheck: "false",
    }),
    field("Password", { name: "password", type: "password", required: true, autocomplete: "current-password" }),
  ];
  return form(fields, submit("Sign in"), async ({ name, password }) =>
    adopt(await send("POST", "/session", { name: name.trim(), password })),
  );
}

/** @param {string} code */
function invitation(code) {
  return form(newPasswordFields(), submit("Set password"), async (values) =>
    adopt(await send("POST", "/session/invitation", { code, password: newPassword(values) })),
  );
}
