"""The keywords of `Device` and `Reader`, for the asyncio forms that pass them on."""

from typing import TypedDict

from ._types import NoticeHandler


class AddressOptions(TypedDict, total=False):
    host: str | None
    port: int | None
    plain_port: int | None
    timeout: float


class DeviceOptions(AddressOptions, total=False):
    spool_limit: int | None


class ReaderOptions(AddressOptions, total=False):
    on_notice: NoticeHandler
    resume: bool
    name: str | None
    qos: int
    attested: bool
    security: bool
    share: tuple[int, int] | None
    tls_only: bool
