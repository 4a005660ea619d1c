"""How sampan's CPU time grows with ten times the samples, threads, processes or mappings."""

from collections.abc import Iterator
from statistics import median

from harness import INPUTS, Bench, Command, progress
from table import Row, seconds

MOST = 12


def rows(bench: Bench, kind: str, program: Command, few: int) -> Iterator[Row]:
    progress(kind)

    def costs(count: int) -> list[float]:
        record: Command = [bench.sampan, "record", "-F", "10000", "--", *program, str(count)]
        return [bench.cpu_time(record).own, bench.cpu_time([bench.sampan, "report"]).own]

    rounds = [costs(few) + costs(10 * few) for _ in range(bench.repeats)]
    times = list(map(median, zip(*rounds, strict=True)))
    for command, small, large in zip(["record", "report"], times[:2], times[2:], strict=True):
        measured = f"{seconds(small)} to {seconds(large)}, {large / small:.1f} times"
        what = f"`{command}`: {few:,} to {10 * few:,} {kind}"
        yield Row(what, measured, "", f"{MOST} times", large <= MOST * small)


def run(bench: Bench) -> Iterator[Row]:
    tree = bench.compile(INPUTS / "call_tree.c", "-fno-optimize-sibling-calls")
    yield from rows(bench, "ms at 10 kHz", [tree], 2_000)
    many = bench.compile(INPUTS / "many.c")
    for kind, few in [("threads", 1_000), ("processes", 1_000), ("mappings", 5_000)]:
        yield from rows(bench, kind, [many, kind], few)
