// Chromium, and pages that fail their test on a script error, a breach of the policy or a request elsewhere.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { delimiter, join } from "node:path";
import { after, before } from "node:test";

import { chromium } from "playwright-core";

import { PASSWORD, PATIENCE_MS, Site } from "./site.mjs";

export function launch() {
  const candidates = ["chromium", "chromium-browser", "google-chrome"].flatMap((name) =>
    process.env.PATH.split(delimiter).map((folder) => join(folder, name)),
  );
  const executablePath = process.env.CHROMIUM ?? candidates.find(existsSync);
  assert(executablePath, "no Chromium is on PATH\nhint: install it, or name it in CHROMIUM");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** One site and one browser for the tests of a file. `users` are `[name, role, ward]`. */
export function rig(users, settings) {
  const rig = {
    /** A page at the sign-in form, in a browser profile of its own. */
    async open(test, { url = rig.site.url, others = [], prepare, ...options } = {}) {
      const context = await rig.browser.newContext({
        ignoreHTTPSErrors: true,
        viewport: { width: 1366, height: 768 },
        ...options,
      });
      context.setDefaultTimeout(PATIENCE_MS);
      const [page, faults] = [await context.newPage(), []];
      const hosts = [url, ...others].map((address) => new URL(address).host);
      const check = (request) =>
        hosts.includes(new URL(request.url()).host) || faults.push(`asked for ${request.url()}`);
      page.on("request", check).on("websocket", check);
      page.on("pageerror", (error) => faults.push(error.stack));
      page.on(
        "console",
        (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
      );
      test.after(async () => {
        await context.close();
        assert.deepEqual(faults, []);
      });
      await prepare?.(page);
      await page.goto(url);
      return page;
    },

    async signIn(test, name, options) {
      const page = await rig.open(test, options);
      await signIn(page, name);
      return page;
    },
  };
  before(async () => {
    [rig.site, rig.browser] = await Promise.all([Site.start(settings), launch()]);
    for (const user of users) await rig.site.addUser(...user);
  });
  after(() => Promise.all([rig.browser?.close(), rig.site?.stop()]));
  return rig;
}

export async function signIn(page, name) {
  await page.getByLabel("Name").fill(name);
  await page.getByLabel("Password").fill(PASSWORD);
  await press(page, "Sign in");
  await page.getByRole("navigation", { name: "Pages" }).waitFor();
}

export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();
export const visit = (page, name) =>
  page.getByRole("navigation", { name: "Pages" }).getByRole("link", { name }).click();
export const see = (within, text) => within.getByText(text).filter({ visible: true }).first().waitFor();
export const tile = (page, bed) => page.getByRole("article", { name: bed, exact: true });
export const alarmBar = (page) => page.getByRole("region", { name: "Alarms", exact: true });

/** Waits for a vital to show this text. */
export function shows(within, vital, text) {
  return within.locator(`[data-vital=${vital}] .value`).getByText(text, { exact: true }).waitFor();
}

/** Fills the open dialog's fields by their labels, and submits it. */
export async function answer(page, fields, verb) {
  const dialog = await page.getByRole("dialog").last();
  for (const [label, value] of Object.entries(fields)) {
    const control = dialog.getByLabel(label, { exact: true });
    const kind = await control.evaluate((element) => element.type);
    if (kind === "checkbox") await control.setChecked(value);
    else if (kind === "select-one") await control.selectOption(value);
    else await control.fill(value);
  }
  await press(dialog, verb);
}

/** The name and text of the file that `action` downloads. */
export async function downloaded(page, action) {
  const [download] = await Promise.all([page.waitForEvent("download"), action()]);
  return { name: download.suggestedFilename(), text: await readFile(await download.path(), "utf8") };
}

/** Calls the API from the page, with its session, and gives the status. */
export function api(page, method, path, body) {
  return page.evaluate(
    async ([method, path, body]) => {
      const { csrf } = await (await fetch("/api/session")).json();
      const headers = { "X-CSRF-Token": csrf, "Content-Type": "application/json" };
      return (await fetch(`/api${path}`, { method, headers, body: JSON.stringify(body) })).status;
    },
    [method, path, body],
  );
}

/** Heart rate limits that alarm at once. */
export const promptLimits = (latching) => ({
  hr: { low: 50, high: 120, critical_low: 40, critical_high: 150, delay_s: 0, priority: "medium", latching },
});

/** For each column of a canvas, how far from the top its highest green pixel is, as a share; null if it has none. */
export function outline(canvas) {
  return canvas.evaluate((canvas) => {
    const { width, height } = canvas;
    if (!width) return [];
    const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
    return Array.from({ length: width }, (_, x) => {
      for (let y = 0; y < height; y++) {
        const [red, green, , alpha] = data.subarray(4 * (y * width + x));
        if (alpha > 60 && green > 2 * red) return y / height;
      }
      return null;
    });
  });
}
