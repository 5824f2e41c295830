"""The reading end."""

import math
import time
from collections.abc import Iterable, Iterator
from threading import get_ident
from types import TracebackType
from typing import TYPE_CHECKING

from . import _native
from ._native import Message
from ._types import Folder, Notice, NoticeHandler, log_notice
from .errors import ClosedError

if TYPE_CHECKING:
    from typing_extensions import Self


class Reader:
    """Verifies and opens readings, drops duplicates, and resumes where it stopped.

    It returns once it is subscribed, or raises `UnreachableError` after `timeout`. From then on
    the node keeps messages for it, even while it is away.

    Asking for the next message says that the last is dealt with, and so does leaving a `with`
    block without an exception. Whatever was not dealt with comes again, with the same `origin`.

    Gaps, silence and other notices go to `on_notice`, which by default logs a warning.

    Without `resume` it starts from the retained values and keeps nothing. A `name` gives it a
    position of its own. `qos=0` lets the broker skip messages when it is slow. `attested` also
    takes what unmodified clients send, `security` asks for gateways' security events, and
    `share=(k, n)` takes the k-th of n shares of the devices. `host`, `port` and `plain_port` reach
    a node that has moved, and `tls_only` keeps off its plain listener.
    """

    def __init__(
        self,
        identity: Folder,
        filters: str | Iterable[str],
        *,
        on_notice: NoticeHandler = log_notice,
        resume: bool = True,
        name: str | None = None,
        qos: int = 1,
        attested: bool = False,
        security: bool = False,
        share: tuple[int, int] | None = None,
        host: str | None = None,
        port: int | None = None,
        plain_port: int | None = None,
        tls_only: bool = False,
        timeout: float = 30.0,
    ) -> None:
        self.on_notice = on_notice
        self._taker: int | None = None
        self._native = _native.Reader(
            identity,
            filters,
            host=host,
            port=port,
            plain_port=plain_port,
            timeout=timeout,
            resume=resume,
            name=name,
            qos=qos,
            attested=attested,
            security=security,
            share=share,
            tls_only=tls_only,
        )

    def recv(self, timeout: float | None = None) -> Message | None:
        """The next message, or None if none comes within `timeout` seconds."""
        left = math.inf if timeout is None else timeout
        deadline, self._taker = time.monotonic() + left, get_ident()
        while isinstance(event := self._native.recv(left), Notice):
            self.on_notice(event)
            left = max(0.0, deadline - time.monotonic())
        return event

    def __iter__(self) -> "Self":
        return self

    def __next__(self) -> Message:
        """The next message. It stops once the reader is closed, which another thread may do."""
        self._taker = get_ident()
        try:
            while not isinstance(event := self._native.recv(math.inf), Message):
                if event is not None:
                    self.on_notice(event)
        except ClosedError:
            if self.closed:
                raise StopIteration from None
            raise
        return event

    def events(self) -> Iterator[Message | Notice]:
        """Messages and notices, in order. These notices do not go to `on_notice`."""
        try:
            while True:
                self._taker = get_ident()
                if (event := self._native.recv(math.inf)) is not None:
                    yield event
        except ClosedError:
            return

    def commit(self) -> None:
        """Makes it durable, now, that every message so far is dealt with."""
        self._native.commit()

    def close(self, *, commit: bool = True) -> None:
        """Commits and disconnects. It does not commit if told not to, or if the last message went
        to another thread, which may not be done with it."""
        self._native.close(commit and self._taker in (None, get_ident()))

    @property
    def closed(self) -> bool:
        """Whether it has been closed, or belongs to the process that this one was forked from."""
        return self._native.closed

    def __enter__(self) -> "Self":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close(commit=error is None)
