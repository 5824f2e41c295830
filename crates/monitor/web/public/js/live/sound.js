// Alarm sounds: ten pulses for high priority, three for medium and one for low.
// Each is a looped buffer, so it keeps its time in a hidden tab, whose timers are slowed.

const PAUSE_MS = 120_000;
const RATE = 16_000;
const FIVE = [0, 0.2, 0.4, 0.8, 1];

/** Times are in seconds. */
const BURSTS = {
  high: { hertz: 880, starts: [...FIVE, ...FIVE.map((start) => start + 1.8)], length: 0.13, every: 7, volume: 0.9 },
  medium: { hertz: 587, starts: [0, 0.38, 0.76], length: 0.2, every: 12, volume: 0.7 },
  low: { hertz: 440, starts: [0], length: 0.24, every: 25, volume: 0.5 },
};

/** Tells of a `change` when it becomes blocked, allowed, paused or unpaused. */
export class Sound extends EventTarget {
  /** When the pause ends, or 0. */
  pausedUntil = 0;

  #context = new AudioContext();
  /** @type {Priority | null} */
  #wanted = null;
  /** @type {{priority: Priority, source: AudioBufferSourceNode, since: number} | null} */
  #playing = null;
  #timer = 0;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    super();
    this.#context.onstatechange = () => this.dispatchEvent(new Event("change"));
    // A browser allows sound only once the person has pressed something.
    for (const name of ["click", "keydown"]) {
      document.addEventListener(name, () => this.blocked && this.#context.resume(), { signal });
    }
    signal.addEventListener("abort", () => {
      clearTimeout(this.#timer);
      this.#context.close();
    });
  }

  get blocked() {
    return this.#context.state !== "running";
  }

  /**
   * @param {Priority | null} priority
   * @param {boolean} news whether something has begun, which ends a pause and sounds at once
   */
  play(priority, news) {
    this.#wanted = priority;
    if (news && this.pausedUntil) this.pause(false);
    // A flood of alarms must not cut every burst short.
    this.#update(news && Date.now() - (this.#playing?.since ?? 0) > 4000);
  }

  /** @param {boolean} paused */
  pause(paused) {
    clearTimeout(this.#timer);
    this.pausedUntil = paused ? Date.now() + PAUSE_MS : 0;
    if (paused) this.#timer = setTimeout(() => this.pause(false), PAUSE_MS);
    this.#update(false);
    this.dispatchEvent(new Event("change"));
  }

  /** @param {boolean} restart */
  #update(restart) {
    const priority = this.pausedUntil ? null : this.#wanted;
    if (priority === (this.#playing?.priority ?? null) && !restart) return;
    this.#playing?.source.stop();
    this.#playing = null;
    if (!priority) return;
    const source = new AudioBufferSourceNode(this.#context, { buffer: burst(priority), loop: true });
    source.connect(this.#context.destination);
    source.start();
    this.#playing = { priority, source, since: Date.now() };
  }
}

/** @param {Priority} priority */
function burst(priority) {
  const { hertz, starts, length, every, volume } = BURSTS[priority];
  // Harmonics make a tone easier to hear in noise, and to locate.
  const pulse = Float32Array.from({ length: length * RATE }, (_, i) => {
    const time = i / RATE;
    const tone = [1, 2, 3, 4, 5].reduce((sum, n) => sum + Math.sin(2 * Math.PI * n * hertz * time) / n, 0);
    return (tone / 1.6) * volume * Math.min(1, time / 0.02, (length - time) / 0.03);
  });
  const buffer = new AudioBuffer({ length: every * RATE, sampleRate: RATE });
  for (const start of starts) buffer.copyToChannel(pulse, 0, Math.round(start * RATE));
  return buffer;
}
