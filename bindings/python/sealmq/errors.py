"""What can go wrong. Each message names the cause and the next step, and holds no key or payload."""


class SealmqError(Exception):
    """The base of every exception of this package."""

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""


class IdentityError(SealmqError):
    """The folder holds no identity, a damaged one, or one of another role."""


class EnrolmentError(IdentityError):
    """The folder's token has expired, has been used, or was refused."""


class NotAcceptedError(IdentityError):
    """The node does not accept the identity, as after it was revoked, or a stock broker its login."""


class UnreachableError(SealmqError, ConnectionError):
    """The node cannot be reached, and what was asked for cannot wait for it."""


class TopicError(SealmqError, ValueError):
    """The topic, filter or share is not valid."""


class ForbiddenError(SealmqError, PermissionError):
    """The identity has no right to the topic."""


class TooLargeError(SealmqError, ValueError):
    """The payload is longer than `MAX_PAYLOAD`, or than a stock broker takes."""


class RefusedError(SealmqError):
    """The gateway refused messages that had been spooled. They are gone."""

    @property
    def count(self) -> int:
        """How many."""
        return int(self.args[1])


class UndeliveredError(SealmqError):
    """Messages have no receipt yet. They are safe in the spool, so do not publish them again."""

    @property
    def pending(self) -> int:
        """How many."""
        return int(self.args[1])


class StorageError(SealmqError, OSError):
    """The identity's folder cannot be read or written, or its spool was damaged."""


class SpoolFullError(StorageError):
    """The spool is at its limit, so the message was not taken."""


class BusyError(SealmqError):
    """Another reader has this identity's position on these filters."""


class ClosedError(SealmqError, ValueError):
    """The object has been closed."""


class ForkedError(SealmqError, RuntimeError):
    """The object was opened before a fork. The child must open its own."""


class FrameError(SealmqError, ValueError):
    """The payload is not a frame, or the samples do not make one."""


class EnvelopeError(SealmqError, ValueError):
    """An envelope or a receipt does not verify."""

    @property
    def refusal(self) -> str:
        """Why, by the protocol's name for it, such as `bad_tag`."""
        return str(self.args[1])
