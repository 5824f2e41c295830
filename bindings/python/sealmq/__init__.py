"""Publish and read sealed readings.

    with sealmq.Device("bed4") as device:
        device.publish("ward1/bed4/spo2", b"97")

    with sealmq.Reader("station", "ward1/#") as reader:
        for message in reader:
            print(message.topic, message.payload)

Both start from an identity folder, which `sealmq device add` or `sealmq reader add` wrote.
`sealmq.paho` does the same through a paho-mqtt client of your own.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from . import envelopes, frames
from ._device import Device
from ._native import MAX_PAYLOAD, VERSION, Message, Origin
from ._reader import Reader
from ._types import DeviceStatus, Notice
from .errors import (
    BusyError,
    ClosedError,
    EnrolmentError,
    EnvelopeError,
    ForbiddenError,
    ForkedError,
    FrameError,
    IdentityError,
    NotAcceptedError,
    RefusedError,
    SealmqError,
    SpoolFullError,
    StorageError,
    TooLargeError,
    TopicError,
    UndeliveredError,
    UnreachableError,
)

if TYPE_CHECKING:
    from . import paho as paho
    from ._asyncio import AsyncDevice, AsyncReader
else:

    def __getattr__(name):
        """paho-mqtt is optional, and importing asyncio takes longer than all the rest."""
        if name == "paho":
            return import_module(".paho", __name__)
        if name in ("AsyncDevice", "AsyncReader"):
            return getattr(import_module("._asyncio", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__version__ = VERSION

__all__ = [
    "MAX_PAYLOAD",
    "AsyncDevice",
    "AsyncReader",
    "BusyError",
    "ClosedError",
    "Device",
    "DeviceStatus",
    "EnrolmentError",
    "EnvelopeError",
    "ForbiddenError",
    "ForkedError",
    "FrameError",
    "IdentityError",
    "Message",
    "NotAcceptedError",
    "Notice",
    "Origin",
    "Reader",
    "RefusedError",
    "SealmqError",
    "SpoolFullError",
    "StorageError",
    "TooLargeError",
    "TopicError",
    "UndeliveredError",
    "UnreachableError",
    "envelopes",
    "frames",
]
