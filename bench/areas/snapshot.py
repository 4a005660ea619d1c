"""Snapshots: how long one takes, and for how long `--stop` holds the target."""

import os
import subprocess
import time
from collections.abc import Iterator
from statistics import median

from harness import INPUTS, Bench, Command, progress
from table import Row, faster, seconds

RACES = 5
THREADS = 100
LIFETIME_SECONDS = 600
# The target reports no shorter gap.
SHORTEST_GAP = 0.001
SETTLE_SECONDS = 0.05


def longest_gap(bench: Bench, command: Command, gaps: int) -> float:
    """The longest time for which the target's main thread did not run, while `command` did."""

    def read_gaps() -> list[float]:
        time.sleep(SETTLE_SECONDS)
        try:
            return [int(gap) / 1e6 for gap in os.read(gaps, 1 << 16).split()]
        except BlockingIOError:
            return []

    read_gaps()
    bench.output(command)
    return max(read_gaps(), default=SHORTEST_GAP)


def measure(bench: Bench, pid: str, gaps: int) -> Iterator[Row]:
    progress("a whole snapshot")
    snapshot: Command = [bench.sampan, "snapshot", "-p", pid]
    assert f"{THREADS - 1} threads sleeping in" in bench.output(snapshot)
    races = [bench.race(snapshot, ["eu-stack", "-p", pid]) for _ in range(RACES)]
    ours, theirs = map(median, zip(*races, strict=True))
    yield faster(f"`snapshot` of {THREADS} threads, beside `eu-stack`", ours, theirs, 3)

    ours, theirs = bench.race([*snapshot, "--libc-lines"], ["eu-stack", "-s", "-i", "-p", pid])
    yield Row("With `--libc-lines`, beside `eu-stack -s -i`", seconds(ours), seconds(theirs))

    progress("the time for which the target is held")
    gdb = ["gdb", "-nx", "-batch", "-p", pid, "-ex", "thread apply all bt"]
    commands: list[Command] = [[*snapshot, "--stop"], gdb]
    turns = range(RACES * bench.repeats)
    holds = [[longest_gap(bench, command, gaps) for command in commands] for _ in turns]
    ours, theirs = map(median, zip(*holds, strict=True))
    measured = f"{seconds(ours)}, 1/{theirs / ours:.0f}"
    what = "Target held by `--stop`, beside gdb"
    yield Row(what, measured, seconds(theirs), "at most 1/25", 25 * ours <= theirs)


def run(bench: Bench) -> Iterator[Row]:
    program = bench.compile(INPUTS / "parked_threads.c")
    with subprocess.Popen([program, str(LIFETIME_SECONDS)], stdout=subprocess.PIPE) as target:
        try:
            assert target.stdout is not None
            os.set_blocking(target.stdout.fileno(), False)
            while len(os.listdir(f"/proc/{target.pid}/task")) < THREADS:
                time.sleep(SETTLE_SECONDS)
            time.sleep(SETTLE_SECONDS)
            yield from measure(bench, str(target.pid), target.stdout.fileno())
        finally:
            target.kill()
