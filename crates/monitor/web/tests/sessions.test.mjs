// Idle logoff, and single sign-on through a real OpenID provider.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { after, test } from "node:test";

import Provider from "oidc-provider";

import { api, press, rig, see, shows, tile } from "./browser.mjs";
import { listen, until } from "./site.mjs";

const server = createServer();
// Another name for this machine makes the provider another site, as it is in a hospital.
const issuer = `http://localhost:${await listen(server)}`;
after(() => server.close().closeAllConnections());
let account;

const ward = rig(
  [
    ["nurse", "clinician", "ward1"],
    ["wall", "display", "ward1"],
  ],
  (url) => {
    const provider = new Provider(issuer, {
      clients: [{ client_id: "sealmq", client_secret: "secret", redirect_uris: [`${url}/api/oidc/callback`] }],
      claims: { profile: ["preferred_username", "groups"] },
      conformIdTokenClaims: false,
      cookies: { keys: ["test"] },
      ttl: { Interaction: 600, Grant: 600, Session: 600, AccessToken: 600, IdToken: 600 },
      features: { devInteractions: { enabled: false } },
      findAccount: (_, sub) => ({
        accountId: sub,
        claims: () => ({ sub, preferred_username: sub, groups: [`${sub}s`] }),
      }),
    });
    const serve = provider.callback();
    server.on("request", async (request, response) => {
      if (!request.url.startsWith("/interaction/")) return serve(request, response);
      const grant = new provider.Grant({ accountId: account, clientId: "sealmq" });
      grant.addOIDCScope("openid profile");
      await provider.interactionFinished(request, response, {
        login: { accountId: account },
        consent: { grantId: await grant.save() },
      });
    });
    return `idle_seconds = 8
    [oidc]
    issuer = "${issuer}"
    client_id = "sealmq"
    client_secret = "secret"
    label = "Hospital account"
    scope = "openid profile"
    [[oidc.groups]]
    name = "doctors"
    role = "clinician"
    wards = ["ward1"]`;
  },
);

test("an idle clinician is warned and signed out, while a wall display runs on", async (t) => {
  const device = await ward.site.vitals("ward1/bed1", { hr: 72 });
  const wall = await ward.signIn(t, "wall");
  const nurse = await ward.signIn(t, "nurse");
  const warning = nurse.getByRole("dialog", { name: "Are you still there?" });
  await warning.waitFor();
  await nurse.keyboard.press("Enter");
  await warning.waitFor({ state: "detached" });
  assert.equal(await api(nurse, "GET", "/beds"), 200);

  await see(nurse, "You were signed out for inactivity");
  assert.doesNotMatch(await nurse.content(), /bed1/);
  await until("the server to end the session", async () => (await api(nurse, "GET", "/beds")) === 401);
  device.set({ hr: 75 });
  await shows(tile(wall, "ward1/bed1"), "hr", "75");
});

test("single sign-on admits a member of a listed group, and nobody else", async (t) => {
  for (const [name, outcome] of [
    ["doctor", "Clinician: ward1"],
    ["visitor", "Single sign-on failed"],
  ]) {
    account = name;
    const page = await ward.open(t, { others: [issuer] });
    await page.getByRole("link", { name: "Sign in with Hospital account" }).click();
    if (name === "doctor") await press(page, "Account of doctor");
    await see(page, outcome);
  }
});
