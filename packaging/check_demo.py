"""Runs an installed program's demo, and uses its dashboard: check_demo.py PROGRAM PAGE_FOLDER"""

import http.cookiejar
import json
import re
import signal
import ssl
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

PATIENCE = 120


def use_dashboard(address: str, password: str, page: Path) -> None:
    # The demo's certificate is self-signed.
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPSHandler(context=context),
        urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar()),
    )

    def fetch(path: str, body: bytes | None = None) -> bytes:
        request = urllib.request.Request(address + path, body, {"Content-Type": "application/json"})
        with browser.open(request, timeout=PATIENCE) as answer:
            return bytes(answer.read())

    assert fetch("") == (page / "index.html").read_bytes()
    for file in filter(Path.is_file, page.rglob("*")):
        assert fetch(str(file.relative_to(page))) == file.read_bytes(), file
    fetch("api/session", json.dumps({"name": "nurse", "password": password}).encode())
    deadline = time.monotonic() + PATIENCE
    while not any(bed["waves"] for bed in json.loads(fetch("api/beds"))):
        assert time.monotonic() < deadline, "no reading reached the dashboard"
        time.sleep(0.1)


def main(program: str, page: str) -> None:
    command = [program, "demo", "--beds", "2", "--seconds", str(PATIENCE)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            assert demo.stdout
            said = ""
            while not (found := re.search(r"(https://\S+/)\n.*password (\w+)\n", said)):
                said += (line := demo.stdout.readline())
                assert line, f"the demo showed no dashboard:\n{said}"
            use_dashboard(found[1], found[2], Path(page))
        finally:
            demo.send_signal(signal.SIGINT)
            demo.communicate(timeout=PATIENCE)
    assert demo.returncode == 0, "the demo failed"


if __name__ == "__main__":
    main(*sys.argv[1:])
