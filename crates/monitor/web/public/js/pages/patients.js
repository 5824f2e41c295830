// The patients of the user's wards.

import { get, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { byName } from "../lib/format.js";
import { ask, button, labelled, select } from "../lib/forms.js";
import { loader, page, searchBox, table } from "../lib/page.js";
import { exportDialog } from "../review/export.js";
import { assignmentsDialog, patientBody, patientFields } from "./assignments.js";
import { ownWards } from "./limits.js";

/** @param {Context} context */
export function patientsPage(context) {
  const { station, signal } = context;

  const edit = async (/** @type {Patient | undefined} */ patient) => {
    const wards = select({ name: "ward", required: true }, await ownWards(signal), patient?.ward);
    const wording = patient ? { title: `Edit ${patient.name}`, verb: "Save" } : { title: "Add a patient", verb: "Add" };
    ask(wording, [patientFields(patient), labelled("Ward", wards)], async (values) => {
      await send(
        patient ? "PUT" : "POST",
        patient ? `/patients/${patient.id}` : "/patients",
        patientBody(values, values.ward),
      );
      await list.reload();
    });
  };
  const worn = (/** @type {Patient} */ { assignments }) =>
    assignments
      .filter(({ from, to }) => from <= station.now() + 1000 && (to ?? Infinity) > station.now() + 1000)
      .map(({ device }) => device);

  /** @type {import("../lib/page.js").Column<Patient>[]} */
  const columns = [
    ["Name", ({ name }) => h("b", {}, name)],
    ["Record number", ({ mrn }) => mrn || "–"],
    ["Born", ({ born }) => born || "–", "time"],
    ["Ward", ({ ward }) => ward],
    ["Wearing", (patient) => worn(patient).join(", ") || "–"],
    [
      "Actions",
      (patient) => [
        button("Devices", () => assignmentsDialog(context, patient, list.reload), {
          "aria-label": `Devices of ${patient.name}`,
        }),
        button("Edit", () => edit(patient), { "aria-label": `Edit ${patient.name}` }),
        button("Export", () => exportDialog(station, patient.name, { patient: patient.id }), {
          "aria-label": `Export ${patient.name}`,
        }),
      ],
      "actions",
    ],
  ];
  const search = searchBox("Find a patient");
  const list = loader(
    signal,
    (signal) => get("/patients", {}, signal),
    (/** @type {Patient[]} */ patients) =>
      search.over(
        patients.sort((a, b) => byName(a.name, b.name)),
        (patient) => [patient.name, patient.mrn, patient.ward, ...worn(patient)],
        (found) => table("Patients", columns, found, patients.length ? "No patient matches." : "No patients yet."),
      ),
  );
  list.reload();
  return page(
    "Patients",
    [search.element, button("Add patient", () => edit(undefined), { class: "primary" })],
    list.element,
  );
}
