"""Ctrl-C, the GIL and forks."""

import signal

import pytest
from conftest import PATIENCE, TOPIC, payloads

import sealmq

# Each would wait for an hour: the node is stopped once the program prints.
WAITS = {
    "enrolment": ("", "sealmq.Device('fresh', timeout=3600)"),
    "subscription": ("", "sealmq.Reader('station', TOPIC, timeout=3600)"),
    "message": ("reader = sealmq.Reader('station', TOPIC)", "next(reader)"),
    "receipt": (
        "device = sealmq.Device('bed4', timeout=3600)",
        "with device: device.publish(TOPIC, '97')",
    ),
    "asyncio": (
        (
            "import asyncio\n"
            "async def main():\n"
            "    async with sealmq.AsyncDevice('bed4', timeout=3600) as device:\n"
            "        await device.publish(TOPIC, '97')"
        ),
        "asyncio.run(main())",
    ),
}

# It runs only if the wait has let go of the GIL.
BYSTANDER = """
import signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
def bystander():
    time.sleep(0.2)
    print("running")
print("set up")
input()
threading.Thread(target=bystander).start()
"""


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_lets_other_threads_run_and_ends_at_ctrl_c(site, python, wait):
    site.enrol()
    site.run("device add fresh --topic ward1/fresh --out fresh")
    child = python(BYSTANDER.join(WAITS[wait]))
    assert child.stdout.readline() == "set up\n"
    site.down()
    print(file=child.stdin, flush=True)
    assert child.stdout.readline() == "running\n"
    child.send_signal(signal.SIGINT)
    assert child.wait(PATIENCE) == -signal.SIGINT
    assert child.stderr.read().endswith("KeyboardInterrupt\n")


FORK = """
import os, sys
device, reader = sealmq.Device('bed4'), sealmq.Reader('station', 'ward1/bed4/other')
sealer = sealmq.envelopes.Sealer('bed4', TOPIC)
device.publish(TOPIC, 'before')
device.flush()
done, tell = os.pipe()
if os.fork() == 0:
    with device, reader:
        for use in [lambda: device.publish(TOPIC, ''), device.flush, reader.recv, lambda: sealer.seal('')]:
            try:
                use()
            except sealmq.ForkedError:
                print('refused')
    with sealmq.Device('bed4') as own:
        own.publish(TOPIC, 'child')
    os.write(tell, b'.')
    sys.stdin.read()
    sys.exit()
os.read(done, 1)
device.publish(TOPIC, 'after')
device.close()
reader.close()
sealmq.Reader('station', 'ward1/bed4/other').close()
print('opened again')
"""


def test_a_forked_child_cannot_use_or_disturb_what_its_parent_opened(site, python):
    with sealmq.Reader("station", TOPIC) as reader:
        parent = python(FORK)
        said = [parent.stdout.readline() for _ in range(5)]
        assert said == ["refused\n"] * 4 + ["opened again\n"], parent.communicate()
        assert parent.communicate(timeout=PATIENCE) == ("", "")
        before, child, after = [reader.recv(PATIENCE) for _ in range(3)]
    assert [it.payload for it in [before, child, after]] == [b"before", b"child", b"after"]
    assert before.origin.stream == after.origin.stream != child.origin.stream


def test_what_a_killed_program_had_published_is_delivered(site, python):
    site.enrol()
    sealmq.Reader("station", TOPIC).close()
    site.down()
    code = "import os; device = sealmq.Device('bed4'); device.publish(TOPIC, '97')"
    assert python(f"{code}; os.kill(os.getpid(), 9)").wait(PATIENCE) == -9
    site.up()
    sealmq.Device("bed4").close()
    with sealmq.Reader("station", TOPIC) as reader:
        assert payloads(reader, 1) == [b"97"]
