"""The files in `vectors/`, which Rust and C pass too."""

import json

import pytest
from conftest import ROOT

import sealmq
from sealmq import envelopes

DEVICE, CHANNEL = (
    json.loads((ROOT / f"vectors/{name}.json").read_text()) for name in ["device", "channel"]
)
SECRET = bytes.fromhex(DEVICE["secret"])


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


def check(case, open_envelope, **keys):
    try:
        opened = open_envelope(bytes.fromhex(case["envelope"]), topic=case["topic"], **keys)
        outcome = opened.hex(), None
    except sealmq.EnvelopeError as error:
        outcome = None, error.refusal
    assert outcome == (case["payload"], case["refusal"])


@each(DEVICE["cases"])
def test_a_device_envelope_opens_or_is_refused(case):
    check(case, envelopes.open_device, secret=SECRET)


@each(CHANNEL["cases"])
def test_a_channel_envelope_opens_or_is_refused(case):
    keys = {name: bytes.fromhex(CHANNEL[name]) for name in ["site", "gateway_key", "root"]}
    check(case, envelopes.open_channel, **keys)


@each([case for case in DEVICE["cases"] if not case["refusal"]])
def test_sealing_gives_the_same_bytes(case):
    envelope = bytes.fromhex(case["envelope"])
    assert envelope == envelopes.seal_device(
        bytes.fromhex(case["payload"]),
        secret=SECRET,
        suite=case["name"].split(",")[0],
        topic=case["topic"],
        epoch=int.from_bytes(envelope[3:5], "big"),
        device=int.from_bytes(envelope[5:9], "big"),
        stream=envelope[9:21],
        time_us=int.from_bytes(envelope[25:32], "big"),
    )


def test_the_receipt_verifies_on_its_own_topic_only():
    given = dict(DEVICE["receipt"], secret=SECRET)
    receipt = bytes.fromhex(given.pop("bytes"))
    assert envelopes.open_receipt(receipt, **given) == (0, 63)
    with pytest.raises(sealmq.EnvelopeError):
        envelopes.open_receipt(receipt, **dict(given, topic="ward1/bed5/ecg"))
