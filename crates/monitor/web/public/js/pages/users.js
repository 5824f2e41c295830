// The people and screens that may sign in.

import { get, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { byName, dateTime, parseList, wardList, words } from "../lib/format.js";
import { ask, button, checkbox, field, labelled, select, tell, toast } from "../lib/forms.js";
import { badge, loader, page, searchBox, table } from "../lib/page.js";

/** @type {[Role, string][]} */
const ROLES = [
  ["clinician", "Clinician: beds, alarms and patients"],
  ["display", "Display: a wall screen, never signed out"],
  ["administrator", "Administrator: the site, and no vitals"],
  ["auditor", "Auditor: the audit log"],
];

/** @param {Context} context */
export function usersPage({ session, signal }) {
  const path = (/** @type {User} */ { name }) => `/users/${encodeURIComponent(name)}`;

  const add = () =>
    ask(
      { title: "Add a user", verb: "Add" },
      [field("Name", { name: "name", required: true }), rights()],
      async ({ name, role, wards }) => {
        showInvitation(await send("POST", "/users", { name, role, wards: parseList(wards) }));
        list.reload();
      },
    );
  const edit = (/** @type {User} */ user) => {
    const fields = [
      rights(user),
      checkbox("Disabled", { name: "disabled", checked: user.disabled }),
      h("small", {}, "Saving signs the user out everywhere."),
    ];
    ask({ title: `Edit ${user.name}`, verb: "Save" }, fields, async ({ role, wards, disabled }) => {
      await send("PUT", path(user), { role, wards: parseList(wards), disabled: Boolean(disabled) });
      await list.reload();
    });
  };
  const invite = (/** @type {User} */ user) => {
    const effect = h("p", {}, "The password and every session end now. You get a link with which to set a new one.");
    ask({ title: `Reset the password of ${user.name}?`, verb: "Reset", danger: true }, effect, async () => {
      showInvitation(await send("POST", `${path(user)}/invitation`));
      list.reload();
    });
  };
  const token = (/** @type {User} */ user) => {
    const choice =
      user.has_token &&
      labelled(
        "Its token",
        select({ name: "method" }, [
          ["POST", "Replace it"],
          ["DELETE", "Withdraw it"],
        ]),
      );
    const effect = h("p", {}, "A token lets a program use the API with this user's role and wards.");
    ask(
      { title: `API token of ${user.name}`, verb: user.has_token ? "Apply" : "Make a token" },
      [effect, choice],
      async ({ method }) => {
        if (method === "DELETE") await send("DELETE", `${path(user)}/token`);
        else
          showSecret(
            `Token of ${user.name}`,
            "Token",
            (await send("POST", `${path(user)}/token`)).token,
            "It is shown only now.",
          );
        list.reload();
      },
    );
  };

  /** @type {import("../lib/page.js").Column<User>[]} */
  const columns = [
    ["Name", ({ name }) => h("b", {}, name)],
    ["Role", ({ role }) => words(role)],
    ["Wards", ({ wards }) => wardList(wards)],
    [
      "State",
      (user) =>
        user.disabled ? badge("Disabled", "bad") : means(user) ? badge("Active", "good") : badge("Invited", "plain"),
    ],
    ["Signs in by", (user) => words(means(user)) || "–"],
    ["Last sign-in", (user) => dateTime(user.last_sign_in), "time"],
    [
      "Actions",
      (user) =>
        user.name === session.name
          ? h("small", {}, "You")
          : [
              button("Edit", () => edit(user), { "aria-label": `Edit ${user.name}` }),
              !user.oidc &&
                button("Reset password", () => invite(user), { "aria-label": `Reset password of ${user.name}` }),
              button("Token", () => token(user), { "aria-label": `Token of ${user.name}` }),
            ],
      "actions",
    ],
  ];
  const search = searchBox("Find a user");
  const list = loader(
    signal,
    (signal) => get("/users", {}, signal),
    (/** @type {User[]} */ users) =>
      search.over(
        users.sort((a, b) => byName(a.name, b.name)),
        ({ name, role, wards }) => [name, role, ...wards],
        (found) => table("Users", columns, found, "No user matches."),
      ),
  );
  list.reload();
  return page("Users", [search.element, button("Add user", add, { class: "primary" })], list.element);
}

/** @param {User} user */
function means(user) {
  return [user.has_password && "password", user.oidc && "single sign-on", user.has_token && "token"]
    .filter(Boolean)
    .join(", ");
}

/** @param {User} [user] */
function rights(user) {
  return [
    labelled("Role", select({ name: "role" }, ROLES, user?.role)),
    field(
      "Wards",
      { name: "wards", required: true, value: user?.wards.join(", ") },
      "Separate several with commas, or give * for all.",
    ),
  ];
}

/** @param {{user: User, invitation: string}} answer */
function showInvitation({ user, invitation }) {
  const help = `Give it to ${user.name}, who sets a password with it. It works once, for a day.`;
  showSecret(`Invitation for ${user.name}`, "Link", new URL(invitation, location.href).href, help);
}

/**
 * @param {string} title
 * @param {string} label
 * @param {string} value
 * @param {string} help
 */
function showSecret(title, label, value, help) {
  const copy = () => navigator.clipboard.writeText(value).then(() => toast("Copied."));
  tell(
    title,
    field(label, { value, readonly: true, onfocus: (event) => event.target.select() }, help),
    button("Copy", copy, { class: "primary" }),
  );
}
