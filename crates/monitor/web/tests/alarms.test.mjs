// Alarms, from a device's reading to the light and the sound.

import assert from "node:assert/strict";
import { test } from "node:test";

import { alarmBar, answer, api, press, promptLimits, rig, see, shows, tile, visit } from "./browser.mjs";
import { PASSWORD, until } from "./site.mjs";

const ward = rig([
  ["nurse", "clinician", "ward1"],
  ["wall", "display", "ward1"],
]);

/** Keeps `window.pulses` at the number of pulses in the sound that is playing. */
const listenIn = (page) =>
  page.addInitScript(() => {
    const { start, stop } = AudioBufferSourceNode.prototype;
    window.pulses = 0;
    AudioBufferSourceNode.prototype.start = function () {
      let last = -Infinity;
      window.pulses = this.buffer
        .getChannelData(0)
        .filter((value, i) => value !== 0 && -last + (last = i) > 100).length;
      start.call(this);
    };
    AudioBufferSourceNode.prototype.stop = function () {
      window.pulses = 0;
      stop.call(this);
    };
  });
const hear = (page, count) => until(`${count} pulses`, () => page.evaluate((count) => window.pulses === count, count));
const flashHertz = (alarm) =>
  alarm
    .locator(".mark")
    .evaluate((mark) => mark.getAnimations().map(({ effect }) => 1000 / effect.getTiming().duration)[0] ?? 0);

test("an alarm is raised, rises, latches, is reset and is acknowledged", async (t) => {
  const device = await ward.site.vitals("ward1/bed1", { hr: 72 });
  t.after(() => device.set({ hr: 72 }));
  const page = await ward.signIn(t, "nurse", { prepare: listenIn });
  const [bed, alarm] = [tile(page, "ward1/bed1"), alarmBar(page).getByRole("listitem")];
  await bed.click();
  await press(page, "Alarm limits");
  await answer(page, { "HR: high": "30" }, "Save limits");
  await page.getByRole("dialog").locator(".problem").waitFor();
  await answer(page, { "HR: high": "100,5", "HR: delay": "0" }, "Save limits");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await visit(page, "Beds");
  await see(alarmBar(page), "No alarms");

  device.set({ hr: 110 });
  await see(bed, "HR 110 above 100.5");
  await alarm.getByRole("img", { name: "Medium priority" }).waitFor();
  await hear(page, 3);
  assert(Math.abs((await flashHertz(alarm)) - 0.6) < 0.01);

  await press(page, "Pause sound");
  await see(page, /Sound paused [12]:\d\d/);
  await hear(page, 0);
  device.set({ hr: 190 });
  await alarm.getByRole("img", { name: "High priority" }).waitFor();
  await hear(page, 10);
  assert.equal(await flashHertz(alarm), 2);
  await page.emulateMedia({ reducedMotion: "reduce" });
  assert.equal(await flashHertz(alarm), 0);

  device.set({ hr: 72 });
  await see(alarm, "Latched");
  await shows(bed, "hr", "72");
  await hear(page, 10);
  await alarm.getByRole("button", { name: /^Reset/ }).click();
  await see(alarmBar(page), "No alarms");
  await hear(page, 0);

  device.set({ hr: 30 });
  await bed.getByRole("button", { name: /^Acknowledge .*HR 30 below 40/ }).click();
  await see(alarm, "Acknowledged");
  await hear(page, 0);
  await visit(page, "Alarms");
  await see(page.getByRole("row", { name: /HR 30 below 40/ }), "by nurse");
});

test("a wall display shows alarms and blocked sound, and no patient or control", async (t) => {
  const device = await ward.site.vitals("ward1/bed2", { hr: 72 });
  t.after(() => device.set({ hr: 72 }));
  const nurse = await ward.signIn(t, "nurse");
  await tile(nurse, "ward1/bed2").click();
  await press(nurse, "Assign patient");
  await answer(nurse, { Name: "Ada Example" }, "Assign");
  await see(nurse.locator(".who"), "Ada Example");
  assert.equal(await api(nurse, "PUT", "/beds/ward1/bed2/limits", promptLimits("high")), 200);

  // The driver's every step counts as a press, so the browser's refusal is brought about by hand.
  const prepare = (page) =>
    page.addInitScript(() => {
      window.AudioContext = class extends AudioContext {
        constructor() {
          super();
          this.suspend();
        }
      };
    });
  const wall = await ward.signIn(t, "wall", { prepare });
  device.set({ hr: 130 });
  await see(tile(wall, "ward1/bed2"), "HR 130 above 120");
  assert.equal(await wall.getByRole("button", { name: /Acknowledge/ }).count(), 0);
  assert.doesNotMatch(await wall.content(), /Ada Example/);
  await wall.getByRole("button", { name: /Sound is blocked/ }).click();
  await wall.getByRole("button", { name: "Pause sound" }).waitFor();

  await nurse
    .getByRole("region", { name: "Live" })
    .getByRole("button", { name: /^Acknowledge/ })
    .click();
  await see(alarmBar(wall).getByRole("listitem").filter({ hasText: "HR 130" }), "Acknowledged");
});

test("the keyboard alone signs in, acknowledges, reviews a bed and signs out", async (t) => {
  const device = await ward.site.vitals("ward1/bed3", { hr: 72 });
  await ward.site.vitals("ward1/bed4", { hr: 60 });
  const page = await ward.open(t);
  const focused = () => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
  const tabTo = async (name) => {
    for (let presses = 0; !name.test(await focused()); presses++) {
      assert(presses < 60, `Tab never reached ${name}`);
      await page.keyboard.press("Tab");
    }
  };
  await page.locator("input:focus").waitFor();
  await page.keyboard.type("nurse");
  await page.keyboard.press("Tab");
  await page.keyboard.type(`${PASSWORD}\n`);
  await shows(tile(page, "ward1/bed3"), "hr", "72");
  await shows(tile(page, "ward1/bed4"), "hr", "60");
  assert.equal(await api(page, "PUT", "/beds/ward1/bed3/limits", promptLimits("high")), 200);

  device.set({ hr: 170 });
  await see(alarmBar(page), "HR 170 above 150");
  await tabTo(/^Acknowledge ward1\/bed3/);
  await page.keyboard.press("Enter");
  await see(alarmBar(page).getByRole("listitem").filter({ hasText: "HR 170" }), "Acknowledged");
  assert(await page.evaluate(() => document.activeElement !== document.body), "the focus was lost");

  await tabTo(/^bed3$/);
  await page.keyboard.press("ArrowRight");
  assert.equal(await focused(), "bed4");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "ward1/bed4" }).waitFor();
  await tabTo(/^Alarm limits$/);
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").waitFor();
  const unnamed = (await page.locator("body").ariaSnapshot()).match(
    /- (button|link|checkbox|combobox|spinbutton|textbox|img)(?! ").*/g,
  );
  assert.equal(unnamed, null);
  await page.keyboard.press("Escape");
  assert.equal(await focused(), "Alarm limits");

  await tabTo(/^Trends\. Arrow keys/);
  await see(page.locator(".length"), /^(60 s|5 min)$/);
  for (const key of "-".repeat(10)) await page.keyboard.press(key);
  await page.keyboard.press("+");
  await see(page, "7 days");
  await page.keyboard.press("Enter");
  await page.getByRole("tab", { name: "Wave history", selected: true }).waitFor();
  await page.keyboard.press("ArrowRight");
  await see(page, "No images have come");

  await tabTo(/^Account of nurse$/);
  await page.keyboard.press("Enter");
  await tabTo(/^Sign out$/);
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  assert.equal(await api(page, "GET", "/beds"), 401);
});
