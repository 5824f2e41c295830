"""Runs a Markdown file's `sh` blocks line by line, and then its `python` blocks, in this folder."""

import contextlib
import fcntl
import os
import re
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

# These build or install. scripts/tests/packages runs the installs, and this is part of the last.
BUILDS = re.compile(
    r"cargo install --locked --path crates/cli|pip install (\.|'\.\[[a-z,]+\]')"
    r"|scripts/package|scripts/test"
)
SERVERS = re.compile(r"sealmq (up|bridge|broker|proxy) ")


def raise_loopback():
    """A new network namespace starts with it down."""
    get_flags, set_flags, up = 0x8913, 0x8914, 1
    with socket.socket() as probe:
        request = struct.Struct("16sH22x")
        _, flags = request.unpack(fcntl.ioctl(probe, get_flags, request.pack(b"lo", 0)))
        if not flags & up:
            fcntl.ioctl(probe, set_flags, request.pack(b"lo", flags | up))


def serve(command, servers):
    server = subprocess.Popen(["bash", "-c", f"exec {command}"], stdout=subprocess.PIPE, text=True)
    servers.callback(server.wait)
    servers.callback(os.kill, server.pid, signal.SIGTERM)
    if not any("ready" in line for line in server.stdout):
        sys.exit(f"`{command}` ended before it was ready")


def main(text):
    def blocks(language):
        return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)

    raise_loopback()
    with contextlib.ExitStack() as servers:
        for line in "".join(blocks("sh")).replace("\\\n", " ").splitlines():
            command = re.sub(r"(^|\s+)# .*", "", line).replace("cargo run --release --", "sealmq")
            if not command or BUILDS.fullmatch(command):
                continue
            print("$", command, flush=True)
            if SERVERS.match(command):
                serve(command, servers)
            else:
                bash = ["bash", "-eo", "pipefail", "-c", command]
                subprocess.run(bash, check=True, timeout=120, stdin=subprocess.DEVNULL)
        for program in blocks("python"):
            subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


if __name__ == "__main__":
    main(Path(sys.argv[1]).read_text())
