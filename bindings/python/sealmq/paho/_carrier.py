"""Moves a session's packets through a paho client, without taking over the client's callbacks.

Messages come in on paho's thread. Everything goes out from one thread of the carrier's own, which
holds no lock while it calls paho, since paho holds its own while it calls the program.
"""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import MQTTErrorCode

from .._native import Carried
from .._types import log
from ..errors import BusyError, ClosedError, SealmqError

if TYPE_CHECKING:
    from .._native import Calls

# How often the client's connection is looked at, and how long a session waits to start again.
LOOK = 0.05
RETRY = 0.5
# A subscription's answer is lost if the program replaces `on_subscribe` at the wrong moment.
SUBACK_PATIENCE = 10.0

# paho has one callback for each filter.
claimed: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()
claiming = threading.Lock()


class Answers:
    """Stands before the program's `on_subscribe`, and keeps our own SUBACKs from it."""

    def __init__(self, program: Callable[..., object] | None) -> None:
        self.program = program
        self.lock = threading.Lock()
        self.awaited: dict[int | None, Callable[[bytes], None]] = {}

    def __call__(self, client: Client, userdata: Any, mid: int, codes: Any, *rest: Any) -> None:
        with self.lock:
            answer = self.awaited.pop(mid, None)
        if answer:
            answer(bytes(getattr(code, "value", code) for code in codes))
        elif self.program:
            self.program(client, userdata, mid, codes, *rest)


class Carrier:
    """`deliver` hands over the session's events, and `changed` guards the session."""

    def __init__(self, client: Client, session: Carried, deliver: Callable[[], None]) -> None:
        self.client, self.session, self.deliver = client, session, deliver
        self.changed = threading.Condition()
        self.wake = threading.Event()
        self.stopped = False
        self.failure: BaseException | None = None
        self._socket: object = None
        self._retry_at = 0.0
        self._unanswered: dict[int, float] = {}
        self._received: MQTTMessage | None = None
        self._queued: MQTTMessageInfo | None = None
        self._thread = threading.Thread(target=self._run, name="sealmq-paho", daemon=True)

    def start(self) -> None:
        with claiming:
            routes = claimed.setdefault(self.client, set())
            if routes.intersection(self.session.routes):
                self.session.close(False)
                raise BusyError(
                    "this client already carries a reader, or this device\n"
                    "hint: give one reader all the filters, or use a second client"
                )
            routes.update(self.session.routes)
        for route in self.session.routes:
            self.client.message_callback_add(route, self._on_message)
        self._thread.start()

    def stop(self, commit: bool) -> None:
        """The callbacks stay, doing nothing, so that envelopes do not reach `on_message`."""
        if self.session.inherited:
            return
        with self.changed:
            if self.stopped:
                return
            self.stopped = True
            self.changed.notify_all()
        self.wake.set()
        with claiming:
            claimed[self.client].difference_update(self.session.routes)
        calls = self.session.close(commit)
        if self._is_current():
            self._make(calls)

    def wait(self, done: Callable[[], bool], timeout: float) -> bool:
        """Says whether `done` came true in time."""
        self.session.check_process()
        with self.changed:
            finished = self.changed.wait_for(lambda: self.stopped or done(), min(timeout, 1e9))
        self.check()
        return finished

    def check(self) -> None:
        if self.failure:
            raise self.failure
        if self.stopped:
            raise ClosedError("this has been closed\nhint: open the identity again")

    def _on_message(self, _client: Client, _userdata: Any, message: MQTTMessage) -> None:
        # paho calls once for each filter that matches.
        if message is not self._received:
            self._received, id = message, message.mid if message.qos == 1 else 0
            receive = partial(self.session.receive, message.topic, message.payload, id)
            self._step(lambda: receive(bool(message.retain)))
            self.wake.set()

    def _on_suback(self, id: int, codes: bytes) -> None:
        self._unanswered.pop(id, None)
        self._step(lambda: self.session.subscribed(id, codes))
        self.wake.set()

    def _step(self, work: Callable[[], "Calls | None"]) -> "Calls | None":
        """After an exception nothing more is committed. The program's own goes on up to paho."""
        with self.changed:
            try:
                if not self.stopped:
                    self._follow()
                if self.stopped:
                    return None
                calls = work()
                self.deliver()
                self.changed.notify_all()
                return calls
            except BaseException as error:
                self._fail(error)
                if isinstance(error, SealmqError):
                    return None
                raise

    def _run(self) -> None:
        try:
            while calls := self._step(self.session.poll):
                self._make(calls)
                self.wake.wait(min(calls["idle"], LOOK))
                self.wake.clear()
        except Exception as error:
            self._fail(error)
            raise

    def _fail(self, error: BaseException) -> None:
        if not self.failure:
            # The program's own exception may quote a reading.
            log.error("stopped: %s", error if isinstance(error, SealmqError) else type(error))
            self.failure = error
            self.stop(commit=False)

    def _is_current(self) -> bool:
        return self.client.is_connected() and self.client.socket() is self._socket

    def _follow(self) -> None:
        """Starts the session afresh on each of the client's connections, and whenever it asks."""
        now = time.monotonic()
        if self._socket and not self._is_current():
            self._socket, self._retry_at, self._queued = None, 0.0, None
            self.session.disconnect("the client's connection has ended")
            self.deliver()
            if self.stopped:
                return
        elif any(now > deadline for deadline in list(self._unanswered.values())):
            self.session.disconnect("the broker has not confirmed a subscription")
        if self.session.broken() is None:
            return
        self._unanswered.clear()
        if self.client.is_connected() and now >= self._retry_at and not self._is_backlogged():
            self._socket, self._retry_at = self.client.socket(), now + RETRY
            self.session.connect()

    def _is_backlogged(self) -> bool:
        """A fresh start sends the spool again, which must not pile up in the client."""
        queued = self._queued
        if queued is None or queued.rc != MQTTErrorCode.MQTT_ERR_SUCCESS:
            return False
        return not queued.is_published()

    def _make(self, calls: "Calls") -> None:
        client = self.client
        for id, filters in calls["subscribe"]:
            with claiming:
                if not isinstance(answers := client.on_subscribe, Answers):
                    client.on_subscribe = answers = Answers(answers)
            self._unanswered[id] = time.monotonic() + SUBACK_PATIENCE
            with answers.lock:
                answers.awaited[client.subscribe(filters)[1]] = partial(self._on_suback, id)
        for topic, payload, qos, retain in calls["publish"]:
            sent = client.publish(topic, payload, qos, retain)
            self._queued = sent if qos else self._queued
        for mid in calls["acknowledge"]:
            client.ack(mid, 1)
