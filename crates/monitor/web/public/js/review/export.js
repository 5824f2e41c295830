import { download } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { HOUR, parseLocal } from "../lib/format.js";
import { ask, checkbox, labelled, select, timeField } from "../lib/forms.js";

/**
 * Asks what to export of a bed or a patient, and saves it.
 * @param {import("../live/station.js").Station} station
 * @param {string} name
 * @param {{bed: string} | {patient: number}} subject
 */
export function exportDialog(station, name, subject) {
  const formats = select({ name: "format" }, [
    ["csv", "CSV, for a spreadsheet"],
    ["fhir", "FHIR R4 Bundle"],
  ]);
  const fields = [
    h(
      "div",
      { class: "row" },
      timeField("From", "from", station.now() - HOUR, true),
      timeField("To", "to", station.now() + 1000, true),
    ),
    labelled("Format", formats, "FHIR leaves out readings that belong to no patient."),
    checkbox("Include waves", { name: "waves" }),
  ];
  ask({ title: `Export ${name}`, verb: "Export" }, fields, ({ from, to, format, waves }) => {
    // A file's name is seen in more places than its content, so it names no patient.
    const stem = "bed" in subject ? subject.bed.replaceAll("/", "-") : `patient-${subject.patient}`;
    const query = { ...subject, from: parseLocal(from), to: parseLocal(to), waves: Boolean(waves) };
    return download(`/export/${format}`, query, `${stem}-${from.slice(0, 10)}.${format === "csv" ? "csv" : "json"}`);
  });
}
