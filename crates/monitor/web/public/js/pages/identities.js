// Devices and readers.

import { get, save, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { byName, dateTime, parseList, words } from "../lib/format.js";
import { ask, button, field, labelled, select, tell } from "../lib/forms.js";
import { badge, loader, page, searchBox, table } from "../lib/page.js";

const TONES = /** @type {const} */ ({ active: "good", invited: "plain", revoked: "bad" });

/** @param {Context} context */
export function identitiesPage({ signal }) {
  const add = () => {
    const fields = [
      field("Name", { name: "name", required: true }),
      labelled(
        "Kind",
        select({ name: "role" }, [
          ["device", "Device: publishes readings"],
          ["reader", "Reader: receives readings"],
        ]),
      ),
      field(
        "Topics",
        { name: "topics", required: true, placeholder: "ward1/bed4/#" },
        "Separate several with commas. Name beds, never patients.",
      ),
    ];
    ask({ title: "Add a device or reader", verb: "Add" }, fields, async ({ name, role, topics }) => {
      handOver(await send("POST", "/identities", { name, role, topics: parseList(topics) }));
      list.reload();
    });
  };
  const revoke = (/** @type {string} */ name) => {
    const effect = h("p", {}, "It is disconnected at once, and can no longer publish or read. This cannot be undone.");
    ask({ title: `Revoke ${name}?`, verb: "Revoke", danger: true }, effect, async () => {
      await send("DELETE", `/identities/${encodeURIComponent(name)}`);
      await list.reload();
    });
  };

  /** @type {import("../lib/page.js").Column<Identity>[]} */
  const columns = [
    ["Name", ({ name }) => h("b", {}, name)],
    ["Kind", ({ role }) => words(role)],
    ["State", ({ state }) => badge(words(state), TONES[state])],
    ["Topics", ({ topics }) => h("code", {}, topics.join(", "))],
    ["Gateway", ({ home }) => home],
    ["Last contact", (it) => dateTime(it.last_contact), "time"],
    ["Expires", ({ expires }) => dateTime(expires), "time"],
    [
      "Actions",
      ({ name, state }) =>
        state !== "revoked" && button("Revoke", () => revoke(name), { "aria-label": `Revoke ${name}` }),
      "actions",
    ],
  ];
  const search = searchBox("Find a device or reader");
  const list = loader(
    signal,
    (signal) => get("/identities", {}, signal),
    (/** @type {Identity[]} */ identities) =>
      search.over(
        identities.sort((a, b) => byName(a.name, b.name)),
        ({ name, role, state, home, topics }) => [name, role, state, home, ...topics],
        (found) =>
          table(
            "Devices and readers",
            columns,
            found,
            identities.length ? "Nothing matches." : "No devices or readers yet.",
          ),
      ),
  );
  list.reload();
  return page("Devices and readers", [search.element, button("Add", add, { class: "primary" })], list.element);
}

/** @param {{name: string, file: string, content: string}} identity */
function handOver({ name, file, content }) {
  // With any other type, a browser adds an extension to the name.
  const blob = new Blob([Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0))], {
    type: "application/octet-stream",
  });
  tell(
    `${name} is added`,
    h(
      "p",
      {},
      "Save this file as ",
      h("code", {}, file),
      " in an empty folder on the device or reader, and give that folder as ",
      h("code", {}, "--identity"),
      ". It is offered only now, and enrols once.",
    ),
    button("Download the identity", () => save(blob, file), { class: "primary" }),
  );
}
