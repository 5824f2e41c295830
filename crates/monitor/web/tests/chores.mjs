#!/usr/bin/env node
// Does one task in the page for `sealmq bench chores`, and prints how many milliseconds it took.
// Usage: chores.mjs ADDRESS USER TASK [ARGUMENT…]

import { answer, launch, press, see, signIn } from "./browser.mjs";
import { PATIENCE_MS } from "./site.mjs";

const [address, user, task, ...words] = process.argv.slice(2);

const tasks = {
  /** Zooms out to the first window that holds `length`, and times that last step. */
  async chart(bed, tab, length) {
    await page.goto(`${address}/#/bed?id=${bed}`);
    const drawn = () =>
      page.waitForFunction(() => document.querySelector(".chart .loaded:not([aria-busy]) .plot-lane"));
    await drawn();
    await page.getByRole("tab").nth(Number(tab)).click();
    await drawn();
    for (;;) {
      const request = page.waitForRequest(/points=/);
      const time = await timed(() => page.getByLabel("Zoom out").dispatchEvent("click").then(drawn));
      const asked = new URL((await request).url()).searchParams;
      if (asked.get("to") - asked.get("from") >= length) return time;
    }
  },

  async readings(bed, format) {
    await page.goto(`${address}/#/bed?id=${bed}`);
    return saved({ From: "2020-01-01T00:00", Format: format, "Include waves": true });
  },

  log: (format) => saved({ Format: format }),

  async verify() {
    await page.getByRole("table").waitFor();
    return timed(() => press(page, "Verify").then(() => see(page, "The log is intact")));
  },
};

const browser = await launch();
const page = await browser.newPage({ ignoreHTTPSErrors: true, viewport: { width: 1920, height: 1080 } });
try {
  page.setDefaultTimeout(2 * PATIENCE_MS);
  await page.goto(`${address}/#/bed`);
  await signIn(page, user);
  console.log(await tasks[task](...words));
} finally {
  await browser.close();
}

/** From submitting the export dialog until the file is on disk. */
async function saved(fields) {
  await press(page, "Export");
  const download = page.waitForEvent("download");
  await answer(page, fields, "Export");
  return timed(async () => (await download).path());
}

/** Until the frame after `work` has been painted. */
async function timed(work) {
  const start = performance.now();
  await work();
  await page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))));
  return performance.now() - start;
}
