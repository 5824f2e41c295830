"""Builds firmware, and runs it on QEMU's Cortex-M4."""

import subprocess
from pathlib import Path

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parents[2]
WARNINGS = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]


def run(*command: str | Path, stdin: str = "") -> str:
    """Gives all that it printed, and fails with that if it does."""
    both = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, input=stdin, text=True, timeout=120, check=False, **both)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stdout}"
    return done.stdout


def firmware(name: str, library: str, include: str | Path = ".") -> str:
    sources = [f"{name}.c", "board.c", *(["panicked.c"] if library == "all" else [])]
    run(
        *["arm-none-eabi-gcc", *CORTEX_M4, *WARNINGS, "-Os", "-ffreestanding", "-nostdlib"],
        *[f"-I{ROOT}/bindings/c/include", f"-I{include}", f"-T{TESTS}/board.ld"],
        *[*(TESTS / source for source in sources), f"{library}/prefix/lib/libsealmq.a"],
        *["-Wl,--gc-sections", "-o", f"{name}-{library}.elf"],
    )
    return f"{name}-{library}.elf"


def emulate(image: str, *options: str) -> dict[str, str]:
    """Gives the lines that it printed, by their first word."""
    printed = run(
        *["qemu-system-arm", "-machine", "mps2-an386", "-nodefaults", "-display", "none"],
        *["-semihosting-config", "enable=on,target=native", "-kernel", image, *options],
    )
    lines = (line.split(" ", 1) for line in printed.splitlines() if not line.startswith("qemu"))
    return dict(lines)
