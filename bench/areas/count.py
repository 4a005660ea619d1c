"""Counting: the cost of a read, of starting `stat`, and of watching a process that does nothing."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness import CHECKOUT, Bench, Command, build_with_cargo, progress
from table import Row, faster

START_UPS = 7
IDLE_THREADS = 100
IDLE_SECONDS = 5


def read_row() -> Row:
    progress("a library read")
    bench = build_with_cargo("bench -p sampan --no-default-features --bench=read_cost")
    ours, bare = map(float, subprocess.check_output([bench]).split())
    measured = f"{ours:.0f} ns, {ours / bare:.2f} times"
    return Row("A library read", measured, f"{bare:.0f} ns, bare", "1.1 times", ours <= 1.1 * bare)


def start_up_row(bench: Bench) -> Row:
    progress("stat -- true")
    arguments = ["stat", "--", "true"]
    commands: list[Command] = [[bench.sampan, *arguments], [*bench.perf, *arguments]]
    ours, theirs = map(median, zip(*(bench.race(*commands) for _ in range(START_UPS)), strict=True))
    return faster("`stat -- true`", ours, theirs, 3)


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def idle_share(tool: Command, pid: int) -> float:
    """The share of a core that `stat` takes once it has attached."""
    stat = [*tool, "stat", "--per-thread", "-o", "/dev/null", "-p", str(pid)]
    command = [*stat, "--", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as watcher:
        assert watcher.stdout is not None
        watcher.stdout.readline()
        # A thread that exits takes its time out of the sum, and the one that ran the command does.
        time.sleep(0.5)
        before = cpu_seconds(watcher.pid)
        time.sleep(IDLE_SECONDS)
        return (cpu_seconds(watcher.pid) - before) / IDLE_SECONDS


def idle_row(bench: Bench) -> Row:
    progress("an idle process")
    writers = bench.compile(CHECKOUT / "tests/programs/writers.c")
    with subprocess.Popen(writers, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        assert target.stdin is not None and target.stdout is not None
        target.stdin.write(f"park {IDLE_THREADS}\n".encode())
        target.stdin.flush()
        for _ in range(2):
            target.stdout.readline()
        ours, theirs = idle_share([bench.sampan], target.pid), idle_share(bench.perf, target.pid)
    what = f"Share of a core, attached to {IDLE_THREADS} idle threads"
    return Row(what, f"{ours:.4%}", f"{theirs:.4%}", "under 0.1%", ours < 0.001)


def run(bench: Bench) -> Iterator[Row]:
    yield read_row()
    yield start_up_row(bench)
    yield idle_row(bench)
