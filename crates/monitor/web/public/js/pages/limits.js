// Alarm limits, of a ward or of one bed.

import { GROUPS, vitalLabel } from "../beds/vitals.js";
import { bedPath, get, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ask, form, select, submit, toast } from "../lib/forms.js";
import { loader, nothing, page, table } from "../lib/page.js";

/** @type {[keyof Limit, string][]} */
const BOUNDS = [
  ["critical_low", "Critical low"],
  ["low", "Low"],
  ["high", "High"],
  ["critical_high", "Critical high"],
];
const RULE =
  "A value past Low or High for the delay raises an alarm of the chosen priority, and one past a critical limit a high one. An empty limit is off.";
// In an English browser, a field of the type "number" drops the comma and makes 385 of 38,5.
const DECIMAL = {
  inputmode: "decimal",
  pattern: String.raw`\s*\d{1,4}([.,]\d{1,2})?\s*`,
  title: "A number, such as 120, 38.5 or 38,5",
};
const decimal = (/** @type {HTMLInputElement} */ { value }) => (value === "" ? null : Number(value.replace(",", ".")));

/** @param {Context} context */
export function limitsPage({ session, query, signal }) {
  const load = async (/** @type {AbortSignal} */ signal) => {
    const wards = await ownWards(signal);
    const ward = query.get("ward") ?? wards[0];
    const path = `/wards/${encodeURIComponent(ward)}/limits`;
    return {
      wards,
      ward,
      path,
      limits: ward === undefined ? null : /** @type {Limits} */ (await get(path, {}, signal)),
    };
  };
  const content = loader(signal, load, ({ wards, ward, path, limits }) => {
    if (!limits) return nothing("No ward has been heard from yet.");
    const tab = (/** @type {string} */ name) =>
      h(
        "a",
        { href: `#/limits?${new URLSearchParams({ ward: name })}`, "aria-current": name === ward && "true" },
        name,
      );
    const { fields, read } = editor(session, limits, "the defaults");
    const save = async () => {
      await send("PUT", path, read());
      toast(`The limits of ${ward} are saved.`);
      await content.reload();
    };
    return [
      h("nav", { class: "tabs", "aria-label": "Wards" }, wards.map(tab)),
      form(fields, submit("Save limits"), save),
    ];
  });
  content.reload();
  return page("Ward alarm limits", null, content.element);
}

/**
 * @param {Context} context
 * @param {string} bed
 */
export async function bedLimits({ session, signal }, bed) {
  const path = `${bedPath(bed)}/limits`;
  const { fields, read } = editor(session, await get(path, {}, signal), "the ward's limits");
  ask({ title: `Alarm limits of ${bed}`, verb: "Save limits" }, fields, () => send("PUT", path, read())).classList.add(
    "wide",
  );
}

/**
 * The names of the wards that the user may see.
 * @param {AbortSignal} signal
 */
export async function ownWards(signal) {
  /** @type {Ward[]} */
  const wards = await get("/wards", {}, signal);
  return wards.filter(({ allowed }) => allowed).map(({ name }) => name);
}

/**
 * @param {Session} session
 * @param {Limits} limits
 * @param {string} fallback what holds for a vital that is not set here
 */
function editor(session, limits, fallback) {
  const rows = GROUPS.flatMap((group) => group.keys.map((key) => row(session, limits, group, key)));
  /** @type {import("../lib/page.js").Column<ReturnType<typeof row>>[]} */
  const columns = [
    ["Vital", ({ label, unit }) => [label, " ", h("small", {}, unit)], "time"],
    ["Set here", ({ own }) => own],
    ...[...BOUNDS.map(([, name]) => name), "Delay, s", "Priority", "Latching"].map(
      (heading, i) => /** @type {(typeof columns)[0]} */ ([heading, ({ controls }) => controls[i]]),
    ),
  ];
  const help = h("p", { class: "quiet" }, `${RULE} A vital that is not set here follows ${fallback}.`);
  return {
    fields: [help, h("div", { class: "limits-editor" }, table("Limits", columns, rows, ""))],
    read: () => Object.fromEntries(rows.filter(({ own }) => own.checked).map(({ key, read }) => [key, read()])),
  };
}

/**
 * @param {Session} session
 * @param {Limits} limits
 * @param {import("../beds/vitals.js").Group} group
 * @param {string} key
 */
function row(session, limits, group, key) {
  const [label, limit] = [vitalLabel(group, key), limits.effective[key]];
  const own = h("input", { type: "checkbox", checked: key in limits.own, "aria-label": `${label}: set here` });
  const named = (/** @type {string} */ name) => ({
    "aria-label": `${label}: ${name}`,
    oninput: () => (own.checked = true),
  });
  const bounds = BOUNDS.map(([bound, name]) =>
    h("input", {
      ...DECIMAL,
      placeholder: "off",
      value: limit?.[bound],
      ...named(name.toLowerCase()),
    }),
  );
  const delay = h("input", {
    ...DECIMAL,
    required: true,
    value: limit?.delay_s ?? 5,
    ...named("delay"),
  });
  const priority = select(
    named("priority"),
    [
      ["high", "High"],
      ["medium", "Medium"],
      ["low", "Low"],
    ],
    limit?.priority ?? "medium",
  );
  const latching = select(
    { disabled: session.role !== "administrator", title: "An administrator sets this", ...named("latching") },
    [
      ["none", "None"],
      ["high", "High"],
      ["all", "All"],
    ],
    limit?.latching ?? "high",
  );
  const read = () => ({
    ...Object.fromEntries(BOUNDS.map(([bound], i) => [bound, decimal(bounds[i])])),
    delay_s: decimal(delay),
    priority: priority.value,
    latching: latching.value,
  });
  return { key, label, unit: group.unit, own, controls: [...bounds, delay, priority, latching], read };
}
