"""The build backend: maturin's, with the `sealmq` command added to each wheel.

A node starts its parts by running its own executable again, so the command has to be the real
program and not a Python entry point. maturin builds either a module or a program, but it packs
whatever is in the module's data folder, and pip installs that folder's `scripts` beside `python`.
"""

import argparse
import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

DATA = Path("sealmq._native.data")

Settings = Mapping[str, Any] | None


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with command(config_settings):
        return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with command(config_settings):
        return maturin.build_editable(wheel_directory, config_settings, metadata_directory)


@contextmanager
def command(settings: Settings) -> Iterator[None]:
    """Puts the command, built as maturin is told to build, in the data folder for a while."""
    if not shutil.which("cargo"):
        raise SystemExit("building sealmq needs Rust\nhint: install it from https://rustup.rs")
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--target")
    parser.add_argument("--target-dir")
    given, _ = parser.parse_known_args(maturin.get_maturin_pep517_args(settings))
    flags = [f"--{name.replace('_', '-')}={it}" for name, it in vars(given).items() if it]
    build = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics", *flags]
    report = subprocess.run(build, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    [program] = filter(None, (json.loads(line).get("executable") for line in report))
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(program, DATA / "scripts")
        yield
    finally:
        shutil.rmtree(DATA)
