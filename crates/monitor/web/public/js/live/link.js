// The live stream's socket. It reconnects, and never lets silence or a backlog pass for the present.

/** The server speaks every second. */
const SILENCE_MS = 3000;
const CONNECT_MS = 8000;
const RETRY_MS = 1000;

export class Link {
  /** @type {WebSocket | null} */
  #socket = null;
  #timer = 0;
  #heard = 0;
  /** The server's clock less ours, as the quickest recent message showed it. */
  #offset = 0;
  #wanted = "";

  /**
   * @param {(events: LiveEvent[]) => void} receive
   * @param {() => void} lose
   * @param {AbortSignal} signal
   */
  constructor(receive, lose, signal) {
    this.receive = receive;
    this.lose = lose;
    // Timers stand still while a computer sleeps or a tab is frozen, so look before the next paint.
    for (const name of ["visibilitychange", "resume"]) document.addEventListener(name, () => this.check(), { signal });
    signal.addEventListener("abort", () => this.#close());
    this.#connect();
  }

  /** The server's time. */
  now() {
    return Date.now() + this.#offset;
  }

  /** Gives the connection up if it has been silent for too long. */
  check() {
    if (this.#heard && Date.now() - this.#heard > SILENCE_MS) this.#drop();
  }

  /**
   * Chooses the waves to be sent, on this and any later connection.
   * @param {{tiles: string[], full: string[]}} choice
   */
  watch(choice) {
    const wanted = JSON.stringify(choice);
    if (wanted === this.#wanted) return;
    this.#wanted = wanted;
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(wanted);
  }

  #connect() {
    const socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}/api/live`);
    socket.onopen = () => this.#wanted && socket.send(this.#wanted);
    socket.onmessage = ({ data }) => this.#message(JSON.parse(data));
    socket.onclose = () => this.#drop();
    this.#socket = socket;
    this.#after(CONNECT_MS, () => this.#drop());
  }

  /** @param {LiveEvent[]} events */
  #message(events) {
    this.check();
    if (!this.#socket) return;
    for (const event of events) {
      if (!("now" in event)) continue;
      const offset = event.now - Date.now();
      // Messages still come, but from a queue: what they say is no longer so.
      if (this.#heard && this.#offset - offset > SILENCE_MS) return this.#drop();
      // Giving way by a millisecond a tick follows the drift of either clock.
      this.#offset = this.#heard ? Math.max(offset, this.#offset - 1) : offset;
    }
    this.#heard = Date.now();
    // A timer set by a message is not one of the repeating ones that a hidden tab runs once a minute.
    this.#after(SILENCE_MS, () => this.#drop());
    this.receive(events);
  }

  #drop() {
    this.#close();
    this.#after(RETRY_MS, () => this.#connect());
    this.lose();
  }

  #close() {
    clearTimeout(this.#timer);
    if (this.#socket) {
      this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
      this.#socket.close();
    }
    this.#socket = null;
    this.#heard = 0;
  }

  /**
   * @param {number} ms
   * @param {() => void} action
   */
  #after(ms, action) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, ms);
  }
}
