// However the connection fails, no old number stays on the screen.

import assert from "node:assert/strict";
import { connect, createServer } from "node:net";
import { test } from "node:test";

import { outline, rig, see, shows, tile } from "./browser.mjs";
import { listen, until } from "./site.mjs";

const ward = rig([["wall", "display", "ward1"]]);
let feeds;
const feed = () =>
  (feeds ??= Promise.all([ward.site.vitals("ward1/bed1", { spo2: 97 }), ward.site.replay("ward1/bed1")]));

async function expectLive(page) {
  const bed = tile(page, "ward1/bed1");
  await shows(bed, "spo2", "97");
  await until("a wave over a quarter of the width", async () => {
    const tops = await outline(bed.locator("canvas"));
    return tops.filter((top) => top !== null).length > tops.length / 4;
  });
  assert.equal(await page.getByText("Connection lost").count(), 0);
}

async function expectLost(page) {
  const bed = tile(page, "ward1/bed1");
  await see(page.getByRole("alert"), "Connection lost");
  await see(bed, "Not monitored");
  assert.deepEqual(await bed.locator(".value").allTextContents(), ["?", "?", "?", "?", "?"]);
  await until("a blank wave", async () => (await outline(bed.locator("canvas"))).every((top) => top === null));
}

/** Gives the state of the bed's tile in the first frame after `disturb` has run in the page. */
const stateAfter = (page, disturb) =>
  page.evaluate(
    `(${disturb})(); new Promise((done) => requestAnimationFrame(() => done(document.querySelector(".tile").dataset.state)))`,
  );

test("a network that goes silent without closing anything", async (t) => {
  await feed();
  const sockets = new Set();
  let cut = false;
  const relay = createServer((near) => {
    const far = connect(ward.site.port, "127.0.0.1");
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from);
      from
        .on("data", (bytes) => to.write(bytes))
        .on("error", () => {})
        .on("close", () => to.destroy());
      if (cut) from.pause();
    }
  });
  t.after(() => {
    relay.close();
    for (const socket of sockets) socket.destroy();
  });
  const page = await ward.signIn(t, "wall", { url: `https://127.0.0.1:${await listen(relay)}` });
  await expectLive(page);

  cut = true;
  for (const socket of sockets) socket.pause();
  await expectLost(page);
  cut = false;
  for (const socket of sockets) socket.resume();
  await expectLive(page);
});

test("a computer that wakes from sleep", async (t) => {
  await feed();
  const page = await ward.signIn(t, "wall");
  await expectLive(page);
  // To a page, sleep is a clock that leaps while its timers stand still.
  const state = await stateAfter(page, () => {
    const now = Date.now;
    Date.now = () => now() + 600_000;
  });
  assert.equal(state, "lost");
  await expectLive(page);
});

test("messages that keep coming, but ever later", async (t) => {
  await feed();
  let [delay, sent] = [null, Promise.resolve()];
  const prepare = (page) =>
    page.routeWebSocket(/live/, (socket) =>
      socket.connectToServer().onMessage((message) => {
        if (delay === null) return socket.send(message);
        if (!message.includes('"tick"')) return;
        sent = sent.then(() => new Promise((done) => setTimeout(done, delay))).then(() => socket.send(message));
      }),
    );
  const page = await ward.signIn(t, "wall", { prepare });
  await expectLive(page);
  // Under the three seconds that count as silence, and over the second between ticks.
  delay = 2200;
  await see(page.getByRole("alert"), "Connection lost");
});

test("a node that stops and starts again", async (t) => {
  await feed();
  const page = await ward.signIn(t, "wall");
  await expectLive(page);
  await ward.site.kill(ward.site.node, "SIGTERM");
  await expectLost(page);
  await ward.site.up();
  await expectLive(page);
});
