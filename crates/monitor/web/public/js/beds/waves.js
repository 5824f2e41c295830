// Live waves: a lane for each, and one loop that draws all the lanes of a page.

import { h, Keyed, setText } from "../lib/dom.js";
import { Sweep } from "../live/sweep.js";
import { stateOf } from "./status.js";
import { waveLabel } from "./vitals.js";

/** @import {Station} from "../live/station.js" */
/** @typedef {{sweep: Sweep, draw(now: number): void}} Lane */

const STILL = matchMedia("(prefers-reduced-motion: reduce)");

export class Painter {
  /** @type {Map<Element, Lane>} */
  #lanes = new Map();
  #sizes = new ResizeObserver((entries) => {
    for (const { target, contentRect } of entries) {
      const lane = this.#lanes.get(target);
      lane?.sweep.resize(contentRect.width, contentRect.height);
      lane?.draw(this.#now());
    }
  });

  /**
   * @param {Station} station
   * @param {AbortSignal} signal
   */
  constructor(station, signal) {
    this.station = station;
    const frame = () => {
      if (signal.aborted) return this.#sizes.disconnect();
      requestAnimationFrame(frame);
      station.check();
      const now = this.#now();
      for (const lane of this.#lanes.values()) lane.draw(now);
    };
    requestAnimationFrame(frame);
  }

  /** The waves of one bed. */
  waves() {
    const element = h("div", { class: "waves" });
    const lanes = new Keyed(
      element,
      (/** @type {{bed: Bed, wave: Bed["waves"][0]}} */ { wave }) => `${wave.kind} ${wave.signal}`,
      ({ bed, wave }) => this.#lane(bed.id, wave),
    );
    /** @type {(bed: Bed, waves: Bed["waves"]) => void} */
    const update = (bed, waves) => lanes.show(waves.map((wave) => ({ bed, wave })));
    return { element, update, close: () => lanes.show([]) };
  }

  /** With reduced motion, waves advance a second at a time. */
  #now() {
    const now = this.station.now();
    return STILL.matches ? now - (now % 1000) : now;
  }

  /**
   * @param {string} id
   * @param {WaveName} wave
   */
  #lane(id, wave) {
    const canvas = h("canvas", { role: "img", "aria-label": `${waveLabel(wave)} wave`, width: 0, height: 0 });
    const note = h("span", { class: "note" });
    const ruler = h("span", { class: "ruler", hidden: true, "aria-hidden": "true" }, "1 mV");
    const label = h("span", { class: "label", "aria-hidden": "true" }, waveLabel(wave));
    const element = h("div", { class: `lane tone-${wave.kind}` }, label, canvas, ruler, note);
    const sweep = new Sweep(canvas, wave);
    let [current, gain] = [false, 0];

    const draw = (/** @type {number} */ now) => {
      sweep.draw(current ? this.station.trace(id, wave.signal) : undefined, now);
      if (wave.unit !== "mV" || gain === sweep.gain) return;
      gain = sweep.gain;
      ruler.hidden = gain === 0 || gain > 1;
      ruler.style.setProperty("--gain", String(gain));
    };
    this.#lanes.set(canvas, { sweep, draw });
    this.#sizes.observe(canvas);
    return {
      element,
      update: (/** @type {{bed: Bed, wave: Bed["waves"][0]}} */ { bed, wave }) => {
        const live = ["live", "gap"].includes(stateOf(this.station, bed));
        current = live && wave.state !== "stale";
        setText(note, live ? { live: "", stale: "No data", sensor_off: "Sensor off" }[wave.state] : "");
      },
      close: () => {
        this.#lanes.delete(canvas);
        this.#sizes.unobserve(canvas);
      },
    };
  }
}
