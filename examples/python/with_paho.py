"""A paho-mqtt program that keeps its own clients, and adds sealing and opening. Run it beside the
folders `bed4` and `station`, which the README makes.

With the ward's own Mosquitto, call `client.connect(host)` as ever in place of `sealmq.paho.connect`.
"""

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

import sealmq.paho

bed, station = Client(CallbackAPIVersion.VERSION2), Client(CallbackAPIVersion.VERSION2)
for client, identity in [(bed, "bed4"), (station, "station")]:
    sealmq.paho.connect(client, identity)
    client.loop_start()


def on_message(message: sealmq.Message) -> None:
    print(message.source, message.topic, message.payload.decode())
    reader.close()


with sealmq.paho.Reader(station, "station", "ward1/bed4/respiration", on_message) as reader:
    reader.wait_until_subscribed()
    with sealmq.paho.Device(bed, "bed4") as device:
        device.publish("ward1/bed4/respiration", "16")
    reader.wait()

for client in [bed, station]:
    client.disconnect()
    client.loop_stop()
