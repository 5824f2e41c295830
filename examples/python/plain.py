"""Publishes a reading and reads it back. Run it beside the folders `bed4` and `station`, which the
README makes."""

import sealmq

with sealmq.Reader("station", "ward1/bed4/temperature") as reader:
    with sealmq.Device("bed4") as device:
        device.publish("ward1/bed4/temperature", b"36.8")
    # The block has ended, so the reading is on the gateway's disk.

    for message in reader:
        print(message.source, message.topic, message.payload.decode(), "live:", message.live)
        break
