"""Frames of waveforms and vitals: what `sealmq replay` sends, and what the dashboard shows."""

from array import array
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

__all__ = ["Signal", "Waveform", "decode", "encode_vitals", "encode_waveforms"]


@dataclass(frozen=True, slots=True, eq=False)
class Signal:
    """One signal of a frame. Its samples are NumPy arrays, or `array("d")` without NumPy."""

    name: str
    unit: str
    rate_hz: float | None
    """Samples a second, or None for readings that each have their own time."""
    times: "NDArray[float64]" = field(repr=False)
    """Seconds from the record's start."""
    values: "NDArray[float64]" = field(repr=False)
    """In `unit`, with NaN for a missing sample."""


@dataclass(frozen=True, slots=True, eq=False)
class Waveform:
    """Up to a second of a converter's integers. A value is `(sample - baseline) / gain`."""

    name: str
    unit: str
    rate_hz: float
    samples: Iterable[int | None] = field(repr=False)
    """None stands for a missing sample."""
    first_index: int = 0
    """How many samples of this signal came before these."""
    gain: float = 1.0
    baseline: int = 0


def decode(payload: bytes) -> list[Signal]:
    """The signals of a frame, in their source's order. Raises `FrameError` for other payloads."""
    doubles = _doubles()
    return [
        Signal(name, unit, rate_hz, doubles(times), doubles(values))
        for name, unit, rate_hz, times, values in _native.decode_frame(payload)
    ]


def encode_waveforms(*waveforms: Waveform) -> bytes:
    """A frame of waveforms, to publish."""
    return _native.encode_waveforms(
        [
            (it.name, it.unit, it.rate_hz, it.first_index, it.gain, it.baseline, list(it.samples))
            for it in waveforms
        ]
    )


def encode_vitals(time_s: float, vitals: Mapping[str, tuple[float | None, str]]) -> bytes:
    """A frame with one reading of each signal, such as `{"SpO2": (97, "%")}`, to publish."""
    readings = [(name, unit, value) for name, (value, unit) in vitals.items()]
    return _native.encode_readings(time_s, readings)


@cache
def _doubles() -> Callable[[bytearray], Any]:
    try:
        import numpy
    except ImportError:
        return lambda data: array("d", data)
    return numpy.frombuffer
