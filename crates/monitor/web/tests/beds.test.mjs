// What a clinician sees of a bed, live and recorded.

import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { answer, downloaded, outline, press, rig, see, shows, tile, visit } from "./browser.mjs";
import { recording, until } from "./site.mjs";

const ward = rig([["nurse", "clinician", "*"]]);

test("a real ECG sweeps across its tile, and can be reviewed and exported", async (t) => {
  const record = recording(t, "mitdb/100.hea");
  if (!record) return;
  await ward.site.replay("ward1/bed1", record);
  const page = await ward.signIn(t, "nurse");
  const bed = tile(page, "ward1/bed1");
  const canvas = bed.getByRole("img", { name: "ECG MLII wave" });

  // Record 100 begins at about 74 beats a minute, with tall, narrow R waves.
  const first = await until("four R waves", async () => {
    const tops = await outline(canvas);
    const high = tops.map((top) => top !== null && top < 0.35);
    return high.filter((is, x) => is && !high[x - 1]).length >= 4 && tops;
  });
  const drawn = first.filter((top) => top !== null);
  assert(drawn.filter((top) => top > 0.55).length > 0.85 * drawn.length, "most of it is baseline");
  await until("the sweep to move", async () => String(await outline(canvas)) !== String(first));
  await see(bed, "from ECG");
  await until(
    "a plausible rate",
    async () => Math.abs((await bed.locator("[data-vital=hr] .value").textContent()) - 74) <= 5,
  );

  await bed.click();
  await page.getByRole("img", { name: "ECG V5 wave" }).waitFor();
  await page.getByRole("tab", { name: "Wave history" }).click();
  const lane = page.locator(".plot-lane", { hasText: "ECG MLII" });
  await see(lane, /^-0\.\d\d to [01]\.\d\d mV$/);
  const [request] = await Promise.all([page.waitForRequest(/\/history\?/), press(page, "Zoom in")]);
  const asked = new URL(request.url()).searchParams;
  assert.equal(asked.get("to") - asked.get("from"), 5000);

  await press(page, "Export");
  const { text } = await downloaded(page, () => answer(page, { "Include waves": true }, "Export"));
  assert.match(
    text.split("\n").find((line) => line.includes("MLII")),
    /,ward1,bed1,.*,MLII,-0\.145,mV/,
  );
});

test("a sensor that is off and a device that stops show no live number", async (t) => {
  const device = await ward.site.vitals("ward1/bed2", {
    hr: 72,
    spo2: 97,
    resp: 14,
    temp: 36.8,
    nbp_sys: 120,
    nbp_dia: 80,
  });
  const page = await ward.signIn(t, "nurse");
  const bed = tile(page, "ward1/bed2");
  for (const [vital, text] of Object.entries({ hr: "72", spo2: "97", resp: "14", temp: "36.8", nbp: "120/80" })) {
    await shows(bed, vital, text);
  }
  await see(bed, "Live");

  device.set({ spo2: 0 });
  await shows(bed, "spo2", "OFF");
  await shows(bed, "hr", "72");

  await device.stop();
  await see(bed, /No data since \d\d:\d\d:\d\d/);
  await see(bed, "Stale");
  await see(bed.locator("[data-vital=hr]"), "old");
  const decoration = await bed.locator("[data-vital=hr] dd").evaluate((it) => getComputedStyle(it).textDecorationLine);
  assert.equal(decoration, "line-through");

  await bed.getByRole("link").click();
  await see(page.locator(".plot-lane", { hasText: "HR" }), "72 to 72 /min");
  await press(page, "Remove bed");
  await answer(page, {}, "Remove");
  await page.getByRole("navigation", { name: "Wards" }).waitFor({ state: "attached" });
  await bed.waitFor({ state: "detached" });
});

test("markup in the names of a bed, a patient and a signal stays text", async (t) => {
  const [name, patient] = ["<img src=x onerror=alert(1)>", `<b>Eve</b> "O'Neil" <script>alert(2)</script>`];
  const table = join(ward.site.folder, "markup.csv");
  const rows = Array.from({ length: 6000 }, (_, i) => `${i / 50},${i % 50}\n`);
  await writeFile(table, `Time [s],<i>wave</i>\n${rows.join("")}`);
  await ward.site.replay(`ward1/${name}`, table);
  const page = await ward.signIn(t, "nurse");
  const injected = () => page.locator("main, dialog").locator("img, script, i, b b").count();

  await tile(page, `ward1/${name}`).getByRole("link").click();
  await see(page, "<i>wave</i>");
  await press(page, "Assign patient");
  await answer(page, { Name: patient, "Record number": "<u>1" }, "Assign");
  await see(page.locator(".who"), `${patient} (<u>1)`);
  assert.equal(await page.getByRole("heading", { level: 1 }).textContent(), `ward1/${name}`);
  assert.equal(await injected(), 0);

  await visit(page, "Beds");
  await see(tile(page, `ward1/${name}`), patient);
  assert.equal(await injected(), 0);
  await visit(page, "Patients");
  await press(page, `Devices of ${patient}`);
  await see(page.getByRole("dialog"), "Still wearing it");
  assert.equal(await injected(), 0);

  await press(page, "End now");
  await page.getByRole("button", { name: "Correct" }).waitFor();
  await press(page, "Close");
  await visit(page, "Beds");
  await tile(page, `ward1/${name}`).getByText(patient).waitFor({ state: "detached" });
});

test("an image is shown, and a payload that cannot be read is flagged and kept", async (t) => {
  const page = await ward.signIn(t, "nurse");
  await page.screenshot({ path: join(ward.site.folder, "scan.png"), clip: { x: 0, y: 0, width: 120, height: 40 } });
  const camera = await ward.site.device("ward1/bed4", "camera");
  await ward.site.run(["pub", ...camera, "-f", "scan.png"]);
  await ward.site.run(["pub", ...camera, "-m", "not a reading"]);

  await tile(page, "ward1/bed4").getByRole("link").click();
  await see(page.locator(".who"), "Unreadable data");
  await page.getByRole("tab", { name: "Images" }).click();
  const image = page.getByRole("img", { name: /Image from/ });
  await image.scrollIntoViewIfNeeded();
  await until("the image", () => image.evaluate((it) => it.naturalWidth === 120));
  assert.equal((await downloaded(page, () => press(page, "Download"))).text, "not a reading");
});

test("each state of a bed has its own words and shape", async (t) => {
  // The page is given these states, since a real gap is repaired too soon to be seen.
  const states = { live: "Live", stale: "Stale", sensor_off: "Sensor off", backfill: "Backfill", gap: "Gap" };
  const beds = Object.keys(states).map((state) => ({
    id: `w/${state}`,
    ward: "w",
    name: "bed",
    state,
    time: null,
    image: null,
    vitals: {},
    waves: [],
  }));
  const prepare = (page) =>
    page.routeWebSocket(/live/, (socket) =>
      socket.send(JSON.stringify([{ type: "snapshot", now: Date.now(), beds, alarms: [] }])),
    );
  const page = await ward.signIn(t, "nurse", { prepare });
  const shapes = new Set();
  for (const [state, words] of Object.entries(states)) {
    shapes.add(await tile(page, `w/${state}`).locator(".state", { hasText: words }).locator("path").getAttribute("d"));
  }
  assert.equal(shapes.size, 5);
});

test("a sweep drawn strip by strip equals one drawn at once, and leaves holes open", async (t) => {
  const page = await ward.open(t);
  const { difference, inHole, lag } = await page.evaluate(async () => {
    const [{ Sweep }, { Trace }] = await Promise.all([import("/js/live/sweep.js"), import("/js/live/trace.js")]);
    const [trace, start] = [new Trace(360), 1.8e12];
    for (const second of [0, 1, 2, 3, 5, 6, 7]) {
      const samples = Array.from({ length: 360 }, (_, i) => (second === 6 ? null : Math.sin(i / 9)));
      // They come as a backlog, and at rates that differ a little, as those of a table do.
      trace.add({ time: start + second * 1000, rate: 360 + second / 100, scale: 1, offset: 0, samples }, start + 8000);
    }
    const [strips, whole] = [17, 3000].map((step) => {
      const canvas = document.body.appendChild(document.createElement("canvas"));
      canvas.style.color = "#0f0";
      const sweep = new Sweep(canvas, { signal: "II", kind: "ecg", unit: "mV" });
      sweep.resize(300, 60);
      for (let before = step * Math.floor(2999 / step); before >= 0; before -= step)
        sweep.draw(trace, start + 9000 - before);
      return canvas.getContext("2d").getImageData(0, 0, 300, 60).data;
    });
    const ink = (data) => data.reduce((sum, value, i) => sum + (i % 4 === 3 ? value : 0), 0);
    // Four seconds fill the width, so seconds 4 and 6 are its first and third quarters.
    const hole = (x) => (x > 3 && x < 72) || (x > 153 && x < 222);
    return {
      lag: trace.lag,
      difference: ink(strips.map((value, i) => Math.abs(value - whole[i]))) / ink(whole),
      inHole: whole.filter((green, i) => i % 4 === 1 && green > 200 && whole[i - 1] < 50 && hole((i >> 2) % 300))
        .length,
    };
  });
  assert(difference < 0.1, `they differ by ${difference}`);
  assert.equal(inHole, 0);
  assert.equal(lag, 1250);
});
