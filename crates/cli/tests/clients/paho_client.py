"""paho-mqtt against a broker on loopback. It prints what it sees, and the caller judges.

paho_client.py tour PORT VERSION TRANSPORT
paho_client.py publish PORT PEM_FOLDER TOPIC MESSAGE
"""

import queue
import sys

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

PATIENCE = 60


class Client:
    """A connection whose callbacks fill queues, so that a script can wait for them."""

    def __init__(self, port, version="5", transport="tcp", will=None, pem=None):
        self.answers, self.messages = queue.Queue(), queue.Queue()
        self.paho = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2,
            protocol=mqtt.MQTTv5 if version == "5" else mqtt.MQTTv311,
            transport=transport,
            reconnect_on_failure=False,
        )
        self.paho.on_connect = self.paho.on_subscribe = self._answer
        self.paho.on_publish = self._answer
        self.paho.on_message = lambda _client, _data, it: self.messages.put(it)
        if will:
            self.paho.will_set(*will, qos=1)
        if pem:
            self.paho.tls_set(f"{pem}/ca.pem", f"{pem}/cert.pem", f"{pem}/key.pem")
        self.paho.connect("127.0.0.1", int(port))
        self.paho.loop_start()
        reason = self.answers.get(timeout=PATIENCE)
        if reason.is_failure:
            sys.exit(f"refused: {reason}")

    def subscribe(self, topic):
        self.paho.subscribe(topic, qos=2)
        self.answers.get(timeout=PATIENCE)

    def publish(self, topic, payload, **options):
        self.paho.publish(topic, payload, **options)
        return self.answers.get(timeout=PATIENCE)

    def show_next(self):
        it = self.messages.get(timeout=PATIENCE)
        print(it.topic, it.qos, int(it.retain), it.payload.decode())
        return it

    def vanish(self):
        self.paho.loop_stop()
        self.paho.socket().close()

    def _answer(self, _client, _data, _which, reason, _properties):
        self.answers.put(reason)


def tour(port, version, transport):
    sender = Client(port, version, transport, will=("tour/will", "gone"))
    receiver = Client(port, version, transport)
    sender.publish("tour/retained", "kept", qos=1, retain=True)
    receiver.subscribe("tour/#")
    receiver.show_next()
    for qos in range(3):
        sender.publish("tour/qos", f"at {qos}", qos=qos)
        receiver.show_next()
    sender.publish("tour/large", "0123456789" * 20_000, qos=1)
    receiver.show_next()
    if version == "5":
        properties = Properties(PacketTypes.PUBLISH)
        properties.ResponseTopic = "answers"
        properties.CorrelationData = b"42"
        properties.UserProperty = ("unit", "bpm")
        sender.publish("tour/request", "rate?", qos=1, properties=properties)
        got = receiver.show_next().properties
        print(got.ResponseTopic, got.CorrelationData.decode(), *got.UserProperty[0])
    sender.vanish()
    receiver.show_next()


def publish(port, pem, topic, message):
    print(Client(port, pem=pem).publish(topic, message, qos=1).value)


if __name__ == "__main__":
    {"tour": tour, "publish": publish}[sys.argv[1]](*sys.argv[2:])
