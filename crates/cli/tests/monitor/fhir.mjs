// Checks each Bundle that is named against FHIR R4's published JSON schema, and prints a line for it.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import Ajv from "ajv";

const read = (path) => JSON.parse(readFileSync(path, "utf8"));
const main = createRequire(import.meta.url).resolve("@medplum/definitions");
const { definitions } = read(main.replace(/dist[\\/].*$/, "dist/fhir/r4/fhir.schema.json"));

// Compiling every kind of resource takes half a minute, so a Bundle may hold only these.
const kinds = ["Patient", "Observation", "AuditEvent"];
definitions.ResourceList = { oneOf: kinds.map((kind) => ({ $ref: `#/definitions/${kind}` })) };
const ajv = new Ajv({ strict: false, validateSchema: false, unicodeRegExp: false, inlineRefs: false });
const validate = ajv.compile({ definitions, $ref: "#/definitions/Bundle" });

for (const path of process.argv.slice(2)) {
  console.log(validate(read(path)) ? "valid" : ajv.errorsText(validate.errors));
}
