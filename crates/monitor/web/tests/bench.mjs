// Measures the page with 32 tiles of 360 Hz ECG: frame times, and the time from a device to an alarm on the screen.
// Usage: SEALMQ=target/release/sealmq node crates/monitor/web/tests/bench.mjs [ALARMS]

import { loadavg } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";

import { api, launch, promptLimits, signIn } from "./browser.mjs";
import { PATIENCE_MS, Site } from "./site.mjs";

const BEDS = 32;
const FRAMES_MS = 15_000;
const alarms = Number(process.argv[2] ?? 300);

const [site, browser] = await Promise.all([Site.start(), launch()]);
try {
  await site.addUser("admin", "administrator", "*");
  await site.addUser("wall", "display", "*");
  const device = await site.vitals("ward1/bed1", { hr: 72, spo2: 97 });
  for (let bed = 2; bed <= BEDS; bed++) await site.replay(`ward1/bed${bed}`);
  const admin = await open("admin");
  await api(admin, "PUT", "/wards/ward1/limits", promptLimits("none"));
  await admin.close();
  const page = await open("wall");
  await page
    .locator("canvas")
    .nth(BEDS - 2)
    .waitFor();
  await sleep(5000);

  const inspector = await page.context().newCDPSession(page);
  await inspector.send("Performance.enable", { timeDomain: "threadTicks" });
  const busy = async () =>
    (await inspector.send("Performance.getMetrics")).metrics.find(({ name }) => name === "TaskDuration").value;
  const before = await busy();
  const intervals = await page.evaluate(frameIntervals, FRAMES_MS);
  console.log(`frames a second        ${((1000 * intervals.length) / FRAMES_MS).toFixed(1)}`);
  report("between frames", intervals);
  console.log(`main thread, a frame   ${((1000 * ((await busy()) - before)) / intervals.length).toFixed(1)} ms of CPU`);

  const delays = [];
  while (delays.length < alarms) {
    const shown = await page.evaluateHandle(nextAlarm, PATIENCE_MS);
    // So that readings do not keep step with frames.
    await sleep(20 + Math.random() * 17);
    const sent = performance.timeOrigin + performance.now();
    device.set({ hr: 190 });
    delays.push((await shown.evaluate(({ time }) => time)) - sent);
    device.set({ hr: 72 });
    await page.waitForFunction(() => !document.querySelector(".tile[data-alarm=high]"));
  }
  report("device to screen", delays);
  console.log(`load average           ${loadavg()[0].toFixed(1)}`);
} finally {
  await Promise.all([browser.close(), site.stop()]);
}

async function open(user) {
  const page = await browser.newPage({ ignoreHTTPSErrors: true, viewport: { width: 1920, height: 1080 } });
  await page.goto(site.url);
  await signIn(page, user);
  return page;
}

function report(name, values) {
  const sorted = values.toSorted((a, b) => a - b);
  const at = (share) => sorted[Math.ceil(share * sorted.length) - 1].toFixed(1);
  console.log(`${name.padEnd(22)} p50 ${at(0.5)} ms, p99 ${at(0.99)} ms, longest ${at(1)} ms, of ${values.length}`);
}

async function frameIntervals(ms) {
  const times = [await new Promise(requestAnimationFrame)];
  while (times.at(-1) - times[0] < ms) times.push(await new Promise(requestAnimationFrame));
  return times.slice(1).map((time, i) => time - times[i]);
}

/** Promises the time at which the frame that holds the next high alarm has been painted. */
function nextAlarm(patience) {
  const time = new Promise((resolve, reject) => {
    const observer = new MutationObserver(() => {
      if (!document.querySelector(".tile[data-alarm=high]")) return;
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.timeOrigin + performance.now())));
    });
    observer.observe(document.body, { subtree: true, attributeFilter: ["data-alarm"] });
    setTimeout(() => reject(new Error("no alarm came")), patience);
  });
  return { time };
}
