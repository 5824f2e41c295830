// Builds elements. Strings only ever become text nodes, so no name can become markup.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {{[index: number]: Child, length: number}} Children */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * An HTML element. A function is a listener, as in `onclick`; false and null are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces an element's children.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
}

/**
 * Sets text only if it differs: most of a ward's numbers are the same from second to second.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Sets or removes `data-*` attributes, where they differ.
 * @param {HTMLElement} element
 * @param {Record<string, string | undefined>} data
 */
export function setData(element, data) {
  for (const [key, value] of Object.entries(data)) {
    if (value === undefined) delete element.dataset[key];
    else if (element.dataset[key] !== value) element.dataset[key] = value;
  }
}

/**
 * One part for each item of a list that changes. Parts that stay keep their elements, and so the focus.
 * @template Item
 * @template {{element: HTMLElement, update(item: Item): void, close?(): void}} Part
 */
export class Keyed {
  /** @type {Map<unknown, Part>} */
  parts = new Map();

  /**
   * @param {HTMLElement} element
   * @param {(item: Item) => unknown} key
   * @param {(item: Item) => Part} create
   */
  constructor(element, key, create) {
    this.element = element;
    this.key = key;
    this.create = create;
  }

  /** @param {Item[]} items */
  show(items) {
    const focused = this.element.contains(document.activeElement) ? document.activeElement : null;
    const keys = new Set(items.map(this.key));
    for (const [key, part] of this.parts) {
      if (keys.has(key)) continue;
      part.close?.();
      part.element.remove();
      this.parts.delete(key);
    }
    let place = this.element.firstElementChild;
    for (const item of items) {
      const part = this.parts.get(this.key(item)) ?? this.create(item);
      this.parts.set(this.key(item), part);
      part.update(item);
      if (part.element === place) place = place.nextElementSibling;
      else this.element.insertBefore(part.element, place);
    }
    if (focused instanceof HTMLElement) refocus(focused, this.element);
  }
}

/**
 * Gives the focus back to an element that moved, or if it has gone, to the region that held it.
 * @param {HTMLElement} focused
 * @param {HTMLElement} container
 */
export function refocus(focused, container) {
  const kept = focused.isConnected && focused.checkVisibility();
  const target = kept ? focused : container.closest("[tabindex]");
  if (target instanceof HTMLElement && target !== document.activeElement) target.focus({ preventScroll: true });
}

/** The pixels in a rem. */
export const remSize = () => parseFloat(getComputedStyle(document.documentElement).fontSize);

/**
 * Runs `action` now, and then every `ms` until the signal aborts.
 * @param {number} ms
 * @param {AbortSignal} signal
 * @param {() => unknown} action
 */
export function every(ms, signal, action) {
  if (signal.aborted) return;
  const timer = setInterval(action, ms);
  signal.addEventListener("abort", () => clearInterval(timer));
  action();
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @param {Child[]} children
 * @returns {(Node | string)[]}
 */
function nodes(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return nodes(child);
    if (child === false || child == null) return [];
    return [child instanceof Node ? child : String(child)];
  });
}
