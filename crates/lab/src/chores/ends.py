"""Python's part in `sealmq bench chores`, which is timed from outside.

ends.py publish|spool|read IDENTITY TOPIC COUNT
"""

import sys

import sealmq

READING = b"7" * 100

if __name__ == "__main__":
    what, identity, topic, count = sys.argv[1:]
    if what == "read":
        with sealmq.Reader(identity, topic) as reader:
            for _ in range(int(count)):
                if reader.recv(60) is None:
                    sys.exit("readings did not arrive")
    else:
        device = sealmq.Device(identity)
        for _ in range(int(count)):
            device.publish(topic, READING)
        device.close(flush=what == "publish")
