// Who wore which device, and when.

import { get, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { byName, dateTime, localInput, parseLocal, patientName } from "../lib/format.js";
import { ask, button, dialog, field, form, labelled, select, submit, timeField } from "../lib/forms.js";
import { table } from "../lib/page.js";

const SINCE = "Leave empty for now. An earlier time also gives the patient the readings since then.";

/** @param {Patient} [patient] */
export function patientFields(patient) {
  return [
    field("Name", { name: "name", required: true, value: patient?.name }),
    h(
      "div",
      { class: "row" },
      field("Record number", { name: "mrn", value: patient?.mrn }),
      field("Born", { name: "born", type: "date", value: patient?.born, max: localInput(Date.now()).slice(0, 10) }),
    ),
  ];
}

/**
 * @param {import("../lib/forms.js").Values} values
 * @param {string} ward
 */
export const patientBody = ({ name, mrn, born }, ward) => ({
  name,
  mrn: mrn || undefined,
  born: born || undefined,
  ward,
});

/**
 * Gives every device of a bed to a patient, who may be new.
 * @param {Context} context
 * @param {string} id
 */
export async function assignToBed({ station, signal }, id) {
  const bed = station.beds.get(id);
  if (!bed?.devices.length) throw new Error("no device has been heard at this bed");
  /** @type {Patient[]} */
  const patients = await get("/patients", {}, signal);
  const known = patients.filter((patient) => patient.ward === bed.ward && patient.id !== bed.patient?.id);
  const who = select({}, [
    ["", "A new patient"],
    ...known.map((it) => /** @type {[string, string]} */ ([String(it.id), patientName(it)])),
  ]);
  const details = h("fieldset", {}, patientFields());
  who.addEventListener("change", () => (details.hidden = details.disabled = who.value !== ""));
  const since = field("Since", { name: "from", type: "datetime-local", step: 1 }, SINCE);
  const effect = h("p", { class: "quiet" }, `The readings of ${bed.devices.join(", ")} will belong to this patient.`);

  ask(
    { title: `Assign a patient to ${id}`, verb: "Assign" },
    [effect, labelled("Patient", who), details, since],
    async (values) => {
      if (!who.value) {
        /** @type {Patient} */
        const added = await send("POST", "/patients", patientBody(values, bed.ward));
        // Should the assignment be refused, a second try must not add the patient again.
        who.append(h("option", { value: added.id, selected: true }, patientName(added)));
        who.dispatchEvent(new Event("change"));
      }
      for (const device of bed.devices) {
        await send("POST", `/patients/${who.value}/assignments`, { device, from: parseLocal(values.from) });
      }
    },
  );
}

/**
 * @param {Context} context
 * @param {Patient} patient
 * @param {() => void} changed
 */
export async function assignmentsDialog({ signal }, patient, changed) {
  /** @type {Device[]} */
  const devices = await get("/devices", {}, signal);
  const path = `/patients/${patient.id}/assignments`;
  const list = h("div");

  /** @type {(method: "POST" | "PUT" | "DELETE", path: string, body?: object) => Promise<void>} */
  const change = async (method, path, body) => {
    show(await send(method, path, body));
    changed();
  };
  const correct = (/** @type {Assignment} */ { id, device, from, to }) => {
    const times = h("div", { class: "row" }, timeField("From", "from", from, true), timeField("To", "to", to, true));
    ask({ title: `Correct the times of ${device}`, verb: "Save" }, times, (values) => {
      // The fields hold whole seconds. A time that was left alone keeps its milliseconds, and so overlaps nothing.
      const read = (/** @type {string} */ text, /** @type {number | null} */ old) =>
        old !== null && parseLocal(text) === old - (old % 1000) ? old : parseLocal(text);
      return change("PUT", `${path}/${id}`, { from: read(values.from, from), to: read(values.to, to) });
    });
  };
  const remove = (/** @type {Assignment} */ { id, device }) => {
    const effect = h(
      "p",
      {},
      `Do this only if it was made in error. Those readings will no longer belong to ${patient.name}.`,
    );
    ask({ title: `Delete the assignment of ${device}?`, verb: "Delete", danger: true }, effect, () =>
      change("DELETE", `${path}/${id}`),
    );
  };
  const show = (/** @type {Patient} */ { assignments }) =>
    fill(
      list,
      table(
        "Assignments",
        [
          ["Device", ({ device }) => device],
          ["From", ({ from }) => dateTime(from), "time"],
          ["To", ({ to }) => (to === null ? "Still wearing it" : dateTime(to)), "time"],
          [
            "Actions",
            (it) => [
              it.to === null
                ? button("End now", () => change("PUT", `${path}/${it.id}`, {}))
                : button("Correct", () => correct(it)),
              button("Delete", () => remove(it)),
            ],
            "actions",
          ],
        ],
        assignments,
        "No device has been assigned.",
      ),
    );

  show(patient);
  const options = devices
    .sort((a, b) => byName(a.bed, b.bed))
    .map(({ name, bed }) => /** @type {[string, string]} */ ([name, `${name}, at ${bed}`]));
  const fields = [
    h(
      "div",
      { class: "row" },
      labelled("Device", select({ name: "device", required: true }, [["", "Choose…"], ...options])),
      timeField("From", "from"),
      timeField("To", "to"),
    ),
    h("small", {}, "Leave From empty for now, and To empty while the patient wears it."),
  ];
  dialog(`Devices of ${patient.name}`, (close) => [
    list,
    form(fields, [button("Close", close), submit("Assign")], ({ device, from, to }) =>
      change("POST", path, { device, from: parseLocal(from), to: parseLocal(to) }),
    ),
  ]).classList.add("wide");
}
