// The last seconds of one wave. A sample's index is its time multiplied by the rate.

/** In place of a sample that never came. One that the device sent as missing is NaN. */
export const ABSENT = Infinity;

const KEPT_S = 20;
const MOST_SAMPLES = 1 << 17;
/** A piece this near to the end of the last one continues it. */
const JITTER_MS = 40;
/** Pieces hold up to a second, and are sent at their end. */
const LEAST_LAG_MS = 1250;
const SPARE_MS = 100;
/** The lag moves in steps, so that most beds have the same one. */
const LAG_STEP_MS = 250;
/** How many arrivals the lag remembers. */
const ARRIVALS = 20;
/** Pieces that were this much older on arrival were a backlog, as the first eight seconds are, and are forgotten. */
const CAUGHT_UP_MS = 500;

export class Trace {
  /** How far behind the present to draw, so that the sweep does not outrun the samples. */
  lag = LEAST_LAG_MS;
  /** Counts the pieces. */
  pieces = 0;
  /** The time of the latest piece's first sample. */
  latest = 0;
  /** The time of the first sample. Before it, nobody was watching. */
  since = Infinity;

  #end = 0;

  #ring;
  /** @type {number[]} */
  #ages = [];

  /** @param {number} rate samples a second */
  constructor(rate) {
    this.rate = rate;
    this.#ring = new Float32Array(Math.min(MOST_SAMPLES, Math.ceil(rate * KEPT_S))).fill(ABSENT);
  }

  /**
   * Whether a piece can join this trace. The rate of a table's wave is measured, and so varies a little.
   * @param {number} rate
   */
  suits(rate) {
    return Math.abs(rate / this.rate - 1) < 0.2;
  }

  /**
   * @param {Pick<Samples, "time" | "rate" | "scale" | "offset" | "samples">} piece
   * @param {number} now
   */
  add({ time, rate, scale, offset, samples }, now) {
    const count = Math.round((samples.length * this.rate) / rate);
    const size = this.#ring.length;
    let first = Math.round(this.index(time));
    if (Math.abs(first - this.#end) <= this.index(JITTER_MS)) first = this.#end;
    for (let i = Math.max(this.#end, first - size); i < first; i++) this.#ring[i % size] = ABSENT;
    this.#end = Math.max(this.#end, first + count);
    for (let i = Math.max(0, this.#end - size - first); i < count; i++) {
      const sample = samples[Math.floor((i * samples.length) / count)];
      this.#ring[(first + i) % size] = sample === null ? NaN : offset + scale * sample;
    }
    this.pieces++;
    this.latest = time;
    this.since = Math.min(this.since, time);

    const age = now - time;
    this.#ages = [...this.#ages.slice(1 - ARRIVALS).filter((earlier) => earlier < age + CAUGHT_UP_MS), age];
    const needed = Math.max(...this.#ages) + SPARE_MS;
    this.lag = Math.max(LEAST_LAG_MS, Math.ceil(needed / LAG_STEP_MS) * LAG_STEP_MS);
  }

  /** @param {number} time */
  index(time) {
    return (time / 1000) * this.rate;
  }

  /** @param {number} index */
  at(index) {
    const size = this.#ring.length;
    return index < this.#end && index >= this.#end - size ? this.#ring[index % size] : ABSENT;
  }

  /**
   * The least and greatest of the latest samples; the least is the greater if there are none.
   * @param {number} ms
   */
  range(ms) {
    let [least, greatest] = [Infinity, -Infinity];
    for (let i = this.#end - Math.min(this.#ring.length, Math.ceil(this.index(ms))); i < this.#end; i++) {
      const value = this.at(i);
      if (!Number.isFinite(value)) continue;
      if (value < least) least = value;
      if (value > greatest) greatest = value;
    }
    return [least, greatest];
  }
}
