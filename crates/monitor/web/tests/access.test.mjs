// Signing in, and what each role sees and may do.

import assert from "node:assert/strict";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { answer, api, downloaded, press, rig, see, shows, signIn, tile, visit } from "./browser.mjs";
import { PASSWORD } from "./site.mjs";

const ward = rig([
  ["nurse", "clinician", "ward1"],
  ["wall", "display", "ward1"],
  ["admin", "administrator", "*"],
  ["auditor", "auditor", "*"],
]);
let feeds;
const feed = () =>
  (feeds ??= Promise.all([ward.site.vitals("ward1/bed1", { hr: 71 }), ward.site.vitals("ward2/bed1", { hr: 82 })]));

test("a wrong password is refused, and each role gets its own pages and nothing else", async (t) => {
  await feed();
  const page = await ward.open(t);
  await page.getByLabel("Name").fill("nurse");
  await page.getByLabel("Password").fill("not the password");
  await press(page, "Sign in");
  await page.getByRole("alert").locator(".problem").waitFor();
  assert.equal(await api(page, "GET", "/beds"), 401);

  const paths = ["/beds", "/beds/ward1/bed1/trends", "/beds/ward2/bed1/trends", "/patients", "/users", "/audit"];
  for (const [name, pages, allowed] of [
    ["nurse", ["Beds", "Alarms", "Patients", "Limits"], ["/beds", "/beds/ward1/bed1/trends", "/patients"]],
    ["wall", ["Beds", "Alarms"], ["/beds"]],
    ["admin", ["Gateways", "Devices", "Users", "Alarms", "Limits", "Security"], ["/users"]],
    ["auditor", ["Audit log", "Security"], ["/audit"]],
  ]) {
    await signIn(page, name);
    assert.deepEqual(await page.getByRole("navigation", { name: "Pages" }).getByRole("link").allTextContents(), pages);
    for (const path of paths)
      assert.equal(await api(page, "GET", path), allowed.includes(path) ? 200 : 403, `${name} at ${path}`);
    for (const title of pages) {
      await visit(page, title);
      await page.locator("[aria-current=page]", { hasText: title }).waitFor();
      await page.locator("main [aria-busy]").waitFor({ state: "detached" });
      assert.deepEqual(await page.locator(".problem").allTextContents(), [], `${name} at ${title}`);
    }
    await page.goto(`${ward.site.url}/#/bed?id=ward1/bed1`);
    if (allowed.includes("/beds")) await shows(page, "hr", "71");
    else await page.waitForURL((url) => !url.hash.includes("bed"));
    await press(page, `Account of ${name}`);
    await press(page, "Sign out");
  }
});

test("emergency access opens another ward, and the auditor finds it", async (t) => {
  await feed();
  const page = await ward.signIn(t, "nurse");
  await shows(tile(page, "ward1/bed1"), "hr", "71");
  assert.equal(await tile(page, "ward2/bed1").count(), 0);
  await press(page, "Account of nurse");
  await press(page, "Emergency access");
  await answer(page, { Ward: "ward2", Reason: "Cardiac arrest <call>" }, "Open the ward");
  await shows(tile(page, "ward2/bed1"), "hr", "82");
  await see(page, /Emergency access to ward2 until/);
  await press(page, "End it now");
  await tile(page, "ward2/bed1").waitFor({ state: "detached" });

  const audit = await ward.signIn(t, "auditor");
  await audit.getByLabel("Action").selectOption("emergency");
  await press(audit, "Search");
  await audit
    .getByRole("row", { name: /session\.start/ })
    .first()
    .waitFor({ state: "detached" });
  await see(audit.getByRole("row", { name: /nurse.*emergency\.start/ }), "Cardiac arrest <call>");
  await press(audit, "Export");
  const { text } = await downloaded(audit, () => answer(audit, { Format: "jsonl" }, "Export"));
  assert.deepEqual(text.match(/"action":"[^"]*"/g).sort(), ['"action":"emergency.end"', '"action":"emergency.start"']);
  await press(audit, "Verify");
  await see(audit, "The log is intact");
});

test("an invited user sets a password, and their stream ends when they are disabled", async (t) => {
  await feed();
  const admin = await ward.signIn(t, "admin");
  await visit(admin, "Users");
  await press(admin, "Add user");
  await answer(admin, { Name: "locum", Role: "clinician", Wards: "ward2" }, "Add");
  const link = await admin.getByLabel("Link").inputValue();
  await press(admin, "Close");

  const locum = await ward.open(t, { url: link });
  const opened = locum.waitForEvent("websocket");
  await locum.getByLabel("New password").fill(PASSWORD);
  await locum.getByLabel("Repeat it").fill(PASSWORD);
  assert.doesNotMatch(locum.url(), /invitation/);
  await press(locum, "Set password");
  await shows(tile(locum, "ward2/bed1"), "hr", "82");

  const closed = (await opened).waitForEvent("close");
  await press(admin, "Edit locum");
  await answer(admin, { Disabled: true }, "Save");
  await closed;
  await see(locum, "Your session ended");
  assert.doesNotMatch(await locum.content(), /bed1/);
  assert.equal(await api(locum, "GET", "/beds"), 401);
});

test("an administrator adds a device that can publish, and revokes it", async (t) => {
  const page = await ward.signIn(t, "admin");
  await page.getByRole("article").getByText("Online").waitFor();
  await visit(page, "Devices");
  await press(page, "Add");
  await answer(page, { Name: "pump7", Topics: "ward1/bed7/#" }, "Add");
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download the identity")]);
  await mkdir(join(ward.site.folder, "pump7"));
  await download.saveAs(join(ward.site.folder, "pump7", download.suggestedFilename()));
  const publish = () => ward.site.run(["pub", "--identity", "pump7", "-t", "ward1/bed7/hr", "-m", "70", "-W", "20"]);
  await publish();

  await press(page, "Close");
  await press(page, "Revoke pump7");
  await answer(page, {}, "Revoke");
  await see(page.getByRole("row", { name: /pump7/ }), "Revoked");
  await assert.rejects(publish, /revoked/);
});
