"""Self-monitoring: what a notification through the hook, and a region, cost their thread."""

from collections.abc import Iterator
from statistics import median

from harness import INPUTS, Bench, Command, build_with_cargo, progress
from table import Row

ROUNDS = 41
MOST = 1.2


def row(what: str, ours: float, theirs: float, peer: str) -> Row:
    measured = f"{ours:.0f} ns, {ours / theirs:.2f} times"
    return Row(what, measured, f"{theirs:.0f} ns, {peer}", f"{MOST} times", ours <= MOST * theirs)


def run(bench: Bench) -> Iterator[Row]:
    program = build_with_cargo("bench -p sampan --no-default-features --bench=self_monitoring")
    progress("a hook")
    commands: list[Command] = [[program, "hook"], [bench.compile(INPUTS / "bare_handler.c")]]
    rounds = [[float(bench.output(command)) for command in commands] for _ in range(ROUNDS)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    yield row("A notification through the hook", ours, theirs, "a bare C handler")
    progress("a region")
    ours, theirs = map(float, bench.output([program, "region"]).split())
    yield row("A region", ours, theirs, "two reads")
