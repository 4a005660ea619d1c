"""Counts wrong stacks, with a program that gives its true ones away.

tests/programs/deep_recursion.c spins in the one of 64 leaves that a hash of its frame-pointer chain
selects, so a recorded stack is wrong if its own hash selects another.
"""

import re
from collections import Counter
from collections.abc import Iterator

from harness import CHECKOUT, Bench, progress
from table import Row

SOURCE = CHECKOUT / "tests/programs/deep_recursion.c"
LEAF_BYTES = 64
# The leaf and the function that hashes; `_start` and the C library's two frames.
HASHED = slice(2, -3)


def selected_leaf(stack: list[int]) -> int:
    value = 0
    for address in stack[HASHED]:
        value = ((value ^ address) * 2654435761 + (value >> 15)) % 2**32
    return value >> 26


def wrong_stack_rows(bench: Bench) -> Iterator[Row]:
    progress("wrong stacks")
    flags = " ".join(re.findall(r"^// flags:(.*)", SOURCE.read_text(), re.MULTILINE)).split()
    program = bench.compile(SOURCE, *flags)
    dump = ["cargo", "run", "-q", f"--manifest-path={CHECKOUT}/Cargo.toml", "-p", "sampan-data"]
    dump += ["--example", "user_stacks", "deep.data"]

    seen: Counter[str] = Counter()
    wrong: Counter[str] = Counter()
    for _ in range(bench.repeats):
        record = [str(bench.sampan), "record", "--infer-stacks", "-o", "deep.data"]
        # With an explicit size nothing more is captured, which leaves stacks to infer.
        record += ["--call-graph=dwarf,65528"]
        printed = bench.output([*record, "--", program, "varied"])
        leaves = {int(start) // LEAF_BYTES: leaf for leaf, start in enumerate(printed.split())}
        for quality, *addresses in map(str.split, bench.output(dump).splitlines()):
            stack = list(map(int, addresses))
            if stack and (leaf := leaves.get(stack[0] // LEAF_BYTES)) is not None:
                seen[quality] += 1
                wrong[quality] += selected_leaf(stack) != leaf

    def row(quality: str, target: str, holds: bool) -> Row:
        what = f"Wrong {quality.lower()} stacks, all runs"
        measured = f"{wrong[quality]} of {seen[quality]}"
        return Row(what, measured, "", target, holds and seen[quality] > 0)

    yield row("Complete", "0", wrong["Complete"] == 0)
    yield row("Inferred", "under 1%", wrong["Inferred"] * 100 < seen["Inferred"])
