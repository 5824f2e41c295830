"""The asyncio forms. Whatever may wait runs on a thread, so the event loop never does."""

import asyncio
import inspect
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ._device import Device, worth_flushing
from ._native import Message, Origin
from ._reader import Reader
from ._types import DeviceStatus, Folder, Notice, Payload, log
from .errors import ClosedError, SealmqError

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from ._options import DeviceOptions, ReaderOptions

T = TypeVar("T")
End = TypeVar("End", Device, Reader)

# A smaller reading is sealed and spooled in less time than handing it to a thread takes.
INLINE_BYTES = 64 << 10


class Opening(Generic[End]):
    """Opens with `await` or `async with`."""

    def __init__(self, open_end: Callable[[], End]) -> None:
        self._open_end: Callable[[], End] = open_end
        self._opened: End | None = None
        self._opening = asyncio.Lock()

    def __await__(self) -> Generator[Any, None, "Self"]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> "Self":
        async with self._opening:
            if self._opened is None:
                self._opened = await aside(self._open_end)
        return self

    @property
    def _end(self) -> End:
        if self._opened is None:
            raise ClosedError("this is not open yet\nhint: use `async with`, or await it first")
        return self._opened


class AsyncDevice(Opening[Device]):
    """`Device` for asyncio, with the same options. Open it with `async with` or `await`."""

    def __init__(self, identity: Folder, **options: "Unpack[DeviceOptions]") -> None:
        super().__init__(lambda: Device(identity, **options))

    async def publish(
        self,
        topic: str,
        payload: Payload,
        qos: int = 1,
        retain: bool = False,
        *,
        urgent: bool = False,
    ) -> Origin:
        """Seals a reading and spools it, and gives its identity."""
        end = self._end
        if qos and isinstance(payload, bytes | str) and len(payload) < INLINE_BYTES:
            return end.publish(topic, payload, qos, retain, urgent=urgent)
        return await asyncio.to_thread(end.publish, topic, payload, qos, retain, urgent=urgent)

    async def publish_all(
        self,
        messages: Iterable[tuple[str, Payload]],
        qos: int = 1,
        retain: bool = False,
        *,
        urgent: bool = False,
    ) -> Origin | None:
        """Publishes pairs of topic and payload with one write, and gives the last's identity."""
        batch = list(messages)
        return await asyncio.to_thread(self._end.publish_all, batch, qos, retain, urgent=urgent)

    async def flush(self, timeout: float | None = None) -> None:
        """Waits until every reading is on the gateway's disk, as `Device.flush` does."""
        end = self._end
        await aside(lambda: end.flush(timeout))

    def status(self) -> DeviceStatus:
        """Its connection and its counts."""
        return self._end.status()

    async def close(self, *, flush: bool = True) -> None:
        """Waits for the receipts, unless `flush` is false, and closes."""
        if (end := self._opened) is None:
            return
        try:
            if flush and not end.closed:
                await self.flush()
        finally:
            await aside(lambda: end.close(flush=False))

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            await self.close(flush=worth_flushing(error))
        except SealmqError as failure:
            if error is None:
                raise
            log.warning("%s", failure)


class AsyncReader(Opening[Reader]):
    """`Reader` for asyncio, with the same options. `async for` opens it if nothing else has.

    A cancelled wait loses no message. `on_notice` may be a coroutine function.
    """

    def __init__(
        self, identity: Folder, filters: str | Iterable[str], **options: "Unpack[ReaderOptions]"
    ) -> None:
        super().__init__(lambda: Reader(identity, filters, **options))
        self._thread = ThreadPoolExecutor(1, "sealmq-reader")
        self._waiting: Future[None] | None = None
        self._taker: asyncio.Task[Any] | None = None
        self._unhandled: Notice | None = None

    async def recv(self, timeout: float | None = None) -> Message | None:
        """The next message, or None if none comes within `timeout` seconds."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while isinstance(event := await self._event(deadline), Notice):
            if inspect.isawaitable(handled := self._end.on_notice(event)):
                try:
                    await handled
                except asyncio.CancelledError:
                    self._unhandled = event
                    raise
        return event

    def __aiter__(self) -> "Self":
        return self

    async def __anext__(self) -> Message:
        try:
            while (message := await self.recv()) is None:
                pass
        except ClosedError:
            if self._end.closed:
                raise StopAsyncIteration from None
            raise
        return message

    async def events(self) -> AsyncIterator[Message | Notice]:
        """Messages and notices, in order. These notices do not go to `on_notice`."""
        try:
            while (event := await self._event(math.inf)) is not None:
                yield event
        except ClosedError:
            return

    async def commit(self) -> None:
        """Makes it durable, now, that every message so far is dealt with."""
        await asyncio.to_thread(self._end.commit)

    async def close(self, *, commit: bool = True) -> None:
        """Commits and disconnects. It does not commit if told not to, or if the last message went
        to another task that is still running."""
        if (taker := self._taker) and taker is not asyncio.current_task() and not taker.done():
            commit = False
        if (end := self._opened) is not None:
            await aside(lambda: end.close(commit=commit))
            self._thread.shutdown(wait=False)

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self.close(commit=error is None)

    async def _event(self, deadline: float) -> Message | Notice | None:
        if self._opened is None:
            await self
        if notice := self._unhandled:
            self._unhandled = None
            return notice
        native, waited = self._end._native, False
        while True:
            # A wait outlives its cancellation. It may commit, so nothing is handed over during it.
            if (waiting := self._waiting) is not None:
                try:
                    await asyncio.shield(asyncio.wrap_future(waiting))
                finally:
                    if waiting.done() and self._waiting is waiting:
                        self._waiting = None
                continue
            event, left = native.take(), deadline - time.monotonic()
            if event is not None or (waited and left <= 0):
                self._taker = asyncio.current_task()
                return event
            self._waiting, waited = self._thread.submit(native.wait, max(left, 0.0)), True


async def aside(work: Callable[[], T]) -> T:
    """Runs `work` on a thread that, unlike asyncio's own, does not hold up the program's exit."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:  # noqa: BLE001 (the caller gets it)
            result.set_exception(error)

    threading.Thread(target=run, name="sealmq", daemon=True).start()
    return await asyncio.wrap_future(result)
