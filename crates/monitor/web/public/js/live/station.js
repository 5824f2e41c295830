// What the live stream has said: beds, alarms and the waves being watched.

import { adopt, get, sessionEvents } from "../lib/api.js";
import { Link } from "./link.js";
import { Trace } from "./trace.js";

/**
 * What one message changed. With `all`, anything may have, the list of beds included.
 * @typedef {{all: boolean, alarms: boolean, beds: Set<string>}} Change
 */

const RANK = { high: 0, medium: 1, low: 2 };

export class Station {
  /** @type {Map<string, Bed>} */
  beds = new Map();
  /**
   * Most urgent first.
   * @type {Alarm[]}
   */
  alarms = [];
  /**
   * Why nothing on the screen is current, if so.
   * @type {{since: number, problem: string | null} | null}
   */
  outage = null;
  /** Whether the beds have ever been listed. */
  started = false;

  /** @type {Link | null} */
  #link = null;
  /** @type {Map<number, Alarm>} */
  #alarms = new Map();
  /** @type {Map<string | null, Alarm[]>} */
  #alarmsByBed = new Map();
  /** @type {Map<string, Map<string, Trace>>} */
  #traces = new Map();
  /** @type {Set<(change: Change) => void>} */
  #listeners = new Set();
  #lastHeard = Date.now();

  /** @param {AbortSignal} signal */
  connect(signal) {
    this.#link = new Link(
      (events) => this.#receive(events),
      () => this.#lose(signal),
      signal,
    );
  }

  /** Whether the monitor is heard, even if it gets no readings itself. */
  get connected() {
    return this.started && this.outage?.problem !== null;
  }

  /** The server's time. */
  now() {
    return this.#link?.now() ?? Date.now();
  }

  /** Notices a silent connection now, ahead of its timer. */
  check() {
    this.#link?.check();
  }

  /**
   * Calls `listener` now, and after each change.
   * @param {AbortSignal} signal
   * @param {(change: Change) => void} listener
   */
  listen(signal, listener) {
    if (signal.aborted) return;
    this.#listeners.add(listener);
    signal.addEventListener("abort", () => this.#listeners.delete(listener));
    listener({ all: true, alarms: true, beds: new Set() });
  }

  /**
   * Asks for the first wave of some beds, and every wave of others.
   * @param {string[]} tiles
   * @param {string[]} full
   */
  watch(tiles, full) {
    const watched = [...tiles, ...full];
    this.#traces = new Map(watched.map((id) => [id, this.#traces.get(id) ?? new Map()]));
    this.#link?.watch({ tiles, full });
  }

  /**
   * @param {string} bed
   * @param {string} signal
   */
  trace(bed, signal) {
    return this.#traces.get(bed)?.get(signal);
  }

  /** @param {string} bed */
  alarmsOf(bed) {
    return this.#alarmsByBed.get(bed) ?? [];
  }

  /** @param {LiveEvent[]} events */
  #receive(events) {
    /** @type {Change} */
    const change = { all: false, alarms: false, beds: new Set() };
    this.#lastHeard = this.now();
    for (const event of events) this.#apply(event, change);
    if (change.alarms) this.#sortAlarms();
    if (change.all || change.alarms || change.beds.size) this.#tell(change);
  }

  /**
   * @param {LiveEvent} event
   * @param {Change} change
   */
  #apply(event, change) {
    switch (event.type) {
      case "snapshot":
        this.beds = new Map(event.beds.map((bed) => [bed.id, bed]));
        this.#alarms = new Map(event.alarms.map((alarm) => [alarm.id, alarm]));
        this.started = change.all = change.alarms = true;
        if (!this.outage?.problem) this.outage = null;
        break;
      case "bed":
        change.all ||= !this.beds.has(event.bed.id);
        change.beds.add(event.bed.id);
        this.beds.set(event.bed.id, event.bed);
        break;
      case "bed_removed":
        change.all = true;
        this.beds.delete(event.id);
        break;
      case "alarm":
        change.alarms = true;
        if (event.alarm.bed) change.beds.add(event.alarm.bed);
        if (event.alarm.state === "ended") this.#alarms.delete(event.alarm.id);
        else this.#alarms.set(event.alarm.id, event.alarm);
        break;
      case "wave": {
        const traces = this.#traces.get(event.bed);
        if (!traces?.get(event.signal)?.suits(event.rate)) traces?.set(event.signal, new Trace(event.rate));
        traces?.get(event.signal)?.add(event, this.#lastHeard);
        break;
      }
      case "tick":
        if (event.problem === (this.outage?.problem ?? null)) break;
        this.outage = event.problem ? { since: this.outage?.since ?? event.now, problem: event.problem } : null;
        change.all = change.alarms = true;
        break;
      case "bye":
        if (event.reason === "signed_out") sessionEvents.dispatchEvent(new Event("ended"));
    }
  }

  /** @param {AbortSignal} signal */
  #lose(signal) {
    // A browser is not told why a socket was refused. If the session has ended, this finds out.
    get("/session", {}, signal).then(adopt, () => {});
    if (this.outage && !this.outage.problem) return;
    this.outage = { since: this.outage?.since ?? this.#lastHeard, problem: null };
    this.#tell({ all: true, alarms: true, beds: new Set() });
  }

  #sortAlarms() {
    const seen = (/** @type {Alarm} */ alarm) => Number(alarm.state === "acknowledged");
    this.alarms = [...this.#alarms.values()].sort(
      (a, b) =>
        seen(a) - seen(b) ||
        RANK[a.priority] - RANK[b.priority] ||
        Number(a.technical) - Number(b.technical) ||
        b.raised - a.raised,
    );
    this.#alarmsByBed.clear();
    for (const alarm of this.alarms) {
      this.#alarmsByBed.set(alarm.bed, [...(this.#alarmsByBed.get(alarm.bed) ?? []), alarm]);
    }
  }

  /** @param {Change} change */
  #tell(change) {
    for (const listener of this.#listeners) listener(change);
  }
}
