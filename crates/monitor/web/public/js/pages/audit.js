// The audit log: search, export and verification.

import { download, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dateTime, localInput, parseLocal, wardList } from "../lib/format.js";
import { ask, button, field, form, labelled, select, submit, tell, timeField } from "../lib/forms.js";
import { badge, loader, page, table } from "../lib/page.js";

/** @type {[string, string][]} */
const ACTIONS = [
  ["", "Any"],
  ["session", "Signing in and out"],
  ["emergency", "Emergency access"],
  ["read", "Reading patient data"],
  ["export", "Exports"],
  ["alarm", "Alarms"],
  ["limits", "Limits"],
  ["bed", "Beds"],
  ["patient", "Patients"],
  ["identity", "Devices and readers"],
  ["user", "Users"],
  ["audit", "The audit log"],
  ["store", "The store"],
  ["monitor", "Starts and stops"],
  ["denied", "Refused requests"],
];

/** @type {import("../lib/page.js").Column<AuditEntry>[]} */
const COLUMNS = [
  ["No.", ({ number }) => number, "number"],
  ["Time", ({ time }) => dateTime(time), "time"],
  ["User", ({ user, role }) => [h("b", {}, user || "–"), " ", h("small", {}, role)]],
  ["Action", ({ action }) => h("code", {}, action), "time"],
  [
    "Outcome",
    ({ success, emergency }) => [
      success ? "Done" : badge("Refused", "bad"),
      " ",
      emergency && badge("Emergency", "warn"),
    ],
    "time",
  ],
  ["Subject", ({ subject, wards }) => subject || wardList(wards)],
  ["Patients", ({ patients }) => patients.join(", ")],
  ["Detail", ({ detail }) => detail],
  ["Address", ({ address }) => address, "time"],
];

/** @param {Context} context */
export function auditPage({ signal }) {
  /** @type {import("../lib/api.js").Query} */
  let filter = {};
  /**
   * Where each page after the first begins, up to the one shown.
   * @type {number[]}
   */
  let pages = [];
  /** @type {(to: number[]) => Promise<void>} */
  const turn = (to) => {
    pages = to;
    return list.reload();
  };

  const list = loader(
    signal,
    (signal) => get("/audit", { ...filter, before: pages.at(-1) }, signal),
    (/** @type {{entries: AuditEntry[], next: number | null}} */ { entries, next }) => [
      table("Audit log", COLUMNS, entries, "No entry matches."),
      h(
        "div",
        { class: "buttons" },
        pages.length > 0 && button("Newer", () => turn(pages.slice(0, -1))),
        next !== null && button("Older", () => turn([...pages, next])),
      ),
    ],
  );
  const fields = [
    field("User", { name: "user" }),
    labelled("Action", select({ name: "action" }, ACTIONS)),
    field("Ward", { name: "ward" }),
    field("Any text", { name: "text" }),
    timeField("From", "from"),
    timeField("To", "to"),
  ];
  const search = form(fields, submit("Search"), (values) => {
    filter = { ...values, from: parseLocal(values.from), to: parseLocal(values.to) };
    return turn([]);
  });
  search.className = "filters";
  search.role = "search";

  const tools = [
    button("Verify", verify),
    button("Save checkpoint", () => download("/audit/checkpoint", {}, `audit-checkpoint-${today()}.json`)),
    button("Export", () => exportDialog(filter)),
  ];
  list.reload();
  return page("Audit log", tools, search, list.element);
}

const today = () => localInput(Date.now()).slice(0, 10);

async function verify() {
  const { entries, problem } = await get("/audit/verify");
  if (problem) tell("The log is damaged", h("p", { class: "problem" }, problem));
  else
    tell(
      "The log is intact",
      h(
        "p",
        {},
        `All ${entries} entries are signed and in order. To rule out a cut tail, give a saved checkpoint to `,
        h("code", {}, "sealmq audit verify"),
        ".",
      ),
    );
}

/** @param {import("../lib/api.js").Query} filter */
function exportDialog(filter) {
  const formats = select({ name: "format" }, [
    ["csv", "CSV, for a spreadsheet"],
    ["jsonl", "JSON lines, with hashes and signatures"],
    ["fhir", "FHIR R4 AuditEvents"],
  ]);
  ask(
    { title: "Export the audit log", verb: "Export" },
    labelled("Format", formats, "It holds every entry that matches the search."),
    ({ format }) =>
      download("/audit/export", { ...filter, format }, `audit-${today()}.${format === "fhir" ? "json" : format}`),
  );
}
