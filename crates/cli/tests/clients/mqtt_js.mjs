// MQTT.js against a broker on loopback. It prints what it sees, and the caller judges.
//
// mqtt_js.mjs tour PORT VERSION SCHEME
// mqtt_js.mjs publish PORT PEM_FOLDER TOPIC MESSAGE SCHEME

import { on } from "node:events";
import { readFileSync } from "node:fs";
import mqtt from "mqtt";

const PATIENCE_MS = 60_000;

function connect(scheme, port, options) {
  const url = `${scheme}://127.0.0.1:${port}/mqtt`;
  return mqtt.connectAsync(url, { reconnectPeriod: 0, ...options }, false);
}

async function tour(port, version, scheme) {
  const protocolVersion = version === "5" ? 5 : 4;
  const will = { topic: "tour/will", payload: "gone", qos: 1 };
  const sender = await connect(scheme, port, { protocolVersion, will });
  const receiver = await connect(scheme, port, { protocolVersion });
  const messages = on(receiver, "message");
  async function showNext() {
    const [topic, payload, packet] = (await messages.next()).value;
    console.log(`${topic} ${packet.qos} ${Number(packet.retain)} ${payload}`);
    return packet;
  }

  await sender.publishAsync("tour/retained", "kept", { qos: 1, retain: true });
  await receiver.subscribeAsync("tour/#", { qos: 2 });
  await showNext();
  for (const qos of [0, 1, 2]) {
    await sender.publishAsync("tour/qos", `at ${qos}`, { qos });
    await showNext();
  }
  await sender.publishAsync("tour/large", "0123456789".repeat(20_000), { qos: 1 });
  await showNext();
  if (protocolVersion === 5) {
    const properties = {
      responseTopic: "answers",
      correlationData: Buffer.from("42"),
      userProperties: { unit: "bpm" },
    };
    await sender.publishAsync("tour/request", "rate?", { qos: 1, properties });
    const got = (await showNext()).properties;
    console.log(`${got.responseTopic} ${got.correlationData} unit ${got.userProperties.unit}`);
  }
  sender.stream.destroy();
  await showNext();
  await receiver.endAsync();
}

async function publish(port, pem, topic, message, scheme) {
  const [ca, cert, key] = ["ca", "cert", "key"].map((name) => readFileSync(`${pem}/${name}.pem`));
  const client = await connect(scheme, port, { protocolVersion: 5, ca, cert, key });
  const acknowledged = client.publishAsync(topic, message, { qos: 1 }).then(() => 0);
  console.log(String(await acknowledged.catch((error) => error.code)));
  await client.endAsync(true);
}

setTimeout(() => {
  throw new Error("the broker did not answer");
}, PATIENCE_MS).unref();
const [command, ...rest] = process.argv.slice(2);
await { tour, publish }[command](...rest);
