// The state of the site: its gateways, and its security events.

import { get } from "../lib/api.js";
import { every, h } from "../lib/dom.js";
import { bytes, dateTime, duration, words } from "../lib/format.js";
import { button } from "../lib/forms.js";
import { badge, loader, nothing, page, searchBox, table } from "../lib/page.js";

const TONES = /** @type {const} */ ({ online: "good", degraded: "warn", down: "bad" });

/** @param {Context} context */
export function gatewaysPage({ signal, station }) {
  const card = (/** @type {Gateway} */ gateway) => {
    /** @type {(name: string, value: number | null, format?: (value: number) => string) => HTMLElement} */
    const fact = (name, value, format = String) =>
      h("div", {}, h("dt", {}, name), h("dd", {}, value === null ? "–" : format(value)));
    return h(
      "article",
      { class: "card", "data-health": gateway.health, "aria-label": gateway.name },
      h("header", {}, h("h2", {}, gateway.name), badge(words(gateway.health), TONES[gateway.health])),
      gateway.why.length > 0 &&
        h(
          "ul",
          {},
          gateway.why.map((reason) => h("li", {}, words(reason))),
        ),
      h(
        "dl",
        {},
        fact("Devices", gateway.devices),
        fact("Last heard", gateway.time, (time) => `${duration(station.now() - time)} ago`),
        fact("Policy version", gateway.policy_version),
        fact("Queued", gateway.queued_bytes, bytes),
        fact("Oldest queued", gateway.oldest_queued_ms || null, duration),
      ),
    );
  };
  const list = loader(
    signal,
    (signal) => get("/gateways", {}, signal),
    (/** @type {Gateway[]} */ gateways) =>
      gateways.length ? h("div", { class: "cards" }, gateways.map(card)) : nothing("No gateway has reported yet."),
  );
  every(5000, signal, list.reload);
  return page("Gateways", null, list.element);
}

/** @param {Context} context */
export function securityPage({ signal }) {
  /** @type {import("../lib/page.js").Column<SecurityEvent>[]} */
  const columns = [
    ["Time", ({ time }) => dateTime(time), "time"],
    ["Kind", ({ kind }) => h("b", {}, words(kind))],
    ["What happened", ({ text }) => text],
    ["Gateway", ({ gateway }) => gateway],
    ["Identity", ({ identity }) => identity ?? "–"],
    ["Address", ({ address }) => address ?? "–"],
    ["Times", ({ count }) => count, "number"],
  ];
  const search = searchBox("Find an event");
  const list = loader(
    signal,
    (signal) => get("/security", {}, signal),
    (/** @type {SecurityEvent[]} */ events) =>
      search.over(
        events,
        ({ kind, text, gateway, identity, address }) => [words(kind), text, gateway, identity, address],
        (found) =>
          table("Security events", columns, found, events.length ? "No event matches." : "No security events."),
      ),
  );
  list.reload();
  return page("Security events", [search.element, button("Refresh", list.reload)], list.element);
}
