// Fields, forms and dialogs.

import { ApiError } from "./api.js";
import { fill, h } from "./dom.js";
import { localInput } from "./format.js";
import { icon } from "./icons.js";

/** @import {Attributes, Child} from "./dom.js" */
/** @typedef {Record<string, string>} Values */

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [help]
 */
export function labelled(label, control, help) {
  control.id = newId();
  const note = help && h("small", { id: newId() }, help);
  if (note) control.setAttribute("aria-describedby", note.id);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, note);
}

/**
 * @param {string} label
 * @param {Attributes} attributes
 * @param {string} [help]
 */
export function field(label, attributes, help) {
  return labelled(label, h("input", { autocomplete: "off", ...attributes }), help);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {number | null} [time]
 * @param {boolean} [required]
 */
export function timeField(label, name, time, required = false) {
  return field(label, {
    name,
    type: "datetime-local",
    step: 1,
    required,
    value: time == null ? null : localInput(time),
  });
}

/**
 * @param {Attributes} attributes
 * @param {(string | [value: string, label: string])[]} options
 * @param {string} [chosen]
 */
export function select(attributes, options, chosen) {
  const pairs = options.map((option) => (typeof option === "string" ? [option, option] : option));
  return h(
    "select",
    attributes,
    pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

/**
 * @param {string} label
 * @param {Attributes} attributes
 */
export function checkbox(label, attributes) {
  return h("label", { class: "check" }, h("input", { type: "checkbox", ...attributes }), label);
}

/**
 * A button whose action may take a while, or fail.
 * @param {Child} label
 * @param {() => unknown} action
 * @param {Attributes} [attributes]
 */
export function button(label, action, attributes = {}) {
  const element = h("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", () => once(element, action, (error) => toast(problem(error))));
  return element;
}

/**
 * A form that shows why its action failed.
 * @param {Child} fields
 * @param {Child} buttons
 * @param {(values: Values) => unknown} action
 */
export function form(fields, buttons, action) {
  const failure = h("div", { role: "alert", class: "failure" });
  const element = h("form", {}, fields, failure, h("div", { class: "buttons" }, buttons));
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    fill(failure);
    once(
      element,
      () => action(valuesOf(element)),
      (error) => {
        fill(failure, problem(error));
        failure.scrollIntoView({ block: "nearest" });
      },
    );
  });
  return element;
}

/** @param {HTMLFormElement} element */
export const valuesOf = (element) => /** @type {Values} */ (Object.fromEntries(new FormData(element)));

/** @param {string} label */
export const submit = (label, kind = "primary") => h("button", { class: kind }, label);

/**
 * Opens a modal dialog, which is removed when it closes.
 * @param {string} title
 * @param {(close: () => void) => Child} content
 */
export function dialog(title, content) {
  const heading = h("h2", { id: newId() }, title);
  const element = h("dialog", { "aria-labelledby": heading.id });
  element.addEventListener("close", () => element.remove());
  fill(
    element,
    heading,
    content(() => element.close()),
  );
  document.body.append(element);
  element.showModal();
  return element;
}

/**
 * A form in a dialog, which closes once its action has succeeded.
 * @param {{title: string, verb: string, danger?: boolean}} wording
 * @param {Child} fields
 * @param {(values: Values) => unknown} action
 */
export function ask({ title, verb, danger }, fields, action) {
  return dialog(title, (close) =>
    form(
      fields,
      [button("Cancel", close, { autofocus: danger }), submit(verb, danger ? "danger" : "primary")],
      async (values) => {
        await action(values);
        close();
      },
    ),
  );
}

/**
 * A dialog that only shows something.
 * @param {string} title
 * @param {Child[]} content
 */
export function tell(title, ...content) {
  return dialog(title, (close) => [content, h("div", { class: "buttons" }, button("Close", close))]);
}

/** @param {unknown} error */
export function problem(error) {
  const sentence = (/** @type {string} */ text) =>
    `${text.charAt(0).toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;
  const hint = error instanceof ApiError && error.hint ? ` ${sentence(error.hint)}` : "";
  const text = sentence(error instanceof Error ? error.message : String(error)) + hint;
  return h("p", { class: "problem" }, icon("warning"), h("span", {}, text));
}

/**
 * Says something for a few seconds. As a popover it shows above any dialog.
 * @param {Child} content
 */
export function toast(content) {
  document.querySelector(".toast")?.remove();
  const element = h("div", { class: "toast", role: "status", popover: "manual" }, content);
  document.body.append(element);
  element.showPopover();
  setTimeout(() => element.remove(), 6000);
}

let ids = 0;
const newId = () => `id${++ids}`;

/**
 * Ignores a second press while the first is under way. Disabling the control would lose the focus.
 * @param {HTMLElement} element
 * @param {() => unknown} action
 * @param {(error: unknown) => void} failed
 */
async function once(element, action, failed) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    failed(error);
  } finally {
    element.ariaBusy = null;
  }
}
