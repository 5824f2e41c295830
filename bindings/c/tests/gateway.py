"""Firmware and the Linux example against real nodes. scripts/tests/firmware runs it."""

import contextlib
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from board import ROOT, emulate, firmware, run

SEALMQ = ROOT / "target/debug/sealmq"
NOT_AUTHORIZED = 5


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)


@contextlib.contextmanager
def background(log: Path, ready: str, *command: str | Path) -> Iterator[subprocess.Popen]:
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        until(f"{log} to say {ready}", lambda: ready in log.read_text())
        yield process
    except BaseException:
        print(f"{log.name}:\n{log.read_text()}")
        raise
    finally:
        process.terminate()
        process.wait(30)


class Node:
    def __init__(self, site: Path, *options: str | Path):
        self.site, self.port = site, free_port()
        ports = ["--tls-port", str(free_port()), "--plain-port", str(self.port), "--web-port", "0"]
        self.do("init", "--host", "127.0.0.1", *ports, *options)

    def do(self, *arguments: str | Path) -> str:
        return run(SEALMQ, *arguments, "--site", self.site)

    def up(self) -> contextlib.AbstractContextManager[subprocess.Popen]:
        return background(self.site.with_suffix(".log"), "ready", SEALMQ, "up", "--site", self.site)

    def add(self, role: str, name: str, *options: str) -> Path:
        out = self.site.with_name(f"{name}.{role}")
        self.do(role, "add", name, "--topic", "ward1/#", "--out", out, *options)
        return out

    def status(self) -> dict:
        return json.loads(self.do("status", "--json"))

    def log_in(self, name: str, password: str) -> int:
        """Gives the code in the CONNACK."""
        texts = [it.encode() for it in (name, name, password)]
        body = b"\0\4MQTT\4\xc2\0\0" + b"".join(bytes([0, len(it)]) + it for it in texts)
        with socket.create_connection(("127.0.0.1", self.port), 30) as link:
            link.sendall(bytes([0x10, len(body)]) + body)
            return link.makefile("rb").read(4)[3]

    def boot(self, image: str) -> dict[str, str]:
        return emulate(image, "-serial", f"tcp:127.0.0.1:{self.port},nodelay=on")

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[Callable[[int], list[dict]]]:
        """Gives a function that waits until a new reader has had that many readings."""
        log = self.site.with_name(f"{name}.log")

        def readings() -> list[dict]:
            lines = log.read_text().split("\n")[:-1]
            found = [json.loads(line) for line in lines if line.startswith("{")]
            return [it for it in found if "payload" in it]

        def wait_for(count: int) -> list[dict]:
            until(f"{count} readings", lambda: len(readings()) >= count)
            return readings()

        sub = [SEALMQ, "sub", "--identity", self.add("reader", name), "-t", "ward1/#", "--json"]
        with background(log, "subscribed", *sub):
            yield wait_for


def example(program: str, folder: Path, port: int, gateway: str, lines: str) -> None:
    where = ["127.0.0.1", str(port), gateway, folder.stem, "ward1/bed5/pulse"]
    run(program, folder / "state", *where, stdin=lines)


def main(scratch: Path) -> None:
    hub = Node(scratch / "hub")
    with hub.up():
        homes = [Node(scratch / it, "--join", hub.add("gateway", it)) for it in ("east", "west")]
        home, standby = homes
        with standby.up():
            with home.up():
                password = firmware_on_a_cortex_m4(hub, home, scratch)
                bed5 = example_on_linux(hub, home)
                hub.do("failover", "east", "west")
                until("the standby to have the secrets", lambda: is_shared(home))
            on_a_standby(hub, standby, bed5, password)
        with home.up():
            assert home.log_in("bed4", password) == NOT_AUTHORIZED
            home.boot("bedside-ascon.elf")
        print("A spent token is refused, also after a restart and on a standby")
        through_mosquitto(hub, home, bed5)


def firmware_on_a_cortex_m4(hub: Node, home: Node, scratch: Path) -> str:
    folder = home.add("device", "bed4", "--firmware", "--suite", "ascon-aead128")
    assert all(it.stat().st_mode & 0o077 == 0 for it in [folder, *folder.iterdir()])
    image = firmware("bedside", "ascon", folder)
    Path("flash").unlink(missing_ok=True)
    with hub.reading("nurse") as wait_for:
        before = time.time()
        first = home.boot(image)
        assert before - 3 < int(first["time"]) < time.time() + 3 and "ratcheted" not in first
        # Its heartbeat promised another message within a second.
        log = scratch / "nurse.log"
        until("the reader to miss it", lambda: "silent" in log.read_text())
        home.do("rotate", "bed4")
        second = home.boot(image)
        assert "ratcheted" in second and Path("flash").read_bytes()[5:7] == b"\0\2"
        got = wait_for(6)
    assert [it["payload"] for it in got] == ["71", "72", "73"] * 2
    assert all(it["device"] == "bed4" and it["trusted_time"] for it in got)
    assert len({it["stream"] for it in got}) == 2
    for password in (first["password"], second["password"], "", "secret", "1a" + "00" * 30):
        assert home.log_in("bed4", password) == NOT_AUTHORIZED
    later = second["password"][:14] + "f" + second["password"][15:]
    assert home.log_in("bed4", later) == NOT_AUTHORIZED
    print("A gateway accepted the Cortex-M4's readings under two secrets, and a reader opened them")
    return second["password"]


def example_on_linux(hub: Node, home: Node) -> Path:
    folder = home.add("device", "bed5", "--firmware")
    with hub.reading("doctor") as wait_for:
        example("example/bedside", folder, home.port, "east", "60\n61\r\n")
        home.do("rotate", "bed5")
        example("./bedside", folder, home.port, "east", "62\n")
        assert [it["payload"] for it in wait_for(3)] == ["60", "61", "62"]
    assert (folder / "state").read_bytes()[5:7] == b"\0\2"
    print("The example works, built with CMake and with pkg-config")
    return folder


def is_shared(home: Node) -> bool:
    vault = home.status()["vault"]
    return bool(vault["failover"]) and not vault["unshared"]


def on_a_standby(hub: Node, standby: Node, bed5: Path, password: str) -> None:
    assert standby.log_in("bed4", password) == NOT_AUTHORIZED
    with hub.reading("porter") as wait_for:
        example("./bedside", bed5, standby.port, "west", "63\n")
        assert [(it["payload"], it["gateway"]) for it in wait_for(1)] == [("63", "west")]


def through_mosquitto(hub: Node, home: Node, bed5: Path) -> None:
    port, log = free_port(), hub.site.with_name("mosquitto.log")
    bridge = [SEALMQ, "bridge", "--site", home.site, "-h", "127.0.0.1", "-p", str(port)]
    with (
        background(log, "running", "mosquitto", "-p", str(port)),
        background(log.with_name("bridge.log"), "ready", *bridge),
        hub.reading("clerk") as wait_for,
    ):
        example("./bedside", bed5, port, "east", "64\n")
        assert [it["payload"] for it in wait_for(1)] == ["64"]
    print("The example works through Mosquitto")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
