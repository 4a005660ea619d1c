"""Reading perf's recordings, against perf 6.12: the speed and memory of `report` and `script`."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness import CHECKOUT, INPUTS, Bench, Command, perf_inline_flags, progress
from table import Row, faster, megabytes

PERIOD_NS = 25_000


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: float


def measure(bench: Bench, command: Command) -> Cost:
    """One run, with its output thrown away."""
    # The peak of a child of ours would start at Python's own size.
    timed: Command = ["/usr/bin/time", "--format=%M", "--output=peak", *command]
    start = time.monotonic()
    result = subprocess.run(
        timed, cwd=bench.work, env=bench.env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    seconds = time.monotonic() - start
    if result.returncode != 0:
        errors = result.stderr.decode(errors="replace")
        sys.exit(f"{errors}bench: failed: {shlex.join(map(str, command))}")
    return Cost(seconds, 1024 * int((bench.work / "peak").read_text()))


def race(bench: Bench, *commands: Command) -> list[Cost]:
    """The median cost of each command. They take turns, after a round that warms caches."""
    rounds = [[measure(bench, command) for command in commands] for _ in range(bench.repeats + 1)]
    return [
        Cost(median(cost.seconds for cost in costs), median(cost.peak_bytes for cost in costs))
        for costs in zip(*rounds[1:], strict=True)
    ]


def compare(bench: Bench, name: str, file: str) -> Iterator[Row]:
    progress(f"reading {name}")
    inline = perf_inline_flags(name)
    report, script = ["report", "-i", file], ["script", "-i", file]
    ours, theirs = race(bench, [bench.sampan, *report], [*bench.perf, *report, "--stdio", *inline])
    times = 10 if name in bench.workloads else 5
    yield faster(f"`report`: {name}", ours.seconds, theirs.seconds, times)
    sizes = megabytes(ours.peak_bytes), megabytes(theirs.peak_bytes)
    yield Row(f"`report`, memory: {name}", *sizes, "no more", ours.peak_bytes <= theirs.peak_bytes)
    ours, theirs = race(bench, [bench.sampan, *script], [*bench.perf, *script, *inline])
    yield faster(f"`script`: {name}", ours.seconds, theirs.seconds, 3)


def record_call_chains(bench: Bench, source: Path, file: str, samples: int) -> int:
    """Gives the true number of samples."""
    flags = ["-fno-omit-frame-pointer", "-fno-optimize-sibling-calls"]
    program = bench.compile(source, *flags)
    record = [*bench.perf, "record", "-g", "-e", "cpu-clock", "-c", str(PERIOD_NS), "-o", file]
    milliseconds = samples * PERIOD_NS / 1e6
    # A virtual machine's timer misses ticks, so it may take a longer try to get them all.
    while True:
        milliseconds *= 1.05
        bench.output([*record, "--", program, str(round(milliseconds))])
        count = int(
            json.loads(bench.output([bench.sampan, "info", "--json", "-i", file]))["samples"]
        )
        if count >= samples:
            return count
        milliseconds *= samples / count


def growth_row(bench: Bench, command: str, counts: list[int]) -> Row:
    read: Command = [bench.sampan, command, "-i"]
    few, many = race(bench, [*read, "few.data"], [*read, "many.data"])
    ratio = many.peak_bytes / few.peak_bytes
    measured = f"{megabytes(few.peak_bytes)} to {megabytes(many.peak_bytes)}, {ratio:.2f} times"
    what = f"`{command}`, memory: {counts[0]:,} to {counts[1]:,} samples"
    return Row(what, measured, "", "1.5 times", ratio <= 1.5)


def run(bench: Bench) -> Iterator[Row]:
    for name, workload in bench.workloads.items():
        flags = ["-F", "999", "--call-graph", "dwarf", "-o", "dwarf.data"]
        bench.output([*bench.perf, "record", *flags, "--", *workload])
        yield from compare(bench, name, "dwarf.data")

    progress("recording call chains")
    # With few stacks perf is at its fastest.
    count = record_call_chains(bench, CHECKOUT / "tests/programs/spin.c", "many.data", 1_000_000)
    yield from compare(bench, f"{count:,} call chains of spin", "many.data")
    sizes = {"few.data": 100_000, "many.data": 1_000_000}
    counts = [record_call_chains(bench, INPUTS / "call_tree.c", *size) for size in sizes.items()]
    yield from compare(bench, f"{counts[1]:,} call chains of call_tree", "many.data")
    yield from (growth_row(bench, command, counts) for command in ["report", "script"])
