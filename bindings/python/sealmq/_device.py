"""The publishing end."""

from abc import abstractmethod
from types import TracebackType
from typing import TYPE_CHECKING

from . import _native
from ._types import DeviceStatus, Folder, log
from .errors import SealmqError, UndeliveredError

if TYPE_CHECKING:
    from typing_extensions import Self


class Publishing:
    """A `with` block that ends once the receipts are in."""

    @property
    @abstractmethod
    def closed(self) -> bool: ...

    @abstractmethod
    def flush(self, timeout: float | None = None) -> None: ...

    @abstractmethod
    def _close(self) -> None: ...

    def close(self, *, flush: bool = True) -> None:
        """Waits for the receipts, unless `flush` is false, then syncs the spool and lets go of it.
        What has no receipt goes out when the identity is next opened."""
        try:
            if flush and not self.closed:
                self.flush()
        finally:
            self._close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            self.close(flush=worth_flushing(error))
        except SealmqError as failure:
            if error is None:
                raise
            log.warning("%s", failure)


class Device(_native.Device, Publishing):
    """Seals readings, and keeps each on disk until the gateway's receipt. Threads may share it.

    The folder enrols on first use, which needs its node. After that the device opens even if the
    node is down, and spools up to `spool_limit` bytes (1 GiB) until it is back.

    `timeout` is how long enrolment and `flush` wait. `host` and `port` reach a node that has
    moved, and `plain_port` uses its plain listener in place of TLS.
    """

    def __init__(
        self,
        identity: Folder,
        *,
        host: str | None = None,
        port: int | None = None,
        plain_port: int | None = None,
        timeout: float = 30.0,
        spool_limit: int | None = None,
    ) -> None:
        self.timeout = timeout

    def flush(self, timeout: float | None = None) -> None:
        """Waits until every reading is on the gateway's disk. Raises `UndeliveredError` once
        `timeout` passes with no new receipt, and `RefusedError` if the gateway refused any."""
        self._flush(self.timeout if timeout is None else timeout)

    def status(self) -> DeviceStatus:
        """Its connection and its counts."""
        return DeviceStatus(*self._status())


def worth_flushing(error: BaseException | None) -> bool:
    """Whether a block that ends so should wait: not if it was told to stop, or has given up."""
    stopped = not isinstance(error, Exception | SystemExit | None)
    return not stopped and not isinstance(error, UndeliveredError)
