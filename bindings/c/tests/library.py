"""The vectors, the footprint and the instruction counts. scripts/tests/firmware runs it."""

import json
import re
from pathlib import Path

import stack
from board import ROOT, TESTS, WARNINGS, emulate, firmware, run

FLASH, RAM = 16 * 1024, 1024
VECTORS = json.loads((ROOT / "vectors/device.json").read_text())
SUITES = {int(it["envelope"][2:4], 16): it["name"].split(",")[0] for it in VECTORS["cases"]}


def write_vectors() -> None:
    def text(hex_digits: str) -> str:
        return '"' + "".join(f"\\x{byte:02x}" for byte in bytes.fromhex(hex_digits)) + '"'

    def array(name: str, hex_digits: str) -> str:
        numbers = ", ".join(map(str, bytes.fromhex(hex_digits)))
        return f"__attribute__((unused)) static const uint8_t {name}[] = {{{numbers}}};"

    statuses = {None: "OK", "bad_tag": "NOT_AUTHENTIC", "malformed": "MALFORMED"}
    lines = [
        f'#define TOPIC "{VECTORS["receipt"]["topic"]}"',
        f'#define LOGIN_NODE "{VECTORS["first_login"]["node"]}"',
        f'#define LOGIN_PASSWORD "{VECTORS["first_login"]["password"]}"',
        array("STORED_STATE", VECTORS["stored_state"]),
        array("NEXT_SECRET", VECTORS["next_preshared_secret"]),
        array("RECEIPT", VECTORS["receipt"]["bytes"]),
        "__attribute__((unused)) static const struct vector VECTORS[] = {",
        *(
            f'{{"{it["topic"]}", {text(it["envelope"])}, {len(it["envelope"]) // 2}, '
            f"{text(it['payload'] or '')}, SEALMQ_{statuses[it['refusal']]}}},"
            for it in VECTORS["cases"]
        ),
        "{0}};\n",
    ]
    Path("vectors.h").write_text("\n".join(lines))


def check_footprint() -> None:
    """Links every function with nothing else, which also proves that none can panic."""
    header = (ROOT / "bindings/c/include/sealmq.h").read_text()
    roots = [f"-u{name}" for name in set(re.findall(r"(sealmq_\w+)\(", header))]
    assert len(roots) > 10
    library = "ascon/prefix/lib/libsealmq.a"
    run("arm-none-eabi-ld", "--gc-sections", "-esealmq_start", *roots, library, "-o", "alone")
    flash, data, zeroed = map(int, run("arm-none-eabi-size", "alone").split()[6:9])
    deepest = stack.deepest(run("arm-none-eabi-objdump", "-d", "--no-show-raw-insn", "alone"))
    assert int(emulate(firmware("checks", "ascon"))["vectors"]) >= 6
    state, used = (int(count("ascon")[name]) for name in ("state", "stack"))
    print(f"With Ascon alone: {flash} B of flash, {state} B of state, {deepest} B of stack")
    assert flash <= FLASH and data == zeroed == 0 and state + deepest <= RAM
    assert 0.9 * deepest < used <= deepest, f"a run used {used} B of stack"


def check_vectors() -> None:
    sources = [TESTS / "checks.c", TESTS / "host.c"]
    flags = run("pkg-config", "--cflags", "--libs", "sealmq").split()
    run("cc", *WARNINGS, "-fsanitize=address,undefined", "-I.", *sources, *flags, "-o", "checks")
    assert int(run("./checks").split()[1]) >= 6
    passed = int(emulate(firmware("checks", "all"))["vectors"])
    assert passed == len(VECTORS["cases"])
    print(f"All {passed} envelope vectors pass on the Cortex-M4")


def count(library: str) -> dict[str, str]:
    return emulate(firmware("counts", library), "-icount", "shift=10")


def report_counts() -> None:
    every, ascon = count("all"), count("ascon")
    assert all(str(number) in every for number in SUITES)
    print(f"{'Instructions to seal':20}", *(f"{size:>7} B" for size in (16, 64, 256, 1024)))
    for number, name in SUITES.items():
        print(f"{name:20}", *(f"{int(it):9,}" for it in every[str(number)].split()))
    others = ("start", "login", "hello", "first_message", "receipt", "heartbeat")
    print("Other calls:", ", ".join(f"{name} {int(ascon[name]):,}" for name in others))


if __name__ == "__main__":
    write_vectors()
    check_vectors()
    check_footprint()
    report_counts()
