"""Envelopes alone, with no connection, spool or receipt.

`Sealer` is for readings that may be lost. The functions take raw keys, and are for checking another
implementation against this one and against `vectors/`.
"""

from ._native import Sealer, open_channel, open_device, open_receipt, seal_device

__all__ = ["Sealer", "open_channel", "open_device", "open_receipt", "seal_device"]
