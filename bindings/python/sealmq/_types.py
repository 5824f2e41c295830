"""The small types that the other modules share."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import Buffer

    Payload: TypeAlias = Buffer | str
else:
    Payload = bytes | bytearray | memoryview | str

Folder: TypeAlias = str | os.PathLike[str]

log = logging.getLogger("sealmq")


@dataclass(frozen=True, slots=True)
class Notice:
    """Something about the readings that an operator should be shown. `str()` words it."""

    kind: Literal[
        "gap",
        "joined",
        "repaired",
        "silent",
        "heard",
        "gateway",
        "security",
        "refused",
        "waiting_for_key",
        "attested_skipped",
        "disconnected",
        "reconnected",
        "other",
    ]
    text: str
    source: str | None = None
    """The device, or for `gateway` and `security` the gateway."""
    topic: str | None = None
    stream: str | None = None
    missing: range | None = None
    """For `gap` and `joined`: the sequence numbers that did not come."""
    health: Literal["online", "degraded", "down"] | None = None

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class DeviceStatus:
    """A device at one moment."""

    connected: bool
    gateway: str
    """The gateway that it uses now."""
    pending: int
    """How many messages wait for a receipt."""
    receipts: int
    """How many the gateway has confirmed since the device was opened."""
    refused: int
    problem: str | None
    """Why the last connection failed or ended, unless there is one now."""


NoticeHandler: TypeAlias = Callable[[Notice], object]


def log_notice(notice: Notice) -> None:
    """What becomes of a notice that the program has no handler for. Unless logging has been set
    up, Python prints a warning on standard error."""
    log.warning("%s", notice)
