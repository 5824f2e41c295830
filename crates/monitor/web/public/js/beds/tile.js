// One bed in the ward view.

import { h, setData, setText } from "../lib/dom.js";
import { alarmList, bedLink } from "./alarm.js";
import { numerics } from "./numerics.js";
import { stateOf, status } from "./status.js";

/** @import {Painter} from "./waves.js" */

export class Tile {
  /** How many waves there is room for; none while the tile is out of sight. */
  lanes = 0;

  #name = h("a");
  #patient = h("span", { class: "patient" });
  #more = h("span", { class: "more" });
  #status;
  #numerics;
  #waves;
  #alarms;

  /**
   * @param {Context} context
   * @param {Painter} painter
   * @param {Bed} bed
   * @param {() => boolean} manyWards whether the name needs its ward
   */
  constructor({ station, session }, painter, bed, manyWards) {
    this.station = station;
    this.bed = bed;
    this.manyWards = manyWards;
    this.#name.href = bedLink(bed.id);
    this.#status = status(station);
    this.#numerics = numerics(station, false);
    this.#waves = painter.waves();
    this.#alarms = alarmList(session, { named: false });
    this.element = h(
      "article",
      { class: "tile", "aria-label": bed.id, tabindex: -1 },
      h("header", {}, h("h2", {}, this.#name), this.#patient, this.#alarms.element, this.#more, this.#status.badges),
      h("div", { class: "screen" }, this.#waves.element, this.#status.notice),
      this.#numerics.element,
    );
  }

  /** @param {Bed} bed */
  update(bed) {
    this.bed = bed;
    const alarms = this.station.outage ? [] : this.station.alarmsOf(bed.id);
    setData(this.element, {
      state: stateOf(this.station, bed),
      alarm: alarms[0]?.priority,
      sight: this.lanes ? "in" : "out",
    });
    setText(this.#name, this.manyWards() ? bed.id : bed.name);
    setText(this.#patient, bed.patient?.name ?? "");
    setText(this.#more, alarms.length > 1 ? `+${alarms.length - 1}` : "");
    this.#alarms.show(alarms.slice(0, 1));
    this.#status.update(bed);
    this.#numerics.update(bed);
    // One wave of each kind says more than several leads.
    const kinds = bed.waves.filter((wave, i) => bed.waves.findIndex(({ kind }) => kind === wave.kind) === i);
    this.#waves.update(bed, kinds.slice(0, this.lanes));
  }

  close() {
    this.#waves.close();
  }
}
