"""What recording costs in CPU time, against perf 6.12: the recorder's own, and its target's."""

import json
from collections.abc import Iterator
from statistics import median

from harness import INPUTS, Bench, Command, perf_inline_flags, progress
from table import Row, seconds

RATES = [1_000, 10_000]
STOLEN_ROUNDS = 21


def whole_time_row(bench: Bench, name: str, workload: Command) -> Row:
    progress(name)
    tools: list[tuple[Command, list[str], list[str]]] = [
        ([bench.sampan], [], []),
        (bench.perf, ["-F", "999", "--call-graph", "dwarf"], ["--stdio", *perf_inline_flags(name)]),
    ]
    rounds = [
        [
            bench.cpu_time([*tool, "record", "-o", "perf.data", *record, "--", *workload]).own
            + bench.cpu_time([*tool, "report", "-i", "perf.data", *report]).with_children
            for tool, record, report in tools
        ]
        for _ in range(bench.repeats)
    ]
    ours, theirs = map(median, zip(*rounds, strict=True))
    measured = f"{seconds(ours)}, 1/{theirs / ours:.1f}"
    return Row(
        f"`record` and `report`: {name}", measured, seconds(theirs), "1/3", ours * 3 <= theirs
    )


def steady_cost(bench: Bench, recorder: Command) -> float:
    """The seconds for each further sample. Two rates cancel the costs of starting and ending."""
    runs = []
    for rate in RATES:
        flags = ["-F", str(rate), "-o", "perf.data"]
        time = bench.cpu_time([*recorder, *flags, "--", *bench.workloads["sqlite"]]).own
        runs.append((time, json.loads(bench.output([bench.sampan, "info", "--json"]))["samples"]))
        (bench.work / "perf.data").unlink()
    (slow_time, few), (fast_time, many) = runs
    return (fast_time - slow_time) / int(many - few)


def steady_rows(bench: Bench) -> Iterator[Row]:
    progress("sqlite at 10 kHz")
    copies = {"the same copy": "dwarf,65528", "its default 8 KB": "dwarf"}
    # Without these flags, perf reads its whole file again at the end.
    only_copies: Command = [*bench.perf, "record", "--no-buildid", "--no-buildid-cache"]
    recorders: list[Command] = [[bench.sampan, "record"]]
    recorders += [[*only_copies, "--call-graph", copy] for copy in copies.values()]
    rounds = [[steady_cost(bench, each) for each in recorders] for _ in range(bench.repeats)]
    ours, *peers = map(median, zip(*rounds, strict=True))
    for copy, theirs in zip(copies, peers, strict=True):
        measured = f"{ours * 1e6:.1f} µs, {ours / theirs:.2f} times"
        what = f"One more sqlite sample, against perf with {copy}"
        row = what, measured, f"{theirs * 1e6:.1f} µs"
        # With 8 KB, perf copies too little of sqlite's stacks to unwind them.
        yield Row(*row, "no more", ours <= theirs) if copies[copy] != "dwarf" else Row(*row)


def stolen_rows(bench: Bench) -> Iterator[Row]:
    program = bench.compile(INPUTS / "stolen_time.c")
    recorders: list[Command] = [
        [bench.sampan, "record", "-q"],
        [*bench.perf, "record", "-F", "999", "-g", "--no-buildid", "-o", "perf.data"],
    ]
    for stack, size in [("shallow", "0"), ("70 KB", "70000")]:
        progress(f"time stolen under a {stack} stack")
        rounds = [
            [float(bench.output([*recorder, "--", program, size])) for recorder in recorders]
            for _ in range(STOLEN_ROUNDS)
        ]
        ours, theirs = map(median, zip(*rounds, strict=True))
        # The machine's own interrupts come and go, so each run is held against its neighbour.
        ratio = median(one / other for one, other in rounds)
        what, peer = f"Time stolen under a {stack} stack", f"{theirs:.2%} with `-g`"
        row = what, f"{ours:.2%}, {ratio:.2f} times", peer
        yield Row(*row, "1.1 times", ratio <= 1.1) if size == "0" else Row(*row)


def run(bench: Bench) -> Iterator[Row]:
    yield from (whole_time_row(bench, *workload) for workload in bench.workloads.items())
    if "sqlite" in bench.workloads:
        yield from steady_rows(bench)
    yield from stolen_rows(bench)
