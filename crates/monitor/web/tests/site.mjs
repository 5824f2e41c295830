// A throw-away site of real processes: a node, its monitor, and devices.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

export const PASSWORD = "correct horse battery";
export const PATIENCE_MS = 60_000;

const ROOT = resolve(import.meta.dirname, "../../../..");
const PROGRAM = resolve(process.env.SEALMQ ?? join(ROOT, "target/debug/sealmq"));

export class Site {
  #children = new Set();
  #devices = 0;

  /** `settings` is given the monitor's address, and returns the text of monitor.toml. */
  static async start(settings = () => "") {
    const site = new Site();
    site.folder = await mkdtemp(join(tmpdir(), "sealmq-browser-"));
    site.port = await freePort();
    site.url = `https://127.0.0.1:${site.port}`;
    await site.run(["init", "--site", "site", "--tls-port", await freePort(), "--web-port", site.port]);
    await mkdir(join(site.folder, "site/monitor"), { recursive: true, mode: 0o700 });
    await writeFile(join(site.folder, "site/monitor/monitor.toml"), await settings(site.url), { mode: 0o600 });
    await site.up();
    return site;
  }

  async up() {
    this.node = this.#spawn(["up", "--site", "site"]);
    for await (const line of createInterface(this.node.stdout)) {
      if (line.includes("ready")) return until("the monitor to listen", () => listening(this.port));
    }
    throw new Error(`the node stopped: ${this.node.said}`);
  }

  async run(words, input) {
    const running = promisify(execFile)(PROGRAM, words.map(String), { cwd: this.folder, timeout: PATIENCE_MS });
    running.child.stdin.end(input);
    return (await running).stdout;
  }

  addUser(name, role, ward) {
    return this.run(
      ["user", "add", name, "--site", "site", "--role", role, "--ward", ward, "--password-stdin"],
      PASSWORD,
    );
  }

  /** Adds a device for a bed, and gives the flags with which it publishes one signal. */
  async device(bed, signal) {
    const name = `device${++this.#devices}`;
    await this.run(["device", "add", name, "--site", "site", "--topic", `${bed}/#`, "--out", name]);
    return ["--identity", name, "-t", `${bed}/${signal}`];
  }

  /** Plays a recording, or else a made-up ECG, in real time. */
  async replay(bed, file) {
    return this.#spawn(["replay", file ?? (await this.#madeUpEcg()), ...(await this.device(bed, "ecg"))]);
  }

  /** A bedside monitor. It sends its vitals as SenML when they are set, and twice a second. */
  async vitals(bed, values) {
    const child = this.#spawn(["pub", "-l", ...(await this.device(bed, "vitals"))]);
    const send = () => child.stdin.write(`${JSON.stringify(Object.entries(values).map(([n, v]) => ({ n, v })))}\n`);
    const timer = setInterval(send, 500);
    child.on("exit", () => clearInterval(timer));
    child.stdin.on("error", () => clearInterval(timer));
    send();
    return {
      set(changed) {
        Object.assign(values, changed);
        send();
      },
      stop: () => this.kill(child),
    };
  }

  async kill(child, signal = "SIGKILL") {
    if (!this.#children.has(child)) return;
    child.kill(signal);
    await once(child, "exit");
  }

  async stop() {
    await Promise.all(
      [...this.#children].map((child) => this.kill(child, child === this.node ? "SIGTERM" : "SIGKILL")),
    );
    await rm(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }

  #spawn(words) {
    const child = spawn(PROGRAM, words, { cwd: this.folder });
    child.said = "";
    child.stderr.on("data", (text) => (child.said += text));
    child.on("exit", () => this.#children.delete(child));
    this.#children.add(child);
    return child;
  }

  /** Three minutes at 360 Hz and 75 beats a minute. */
  async #madeUpEcg() {
    const file = join(this.folder, "ecg.csv");
    if (existsSync(file)) return file;
    const bump = (time, at, width) => Math.exp(-0.5 * (((time % 0.8) - at) / width) ** 2);
    const rows = Array.from({ length: 180 * 360 }, (_, i) => {
      const time = i / 360;
      return `${time.toFixed(6)},${(1.2 * bump(time, 0.2, 0.01) + 0.3 * bump(time, 0.45, 0.05)).toFixed(3)}\n`;
    });
    await writeFile(file, `Time [s],II [mV]\n${rows.join("")}`);
    return file;
  }
}

/** The path of a PhysioNet recording. Without them the test is skipped, or fails in CI. */
export function recording(test, name) {
  const folder = join(ROOT, "../shared/data");
  if (existsSync(folder)) return join(folder, name);
  if (process.env.CI === "true") throw new Error("../shared/data is absent");
  test.skip("../shared/data is absent");
}

/** Waits for `condition` to give something true, and gives that. */
export async function until(what, condition) {
  for (const start = Date.now(); Date.now() - start < PATIENCE_MS; await sleep(50)) {
    const result = await condition();
    if (result) return result;
  }
  throw new Error(`waited in vain for ${what}`);
}

/** Listens on a free port of this machine, and gives the port. */
export async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server.address().port;
}

async function freePort() {
  const server = createServer();
  const port = await listen(server);
  await once(server.close(), "close");
  return port;
}

function listening(port) {
  const socket = connect(port, "127.0.0.1");
  return once(socket, "connect").then(
    () => socket.destroy(),
    () => false,
  );
}
