"""`AsyncDevice` and `AsyncReader`."""

import asyncio
import contextlib

import pytest
from conftest import PATIENCE, TOPIC, numbers

import sealmq


def test_no_message_is_lost_to_a_cancelled_wait(site):
    async def publish():
        async with sealmq.AsyncDevice("bed4") as device:
            for payload in numbers(300):
                await device.publish(TOPIC, payload)
                await asyncio.sleep(0.001)
            await device.publish_all([(TOPIC, bytes(1 << 20))])
            await device.publish(TOPIC, bytes(1 << 20))
            await device.flush()
            assert device.status().receipts == 302

    async def main():
        got, cancelled = [], 0
        async with sealmq.AsyncReader("station", TOPIC) as reader:
            publishing = asyncio.create_task(publish())
            while len(got) < 302:
                receiving = asyncio.create_task(reader.recv())
                await asyncio.sleep(0.0002)
                cancelled += receiving.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    got.append((await receiving).payload)
            await publishing
        assert got == numbers(300) + [bytes(1 << 20)] * 2 and cancelled
        async with sealmq.AsyncReader("station", TOPIC) as reader:
            assert await reader.recv(0.2) is None

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_notices_reach_a_coroutine_and_closing_ends_the_loop(site):
    async def main():
        async def on_notice(notice):
            if notice.kind == "disconnected":
                await reader.close()

        reader = await sealmq.AsyncReader("station", TOPIC, on_notice=on_notice)
        await asyncio.to_thread(site.down)
        return [message async for message in reader]

    assert asyncio.run(asyncio.wait_for(main(), PATIENCE)) == []


def test_errors_are_the_same(site):
    async def main():
        with pytest.raises(sealmq.ClosedError, match="not open yet"):
            await sealmq.AsyncDevice("bed4").publish(TOPIC, b"")
        with pytest.raises(sealmq.ForbiddenError):
            await anext(sealmq.AsyncReader("station", "ward2/#"))
        with pytest.raises(sealmq.UndeliveredError):
            async with sealmq.AsyncDevice("bed4") as device:
                await asyncio.to_thread(site.down)
                await device.publish(TOPIC, b"97")
                await device.flush(0.1)

    asyncio.run(main())
