// The parts of a page of records.

import { fill, h, refocus } from "./dom.js";
import { problem } from "./forms.js";
import { icon } from "./icons.js";

/** @import {Child} from "./dom.js" */
/** @template Row @typedef {[heading: string, cell: (row: Row) => Child, kind?: string]} Column */

/**
 * @param {string} title
 * @param {Child} tools
 * @param {Child[]} content
 */
export function page(title, tools, ...content) {
  return h("div", { class: "page" }, h("header", { class: "toolbar" }, h("h1", {}, title), tools), content);
}

/**
 * @template Row
 * @param {string} label
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {string} empty what to say when there are no rows
 */
export function table(label, columns, rows, empty) {
  if (!rows.length) return nothing(empty);
  const head = h(
    "tr",
    {},
    columns.map(([heading, , kind]) => h("th", { scope: "col", class: kind }, heading)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))),
    ),
  );
  return h("div", { class: "table" }, h("table", { "aria-label": label }, h("thead", {}, head), h("tbody", {}, body)));
}

/** @param {Child[]} text */
export const nothing = (...text) => h("p", { class: "nothing" }, text);

/**
 * A state, in words and with a shape.
 * @param {string} text
 * @param {"good" | "warn" | "bad" | "plain"} tone
 */
export function badge(text, tone) {
  const shape = /** @type {const} */ ({ good: "check", warn: "warning", bad: "lost", plain: "stale" })[tone];
  return h("span", { class: `badge ${tone}` }, icon(shape), text);
}

/**
 * A region that shows what was last fetched, or why that failed: never old records as if they were current.
 * @template Data
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<Data>} load
 * @param {(data: Data) => Child} render
 */
export function loader(signal, load, render) {
  const element = h("div", { class: "loaded", tabindex: -1 }, nothing("Loading…"));
  let latest = new AbortController();
  const reload = async () => {
    latest.abort();
    latest = new AbortController();
    const wanted = AbortSignal.any([signal, latest.signal]);
    element.ariaBusy = "true";
    const content = await load(wanted)
      .then((data) => wanted.aborted || render(data))
      .catch(problem);
    if (wanted.aborted || content === true) return;
    const focused = element.contains(document.activeElement) && document.activeElement;
    fill(element, content);
    element.ariaBusy = null;
    if (focused instanceof HTMLElement) refocus(focused, element);
  };
  return { element, reload };
}

/**
 * A box that narrows a list as one types.
 * @param {string} label
 */
export function searchBox(label) {
  const element = h("input", { type: "search", placeholder: label, "aria-label": label });
  /**
   * @template Row
   * @param {Row[]} rows
   * @param {(row: Row) => (string | null)[]} texts
   * @param {(rows: Row[]) => Child} render
   */
  const over = (rows, texts, render) => {
    const results = h("div");
    const show = () => {
      const wanted = element.value.trim().toLowerCase();
      fill(results, render(rows.filter((row) => texts(row).join("\n").toLowerCase().includes(wanted))));
    };
    element.oninput = show;
    show();
    return results;
  };
  return { element, over };
}
