"""Real nodes, run by the `sealmq` on PATH."""

import random
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

import sealmq

ROOT = Path(__file__).parents[3]
TOPIC = "ward1/bed4/spo2"
PATIENCE = 60


class Site:
    """One node with the README's `bed4` and `station`, in the current folder."""

    def __init__(self, *serve: str) -> None:
        self.serve, self.port, self.node = serve or ("up",), free_port(), None
        self.run(f"init --tls-port {self.port}")
        self.run("device add bed4 --topic ward1/bed4/# --out bed4")
        self.run("reader add station --topic ward1/# --out station")

    def run(self, words: str) -> str:
        return subprocess.check_output(["sealmq", *words.split(), "--site", "ward1"], text=True)

    def up(self) -> None:
        command = ["sealmq", *self.serve, "--site", "ward1", "--until-stdin-closes"]
        self.node = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert b"ready" in self.node.stdout.readline()

    def down(self) -> None:
        if self.node:
            self.node.communicate(timeout=PATIENCE)
            self.node = None

    def enrol(self) -> None:
        sealmq.Device("bed4").close()
        sealmq.Reader("station", TOPIC, resume=False).close()


@pytest.fixture(autouse=True)
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def site() -> Iterator[Site]:
    site = Site()
    site.up()
    yield site
    site.down()


@pytest.fixture
def python() -> Iterator[Callable[[str], subprocess.Popen]]:
    """Starts a program, with `sealmq` imported and `TOPIC` set."""
    children = []

    def start(code: str) -> subprocess.Popen:
        command = [sys.executable, "-uc", f"import sealmq\nTOPIC = {TOPIC!r}\n{code}"]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        children.append(subprocess.Popen(command, text=True, **pipes))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


def free_port() -> int:
    """Below the ports of outgoing connections, so that it stays free while a node restarts."""
    while True:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", random.SystemRandom().randrange(10_000, 32_000)))
            except OSError:
                continue
            return probe.getsockname()[1]


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.005)


def send(*payloads: bytes) -> None:
    with sealmq.Device("bed4") as device:
        device.publish_all((TOPIC, payload) for payload in payloads)


def numbers(*bounds: int) -> list[bytes]:
    return [b"%d" % number for number in range(*bounds)]


def payloads(reader: sealmq.Reader, count: int) -> list[bytes]:
    return [reader.recv(PATIENCE).payload for _ in range(count)]
