// The ward view: a tile a bed, sized to fill the screen.

import { Tile } from "../beds/tile.js";
import { Painter } from "../beds/waves.js";
import { fill, h, Keyed, remSize, setText } from "../lib/dom.js";
import { byName } from "../lib/format.js";
import { nothing } from "../lib/page.js";

/** A tile's sizes, in rem. Below the least, the view scrolls. */
const LEAST = { width: 19, height: 6.6 };
const MOST_HEIGHT = 26;
const BEST_SHAPE = 2.7;

/** @param {Context} context */
export function wardPage(context) {
  const { station, query, signal } = context;
  const chosen = query.get("ward");
  const painter = new Painter(station, signal);
  const grid = h("div", { class: "tiles" });
  const [tabs, count, empty] = [
    h("nav", { class: "tabs", "aria-label": "Wards" }),
    h("span", { class: "count" }),
    nothing(),
  ];
  /** @type {Set<Element>} */
  const visible = new Set();
  /** @type {string[]} */
  let wards = [];
  let [columns, lanes] = [1, 1];
  grid.addEventListener("keydown", (event) => move(event, grid, columns));

  // Only tiles in sight get waves, so a site of a thousand beds costs no more than a screenful.
  const sight = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) visible[isIntersecting ? "add" : "delete"](target);
    watch();
  });
  const tiles = new Keyed(
    grid,
    (/** @type {Bed} */ { id }) => id,
    (bed) => {
      const tile = new Tile(context, painter, bed, () => !chosen && wards.length > 1);
      sight.observe(tile.element);
      return tile;
    },
  );

  const watch = () => {
    const watched = [];
    for (const tile of tiles.parts.values()) {
      const wanted = visible.has(tile.element) ? lanes : 0;
      if (wanted) watched.push(tile.bed.id);
      if (wanted === tile.lanes) continue;
      tile.lanes = wanted;
      tile.update(tile.bed);
    }
    if (lanes > 1) station.watch([], watched);
    else station.watch(watched, []);
  };

  const arrange = () => {
    const rem = remSize();
    const layout = fit(tiles.parts.size, grid.clientWidth / rem, grid.clientHeight / rem);
    columns = layout.columns;
    lanes = layout.height > 17 ? 3 : layout.height > 12.5 ? 2 : 1;
    grid.style.setProperty("--columns", String(columns));
    grid.style.setProperty("--height", `${layout.height}rem`);
    watch();
  };
  const size = new ResizeObserver(arrange);
  size.observe(grid);

  const list = () => {
    const all = [...station.beds.values()].sort((a, b) => byName(a.id, b.id));
    const names = [...new Set(all.map(({ ward }) => ward))];
    if (String(names) !== String(wards)) fill(tabs, wardTabs(names, chosen));
    wards = names;
    const beds = all.filter(({ ward }) => !chosen || ward === chosen);
    const before = tiles.parts.size;
    tiles.show(beds);
    setText(count, `${beds.length} ${beds.length === 1 ? "bed" : "beds"}`);
    setText(
      empty,
      station.started ? "No beds yet. A bed appears when its device first sends a reading." : "Connecting…",
    );
    empty.hidden = beds.length > 0;
    if (grid.isConnected && before !== beds.length) arrange();
  };

  station.listen(signal, (change) => {
    if (change.all) return list();
    for (const id of change.beds) {
      const bed = station.beds.get(id);
      if (bed) tiles.parts.get(id)?.update(bed);
    }
  });
  signal.addEventListener("abort", () => {
    sight.disconnect();
    size.disconnect();
    station.watch([], []);
  });
  return h("div", { class: "ward" }, h("header", {}, h("h1", { class: "unseen" }, "Beds"), tabs, count), empty, grid);
}

/**
 * @param {string[]} wards
 * @param {string | null} chosen
 */
function wardTabs(wards, chosen) {
  const tab = (/** @type {string} */ text, /** @type {string} */ href, /** @type {boolean} */ current) =>
    h("a", { href, "aria-current": current && "true" }, text);
  const only = wards.length === 1 && (chosen ?? wards[0]) === wards[0];
  return [
    !only && tab("All wards", "#/beds", !chosen),
    wards.map((ward) => tab(ward, `#/beds?${new URLSearchParams({ ward })}`, only || ward === chosen)),
  ];
}

/**
 * The columns and row height that give the largest tiles of a good shape. Lengths are in rem.
 * @param {number} count
 * @param {number} width
 * @param {number} height
 */
function fit(count, width, height) {
  const most = Math.max(1, Math.floor(width / LEAST.width));
  let best = { columns: most, height: LEAST.height * 1.2, size: 0 };
  for (let columns = 1; columns <= most; columns++) {
    const row = Math.min(MOST_HEIGHT, height / Math.ceil(count / columns));
    const size = Math.min(width / columns / BEST_SHAPE, row);
    if (row >= LEAST.height && size > best.size) best = { columns, height: row, size };
  }
  return best;
}

/**
 * Arrow keys move from tile to tile.
 * @param {KeyboardEvent} event
 * @param {HTMLElement} grid
 * @param {number} columns
 */
function move(event, grid, columns) {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!step || event.altKey) return;
  event.preventDefault();
  const tiles = [...grid.children];
  tiles[tiles.findIndex((tile) => tile.contains(document.activeElement)) + step]?.querySelector("a")?.focus();
}
