"""A device and a reader on the program's own client."""

from collections.abc import Callable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING

from paho.mqtt.client import Client

from .._device import Publishing
from .._native import Carried, Message, Origin
from .._types import DeviceStatus, Folder, Notice, NoticeHandler, Payload, log_notice
from ..errors import ClosedError, UnreachableError
from ._carrier import Carrier

if TYPE_CHECKING:
    from typing_extensions import Self

# How long opening waits for the gateway's time, without which readings are never live.
FIRST_CONTACT = 2.0


class Device(Publishing):
    """`sealmq.Device`, through `client`. Readings wait in the spool whenever that is away."""

    def __init__(self, client: Client, identity: Folder, *, timeout: float = 30.0) -> None:
        self.timeout = timeout
        self._session = Carried.device(identity, timeout)
        self._carrier = Carrier(client, self._session, lambda: None)
        self._carrier.start()
        try:
            self._carrier.wait(self._session.is_ready, FIRST_CONTACT if client.socket() else 0)
        except BaseException:
            self._close()
            raise

    def publish(
        self,
        topic: str,
        payload: Payload,
        qos: int = 1,
        retain: bool = False,
        *,
        urgent: bool = False,
    ) -> Origin:
        """Seals a reading and spools it, without waiting for the network. Gives its identity."""
        self._carrier.check()
        origin = self._session.publish(topic, payload, qos, retain, urgent)
        self._carrier.wake.set()
        return origin

    def flush(self, timeout: float | None = None) -> None:
        """Waits for the gateway's receipts, as `sealmq.Device.flush` does. They come on paho's
        thread, so do not call this from a callback."""
        patience = self.timeout if timeout is None else timeout
        while (before := self.status()).pending:
            self._session.check(False)
            if not self._carrier.wait(lambda: self._has_moved(before), patience):
                self._session.check(True)
        self._session.check(False)

    def status(self) -> DeviceStatus:
        """Its connection and its counts."""
        self._carrier.check()
        return DeviceStatus(*self._session.status())

    @property
    def closed(self) -> bool:
        """Whether it has been closed, or belongs to the process that this one was forked from."""
        return self._session.inherited or (self._carrier.stopped and not self._carrier.failure)

    def _close(self) -> None:
        self._carrier.stop(commit=True)

    def _has_moved(self, before: DeviceStatus) -> bool:
        now = self.status()
        return not now.pending or (now.receipts, now.refused) != (before.receipts, before.refused)


class Reader:
    """`sealmq.Reader`, through `client`. It calls `on_message` with each authentic reading, one at
    a time, and takes the return to mean that the reading is dealt with.

    Make it before the client connects if the client's session is persistent. With
    `Client(manual_ack=True)`, the broker is told of a message only once the position is on disk.
    """

    def __init__(
        self,
        client: Client,
        identity: Folder,
        filters: str | Iterable[str],
        on_message: Callable[[Message], object],
        *,
        on_notice: NoticeHandler = log_notice,
        resume: bool = True,
        name: str | None = None,
        attested: bool = False,
        timeout: float = 30.0,
    ) -> None:
        self.on_message, self.on_notice, self.timeout = on_message, on_notice, timeout
        self._session = Carried.reader(identity, filters, timeout, resume, name, attested)
        self._subscribed: bool | None = None
        self._carrier = Carrier(client, self._session, self._deliver)
        self._carrier.start()

    def wait_until_subscribed(self, timeout: float | None = None) -> None:
        """Raises `UnreachableError` if the broker has not confirmed within `timeout`."""
        patience = self.timeout if timeout is None else timeout
        if not self._carrier.wait(self._session.is_ready, patience):
            why = self._session.broken() or "the broker has not answered"
            raise UnreachableError(f"not subscribed: {why}\nhint: check the client's connection")

    def wait(self, timeout: float = float("inf")) -> None:
        """Returns once it is closed, or after `timeout`. Raises whatever has stopped it, such as
        an exception from `on_message`."""
        try:
            self._carrier.wait(lambda: False, timeout)
        except ClosedError:
            return

    def close(self, *, commit: bool = True) -> None:
        """Commits, unless told not to, and stops. The client stays connected."""
        self._carrier.stop(commit)

    def __enter__(self) -> "Self":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """A callback that is running finishes first, so all that was handed over is dealt with."""
        self.close()
        if error is None and self._carrier.failure:
            raise self._carrier.failure

    def _deliver(self) -> None:
        was, subscribed = self._subscribed, self._session.is_ready()
        if was or subscribed:
            self._subscribed = subscribed
        if was and not subscribed:
            self.on_notice(Notice("disconnected", f"disconnected: {self._session.broken()}"))
        elif was is False and subscribed:
            self.on_notice(Notice("reconnected", "connected again"))
        while not self._carrier.stopped and (event := self._session.take()) is not None:
            if isinstance(event, Message):
                self.on_message(event)
            else:
                self.on_notice(event)
