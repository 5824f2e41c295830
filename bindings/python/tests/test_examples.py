"""Every example, and every command that the README shows. scripts/tests/firmware runs C's."""

import json
import math
import re
import shutil
import subprocess
import sys

import pytest
from conftest import PATIENCE, ROOT

PRINTS = {
    "plain.py": "bed4 ward1/bed4/temperature 36.8 live: True\n",
    "with_asyncio.py": "0.4 s: Pleth up to -0.16\n",
    "with_paho.py": "bed4 ward1/bed4/respiration 16\n",
}


def output(*command, timeout=PATIENCE):
    return subprocess.check_output(command, text=True, timeout=timeout)


@pytest.mark.parametrize("name", sorted(it.name for it in ROOT.glob("examples/python/*.py")))
def test_a_python_example(site, name):
    assert output(sys.executable, ROOT / "examples/python" / name).endswith(PRINTS[name])


def test_the_rust_example(site):
    assert output("sealmq-example") == "bed4 ward1/bed4/pulse 72\n"


def test_the_readme():
    # It uses the default ports, which a network of its own leaves free.
    apart = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.call([*apart, "true"]):
        apart = []
    runner, readme = ROOT / "bindings/python/tests/readme.py", ROOT / "README.md"
    said = output(*apart, sys.executable, runner, readme, timeout=5 * PATIENCE)
    assert (
        len(re.findall(r"^\$ sealmq ", said, re.MULTILINE))
        >= readme.read_text().count("\nsealmq ")
        > 0
    )


@pytest.mark.parametrize("what", ["seal", "publish", "publish_all", "asyncio"])
def test_the_benchmarks_script_delivers_what_it_counts(site, what):
    site.run("change bed4 --topic ward1/bed1/#")
    folders = ["bed4"] if what == "seal" else ["bed4", "station"]
    script = ROOT / "crates/lab/src/python/ends.py"
    figures = json.loads(output(sys.executable, script, what, "1024", "0.05", *folders))
    assert figures and all(0 < figure < math.inf for figure in figures.values())
