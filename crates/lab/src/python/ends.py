"""The Python half of `sealmq bench python`. It prints JSON.

ends.py seal BYTES SECONDS DEVICE
ends.py INTERFACE BYTES SECONDS DEVICE READER
"""

import asyncio
import json
import os
import sys
import time
import timeit
from multiprocessing import get_context
from multiprocessing.connection import Connection

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import sealmq

TOPIC = "ward1/bed1/image"
PATIENCE = 60
TURNS = 25
# Like the paper's pipeline, it is a closed loop: so many bursts are between device and reader.
BURSTS = 4
BURST_BYTES = 256 << 10
BURST_MESSAGES = 256


def seal(payload: bytes, seconds: float, device: str) -> dict[str, float]:
    """Nanoseconds a call. The two take turns and keep their best, to shut out other work. The
    nonce is fixed and there is no associated data, which favours `cryptography`."""
    names = {
        "seal": sealmq.envelopes.Sealer(device, TOPIC).seal,
        "encrypt": AESGCM(os.urandom(32)).encrypt,
        "payload": payload,
        "nonce": bytes(12),
    }
    calls = {"sealmq_ns": "seal(payload)", "cryptography_ns": "encrypt(nonce, payload, None)"}
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(TURNS):
        for name, call in calls.items():
            count = int(seconds * 1e9 / (2 * TURNS) / best[name]) + 1
            each = timeit.timeit(call, number=count, globals=names) * 1e9 / count
            best[name] = min(best[name], each)
    return best


def burst_of(payload: bytes) -> int:
    return min(BURST_MESSAGES, -(-BURST_BYTES // len(payload)))


def read(interface: str, payload: bytes, folder: str, pipe: Connection) -> None:
    """Checks every message, and answers each burst. An empty message ends the run."""
    burst, count = burst_of(payload), 0

    def arrived(message: sealmq.Message) -> bool:
        nonlocal count
        if not message.payload:
            return False
        if message.payload != payload:
            sys.exit("a message arrived changed")
        count += 1
        if count % burst == 0:
            pipe.send_bytes(b"")
        return True

    async def read_async() -> None:
        async with sealmq.AsyncReader(folder, TOPIC) as reader:
            pipe.send(time.process_time())
            while arrived(await anext(reader)):
                pass

    if interface == "asyncio":
        asyncio.run(read_async())
    else:
        with sealmq.Reader(folder, TOPIC) as reader:
            pipe.send(time.process_time())
            while arrived(next(reader)):
                pass
    pipe.send((count, time.process_time()))


def pipeline(
    interface: str, payload: bytes, seconds: float, device: str, reader: str
) -> dict[str, float]:
    """The device is in this process and the reader in another, as in the paper's pipeline."""
    pipe, theirs = get_context("fork").Pipe()
    child = get_context("fork").Process(
        target=read, args=(interface, payload, reader, theirs), daemon=True
    )
    child.start()
    theirs.close()
    reader_before, burst = pipe.recv(), burst_of(payload)

    async def run() -> dict[str, float]:
        async with sealmq.AsyncDevice(device) as waited:
            plain, sent = waited._end, 0
            start, before = time.perf_counter(), time.process_time()
            while time.perf_counter() - start < seconds:
                if interface == "asyncio":
                    for _ in range(burst):
                        await waited.publish(TOPIC, payload)
                elif interface == "publish_all":
                    plain.publish_all([(TOPIC, payload)] * burst)
                else:
                    for _ in range(burst):
                        plain.publish(TOPIC, payload)
                sent += 1
                if sent >= BURSTS:
                    take_credit()
            for _ in range(min(sent, BURSTS - 1)):
                take_credit()
            elapsed, spent = time.perf_counter() - start, time.process_time() - before
            plain.publish(TOPIC, b"")
        count, reader_after = pipe.recv()
        if count != sent * burst:
            sys.exit(f"{sent * burst} messages were sent and {count} arrived")
        return {"count": count, "seconds": elapsed, "cpu_s": spent + reader_after - reader_before}

    def take_credit() -> None:
        if not pipe.poll(PATIENCE):
            sys.exit("messages did not arrive")
        pipe.recv_bytes()

    return asyncio.run(run())


if __name__ == "__main__":
    what, size, seconds, *folders = sys.argv[1:]
    given = os.urandom(int(size)), float(seconds)
    print(
        json.dumps(seal(*given, *folders) if what == "seal" else pipeline(what, *given, *folders))
    )
