"""Waveforms and vitals as arrays."""

import math
import subprocess
from pathlib import Path

import numpy
import pytest
from conftest import PATIENCE, TOPIC

import sealmq
from sealmq.frames import Waveform, decode, encode_vitals, encode_waveforms


def test_a_waveform_comes_in_physical_units_with_nan_for_a_missing_sample():
    [ecg, pleth] = decode(
        encode_waveforms(
            Waveform("II", "mV", 250, [1024, None, 1224], first_index=500, gain=200, baseline=1024),
            Waveform("Pleth", "", 125, numpy.array([1, -2], numpy.int16), first_index=250),
        )
    )
    assert (ecg.name, ecg.unit, ecg.rate_hz) == ("II", "mV", 250)
    assert isinstance(ecg.values, numpy.ndarray) and ecg.values.flags.writeable
    numpy.testing.assert_array_equal(ecg.values, [0, math.nan, 1])
    numpy.testing.assert_allclose(ecg.times, [2, 2.004, 2.008])
    assert list(pleth.values) == [1, -2] and "nan" not in repr(ecg)


def test_what_replay_sends_is_read_as_signals(site):
    Path("vitals.csv").write_text("Time [s],Temp [C]\n0,36.6\n")
    with sealmq.Reader("station", TOPIC) as reader:
        subprocess.check_call(f"sealmq replay vitals.csv --identity bed4 -t {TOPIC}".split())
        message = reader.recv(PATIENCE)
    [signal] = message.signals()
    assert (signal.name, signal.rate_hz, list(signal.values)) == ("Temp", None, [36.6])
    assert message.payload == encode_vitals(0, {"Temp": (36.6, "C")})


def test_without_numpy_samples_are_plain_arrays(python):
    child = python(
        "import sys; sys.modules['numpy'] = None\n"
        "print(sealmq.frames.decode(sealmq.frames.encode_vitals(0, {'HR': (72, '')}))[0].values)"
    )
    assert child.communicate(timeout=PATIENCE) == ("array('d', [72.0])\n", "")


def test_what_is_not_a_frame_is_refused():
    pytest.raises(sealmq.FrameError, decode, b"97")
    pytest.raises(sealmq.FrameError, encode_waveforms)
    pytest.raises(sealmq.FrameError, encode_vitals, math.nan, {"HR": (72, "bpm")})
    for rate in [0, -1, math.nan, math.inf, 1]:
        pytest.raises(sealmq.FrameError, encode_waveforms, Waveform("II", "mV", rate, [1, 2, 3]))
