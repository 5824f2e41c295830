"""Sealing and opening for a program that keeps its own paho-mqtt client and broker.

    client.connect(host)
    client.loop_start()
    device = sealmq.paho.Device(client, "bed4")
    reader = sealmq.paho.Reader(client, "station", "ward1/#", on_message)

The broker is a node's own (see `connect`), or a stock broker that a node is attached to. Receipts,
the hello, keys and repair all pass through the client, whose own callbacks and topics still work.
"""

from ._ends import Device, Reader
from ._tls import connect, tls_context

__all__ = ["Device", "Reader", "connect", "tls_context"]
