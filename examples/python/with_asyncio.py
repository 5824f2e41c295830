"""Streams a waveform while it reads it back as samples. Run it beside the folders `bed4` and
`station`, which the README makes."""

import asyncio
import math

import sealmq
from sealmq.frames import Waveform, encode_waveforms

TOPIC = "ward1/bed4/pleth"
RATE, FRAME, FRAMES = 100, 10, 5


async def measure() -> None:
    async with sealmq.AsyncDevice("bed4") as device:
        for first in range(0, FRAMES * FRAME, FRAME):
            samples = [round(1000 * math.sin(index / 8)) for index in range(first, first + FRAME)]
            pleth = Waveform("Pleth", "NU", RATE, samples, first_index=first, gain=1000)
            await device.publish(TOPIC, encode_waveforms(pleth))
            await asyncio.sleep(FRAME / RATE)


async def main() -> None:
    async with sealmq.AsyncReader("station", TOPIC) as reader:
        bed = asyncio.create_task(measure())
        async for message in reader:
            [pleth] = message.signals()
            print(f"{pleth.times[0]:.1f} s: {pleth.name} up to {max(pleth.values):.2f}")
            if message.origin.sequence == FRAMES - 1:
                break
        await bed


asyncio.run(main())
