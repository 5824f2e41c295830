// A real OpenID provider on loopback. It prints its issuer, and then takes one line for each thing
// to do: first the client's redirect URI, and then "ACCOUNT GROUPS URL", for which it follows the URL
// as that person's browser would, and prints where it is sent back to.
import { createServer } from "node:http";
import process from "node:process";
import { createInterface } from "node:readline";
import Provider from "oidc-provider";

const server = createServer();
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}`;
const say = (line) => process.stdout.write(`> ${line}\n`);
const groups = new Map();
let started = false;
say(issuer);

for await (const line of createInterface({ input: process.stdin })) {
  if (started) {
    const [account, names, url] = line.split(" ");
    groups.set(account, names.split(","));
    say(await browse(account, url));
    continue;
  }
  const provider = new Provider(issuer, {
    clients: [{ client_id: "sealmq", client_secret: "a secret: +&%", redirect_uris: [line] }],
    claims: { profile: ["preferred_username", "groups"] },
    cookies: { keys: ["only for this test"] },
    findAccount: (_, id) => ({
      accountId: id,
      claims: () => ({ sub: id, preferred_username: id, groups: groups.get(id) }),
    }),
  });
  server.on("request", provider.callback());
  started = true;
  say("started");
}
process.exit();

async function browse(account, start) {
  const cookies = new Map();
  let [url, body] = [start, undefined];
  while (url.startsWith(issuer)) {
    const headers = { cookie: [...cookies.values()].join("; ") };
    const answer = await fetch(url, { method: body ? "POST" : "GET", body, headers, redirect: "manual" });
    for (const cookie of answer.headers.getSetCookie()) {
      cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    }
    const page = await answer.text();
    const prompt = /name="prompt" value="(\w+)"/.exec(page)?.[1];
    if (answer.status >= 400) throw new Error(page);
    body = prompt && new URLSearchParams({ prompt, login: account, password: "any" });
    url = new URL(answer.headers.get("location") ?? url, url).href;
  }
  return url;
}
