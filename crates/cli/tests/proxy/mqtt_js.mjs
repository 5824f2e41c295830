// MQTT.js through a proxy. It prints what it sees, and the caller judges.
//
// mqtt_js.mjs VERSION PORT_OR_SOCKET

import { on } from "node:events";
import net from "node:net";
import mqtt from "mqtt";

const [version, place] = process.argv.slice(2);
const where = Number(place) ? { host: "localhost", port: Number(place) } : { path: place };
const options = { protocolVersion: version === "5" ? 5 : 4, reconnectPeriod: 0 };

function connect(more) {
  return new mqtt.MqttClient(() => net.connect(where), { ...options, ...more });
}

setTimeout(() => {
  throw new Error("the proxy did not answer");
}, 60_000).unref();

const sender = connect({ will: { topic: "ward1/bed1/will", payload: "gone", qos: 1 } });
const receiver = connect();
const messages = on(receiver, "message");
async function showNext() {
  const [topic, payload, packet] = (await messages.next()).value;
  const about = packet.properties?.userProperties;
  const facts = about ? ` from ${about.device}, live ${about.live}` : "";
  console.log(`${topic} ${packet.qos} ${payload.length > 99 ? payload.length : payload}${facts}`);
}

await receiver.subscribeAsync("ward1/bed1/#", { qos: 2 });
for (const qos of [0, 1, 2]) {
  await sender.publishAsync("ward1/bed1/ecg", `at ${qos}`, { qos });
  await showNext();
}
await sender.publishAsync("ward1/bed1/xray", Buffer.alloc(3_000_000), { qos: 1 });
await showNext();
sender.stream.destroy();
await showNext();
await receiver.unsubscribeAsync("ward1/bed1/#");
await receiver.endAsync();
