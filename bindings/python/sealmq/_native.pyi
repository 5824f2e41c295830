from collections.abc import Iterable
from typing import TypeAlias, TypedDict, final, type_check_only

from typing_extensions import Self, disjoint_base

from ._types import Folder, Notice, Payload
from .frames import Signal

__all__ = [
    "MAX_PAYLOAD",
    "VERSION",
    "Carried",
    "Device",
    "Message",
    "Origin",
    "Reader",
    "Sealer",
    "decode_frame",
    "encode_readings",
    "encode_waveforms",
    "open_channel",
    "open_device",
    "open_receipt",
    "seal_device",
    "tls_material",
]

VERSION: str
MAX_PAYLOAD: int

_Status: TypeAlias = tuple[bool, str, int, int, int, str | None]

@final
class Origin:
    """A message's identity, the same at every hop and on every resend. `str()` makes it a key."""

    @property
    def device(self) -> int:
        """The device's number in the policy."""
    @property
    def stream(self) -> str:
        """One device on one topic since one start, in hex."""
    @property
    def sequence(self) -> int:
        """Its place in the stream, from 0."""
    def __eq__(self, value: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Message:
    """An authentic reading that this reader has not had before."""

    @property
    def payload(self) -> bytes: ...
    @property
    def topic(self) -> str: ...
    @property
    def origin(self) -> Origin: ...
    @property
    def source(self) -> str:
        """The name of the device or client that published it."""
    @property
    def gateway(self) -> str:
        """The name of the gateway that resealed and signed it."""
    @property
    def device_time(self) -> float:
        """When the device sealed it, like `time.time()`."""
    @property
    def gateway_time(self) -> float:
        """When the gateway resealed it."""
    @property
    def trusted_time(self) -> bool:
        """Whether the device had its time from a gateway. If not, go by `gateway_time`."""
    @property
    def live(self) -> bool:
        """Whether its time is trusted, and was within 5 s of this machine's when it came."""
    @property
    def late(self) -> bool:
        """Whether it fills a gap, and so is not its topic's latest value."""
    @property
    def retain(self) -> bool: ...
    @property
    def urgent(self) -> bool: ...
    @property
    def attested(self) -> bool:
        """Whether an unmodified client sent it, so that only the broker vouches for it."""
    def signals(self) -> list[Signal]:
        """The waveforms and vitals in the payload. Raises `FrameError` unless it is a frame."""

@disjoint_base
class Device:
    def __new__(
        cls,
        identity: Folder,
        *,
        host: str | None = None,
        port: int | None = None,
        plain_port: int | None = None,
        timeout: float = 30.0,
        spool_limit: int | None = None,
    ) -> Self: ...
    def publish(
        self,
        topic: str,
        payload: Payload,
        qos: int = 1,
        retain: bool = False,
        *,
        urgent: bool = False,
    ) -> Origin:
        """Seals a reading and spools it, without waiting for the network. Gives its identity.

        Text is sent as UTF-8. At `qos=0` there is no spool and no receipt. An `urgent` reading
        overtakes whatever is waiting.
        """
    def publish_all(
        self,
        messages: Iterable[tuple[str, Payload]],
        qos: int = 1,
        retain: bool = False,
        *,
        urgent: bool = False,
    ) -> Origin | None:
        """Publishes pairs of topic and payload with one write, and gives the last's identity.

        If a topic or size is refused, the messages before it have been taken.
        """
    @property
    def closed(self) -> bool: ...
    def _flush(self, timeout: float) -> None: ...
    def _status(self) -> _Status: ...
    def _close(self) -> None: ...

@final
class Reader:
    def __new__(
        cls,
        identity: Folder,
        filters: str | Iterable[str],
        *,
        host: str | None,
        port: int | None,
        plain_port: int | None,
        timeout: float,
        resume: bool,
        name: str | None,
        qos: int,
        attested: bool,
        security: bool,
        share: tuple[int, int] | None,
        tls_only: bool,
    ) -> Self: ...
    def take(self) -> Message | Notice | None: ...
    def wait(self, timeout: float) -> None: ...
    def recv(self, timeout: float) -> Message | Notice | None: ...
    def commit(self) -> None: ...
    def close(self, commit: bool) -> None: ...
    @property
    def closed(self) -> bool: ...

@type_check_only
class Calls(TypedDict):
    subscribe: list[tuple[int, list[tuple[str, int]]]]
    publish: list[tuple[str, bytes, int, bool]]
    acknowledge: list[int]
    idle: float

@final
class Carried:
    @staticmethod
    def device(identity: Folder, timeout: float) -> Carried: ...
    @staticmethod
    def reader(
        identity: Folder,
        filters: str | Iterable[str],
        timeout: float,
        resume: bool,
        name: str | None,
        attested: bool,
    ) -> Carried: ...
    @property
    def routes(self) -> list[str]: ...
    @property
    def inherited(self) -> bool: ...
    def check_process(self) -> None: ...
    def connect(self) -> None: ...
    def disconnect(self, why: str) -> None: ...
    def subscribed(self, id: int, codes: bytes) -> None: ...
    def receive(self, topic: str, payload: bytes, id: int, retain: bool) -> None: ...
    def poll(self) -> Calls: ...
    def publish(
        self, topic: str, payload: Payload, qos: int, retain: bool, urgent: bool
    ) -> Origin: ...
    def status(self) -> _Status: ...
    def check(self, giving_up: bool) -> None: ...
    def take(self) -> Message | Notice | None: ...
    def broken(self) -> str | None: ...
    def is_ready(self) -> bool: ...
    def close(self, commit: bool) -> Calls: ...

@final
class Sealer:
    """Seals one topic's readings at QoS 0, for any MQTT client to publish on that topic.

    It hears nothing back: its readings are never live, and it does not renew the device's secret.
    """

    def __new__(cls, identity: Folder, topic: str) -> Self: ...
    def seal(self, payload: Payload, /) -> bytes:
        """The envelope, in the cheapest suite that the device may use."""

def seal_device(
    payload: bytes,
    *,
    secret: bytes,
    device: int,
    epoch: int,
    stream: bytes,
    topic: str,
    suite: str,
    time_us: int,
) -> bytes:
    """The first envelope of a stream, with a trusted time. Never use a stream id twice."""

def open_device(envelope: bytes, *, secret: bytes, topic: str) -> bytes:
    """The payload of a device's envelope, as its gateway's vault opens it."""

def open_receipt(
    receipt: bytes, *, secret: bytes, device: int, epoch: int, topic: str
) -> tuple[int, int]:
    """The first and last sequence number that an authentic receipt confirms."""

def open_channel(
    envelope: bytes, *, site: bytes, gateway_key: bytes, root: bytes, topic: str
) -> bytes:
    """The payload of a channel envelope, once its gateway's signature has verified."""

def tls_material(identity: Folder) -> tuple[str, int, list[bytes], bytes, bytes]: ...
def decode_frame(payload: bytes) -> list[tuple[str, str, float | None, bytearray, bytearray]]: ...
def encode_readings(time_s: float, readings: list[tuple[str, str, float | None]]) -> bytes: ...
def encode_waveforms(
    waveforms: list[tuple[str, str, float, int, float, int, list[int | None]]],
) -> bytes: ...
