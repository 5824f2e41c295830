// Draws a wave as a bedside monitor does: it stays put, and a blank bar sweeps across and renews it.
// Column N is the Nth slice of time since 1970, so all sweeps of one width keep in step.

import { leastRange } from "../beds/vitals.js";
import { remSize } from "../lib/dom.js";
import { ABSENT } from "./trace.js";

/** @import {Trace} from "./trace.js" */

/** About 25 mm a second, the usual speed, at the usual size of text. */
const REM_PER_SECOND = 6;
const SPAN_S = { least: 4, most: 12 };

export class Sweep {
  #context;
  /** Every column before this has been drawn. */
  #drawn = 0;
  #pieces = 0;
  #columnMs = 1;
  #lineWidth = 1;
  #colour = "";
  #bottom = 0;
  #top = 0;
  #blank = true;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {WaveName} wave
   */
  constructor(canvas, wave) {
    this.canvas = canvas;
    this.wave = wave;
    this.#context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  }

  /**
   * Takes a new size, in CSS pixels.
   * @param {number} width
   * @param {number} height
   */
  resize(width, height) {
    const rem = remSize();
    const span = Math.min(SPAN_S.most, Math.max(SPAN_S.least, width / rem / REM_PER_SECOND));
    this.canvas.width = Math.round(width * devicePixelRatio);
    this.canvas.height = Math.round(height * devicePixelRatio);
    this.#columnMs = (span * 1000) / Math.max(1, this.canvas.width);
    this.#lineWidth = devicePixelRatio * rem * (height > 6 * rem ? 0.125 : 0.1);
    this.#colour = getComputedStyle(this.canvas).color;
    this.#drawn = this.#pieces = 0;
    this.#blank = true;
  }

  /** The share of the height that one unit takes. */
  get gain() {
    return this.#top > this.#bottom ? 1 / (this.#top - this.#bottom) : 0;
  }

  /**
   * Draws the columns that have come due since the last call.
   * @param {Trace | undefined} trace
   * @param {number} now
   */
  draw(trace, now) {
    const { width } = this.canvas;
    if (!trace || !width) return this.#wipe();
    const due = Math.floor((now - trace.lag) / this.#columnMs);
    // The sweep waits when the lag grows. Only a clock that was set back makes it start again.
    if (Math.abs(due - this.#drawn) > width / 2) [this.#drawn, this.#blank] = [due, true];
    const until = Math.max(due, this.#drawn);
    if (trace.pieces !== this.#pieces) {
      this.#pieces = trace.pieces;
      const late = trace.latest < this.#drawn * this.#columnMs;
      if (this.#fit(trace) || late) this.#blank = true;
    }
    const bar = Math.ceil(this.#lineWidth * 7);
    if (this.#blank) this.#wipe(true);
    else if (until === this.#drawn) return;
    else this.#split(this.#drawn + bar, until + bar, (from, to) => this.#clear(from, to));
    this.#split(this.#blank ? until + bar - width : this.#drawn, until, (from, to) => this.#stroke(trace, from, to));
    this.#drawn = until;
    this.#blank = false;
  }

  #wipe(always = false) {
    if (always || !this.#blank) this.#context.clearRect(0, 0, this.canvas.width, this.canvas.height);
    this.#blank = true;
  }

  /**
   * Changes the scale if the wave leaves the canvas or has become small in it, and says whether it did.
   * @param {Trace} trace
   */
  #fit(trace) {
    const [least, greatest] = trace.range(this.canvas.width * this.#columnMs + trace.lag);
    if (least > greatest) return false;
    const range = Math.max(greatest - least, leastRange(this.wave, greatest));
    if (least >= this.#bottom && greatest <= this.#top && range * this.gain > 0.55) return false;
    this.#bottom = (least + greatest) / 2 - range * 0.6;
    this.#top = this.#bottom + range * 1.2;
    return true;
  }

  /**
   * Calls `action` for each part of some columns that does not cross the right edge.
   * @param {number} from
   * @param {number} to
   * @param {(from: number, to: number) => void} action
   */
  #split(from, to, action) {
    const edge = from - (from % this.canvas.width) + this.canvas.width;
    action(from, Math.min(to, edge));
    if (to > edge) action(edge, to);
  }

  /**
   * @param {number} from
   * @param {number} to
   */
  #clear(from, to) {
    this.#context.clearRect(from % this.canvas.width, 0, to - from, this.canvas.height);
  }

  /**
   * The line starts and ends outside the columns and is clipped to them, so that strips join without a seam.
   * @param {Trace} trace
   * @param {number} from
   * @param {number} to
   */
  #stroke(trace, from, to) {
    const [context, { width, height }] = [this.#context, this.canvas];
    const [origin, perColumn, scale] = [from - (from % width), trace.index(this.#columnMs), height * this.gain];
    context.save();
    context.beginPath();
    context.rect(from - origin, 0, to - from, height);
    context.clip();

    context.beginPath();
    let joined = false;
    const last = Math.ceil((to + this.#lineWidth) * perColumn);
    for (let i = Math.floor((from - this.#lineWidth) * perColumn); i <= last; i++) {
      const value = trace.at(i);
      const known = Number.isFinite(value);
      if (known) context[joined ? "lineTo" : "moveTo"](i / perColumn - origin, (this.#top - value) * scale);
      joined = known;
    }
    context.strokeStyle = this.#colour;
    context.lineWidth = this.#lineWidth;
    context.lineJoin = "round";
    context.stroke();

    // No signal must not look like a flat one: grey dots where nothing came, dashes for a sensor that is off.
    const dot = Math.ceil(this.#lineWidth);
    context.fillStyle = "#8b9bab";
    for (let column = Math.max(from, Math.ceil(trace.since / this.#columnMs)); column < to; column++) {
      const value = trace.at(Math.round(column * perColumn));
      const marked = value === ABSENT ? column % (5 * dot) < dot : Number.isNaN(value) && column % (10 * dot) < 6 * dot;
      if (marked) context.fillRect(column - origin, height >> 1, 1, dot);
    }
    context.restore();
  }
}
