"""Recording real programs, against perf 6.12: whole stacks, losses, size, speed and memory."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness import Bench, Command, perf_inline_flags, progress
from table import Row, faster, megabytes
from true_stacks import wrong_stack_rows
from watch import Watched, watch

PERF_DEFAULT_STACK = "dwarf"
PERF_LARGEST_STACK = "dwarf,65528"
ROOT_FRAME = re.compile(
    r"_start|_dl_start.*|__libc_start_main.*|.*clone3?|start_thread|thread_start"
)


@dataclass(frozen=True)
class Recording:
    watched: Watched
    size: int
    samples: int
    lost: int

    @property
    def lost_share(self) -> float:
        return self.lost / (self.samples + self.lost)


def rooted_share(folded: str) -> float:
    """The share of folded stacks that start at a thread's root, going by their frames' names."""
    rooted = total = 0
    for line in folded.splitlines():
        stack, _, weight = line.rpartition(" ")
        if ";[unsampled]" in stack:
            continue
        total += int(weight)
        # The outermost frame of a stripped program has no name, so the next one counts too.
        if any(ROOT_FRAME.fullmatch(frame) for frame in stack.split(";")[1:3]):
            rooted += int(weight)
    return rooted / total


def forget(bench: Bench, recording: Recording) -> None:
    """Removes a recording, lest the next one spend time on it, and a JIT's map."""
    (bench.work / "perf.data").unlink()
    Path(f"/tmp/perf-{recording.watched.program_pid}.map").unlink(missing_ok=True)


def record_with_sampan(bench: Bench, workload: Command, *flags: str) -> tuple[Recording, float]:
    """Also gives the share of stacks that sampan calls complete."""
    watched = watch(bench, [bench.sampan, "record", *flags, "--", *workload])
    info = json.loads(bench.output([bench.sampan, "info", "--json"]))
    size = (bench.work / "perf.data").stat().st_size
    whole = info["stacks"]["complete"] / info["samples"]
    return Recording(watched, size, info["samples"], info["lost"] + info["shed"]), whole


def record_with_perf(bench: Bench, workload: Command, stack: str, rate: int = 999) -> Recording:
    flags = ["-F", str(rate), "--call-graph", stack, "-o", "perf.data"]
    watched = watch(bench, [*bench.perf, "record", *flags, "--", *workload])
    # The first section counts records. The event's own section, last, counts samples.
    stats = bench.output([*bench.perf, "report", "--stats", "-i", "perf.data"]).split("stats:")[-1]
    counts = {name: int(count) for name, count in re.findall(r"(\w+) events: *(\d+)", stats)}
    size = (bench.work / "perf.data").stat().st_size
    return Recording(watched, size, counts["SAMPLE"], counts.get("LOST_SAMPLES", 0))


def fold_with_perf(bench: Bench, flags: list[str], then: str = "") -> Command:
    script = [*map(str, bench.perf), "script", "-i", "perf.data", *flags]
    return ["bash", "-o", "pipefail", "-c", f"{shlex.join(script)} | inferno-collapse-perf {then}"]


@dataclass(frozen=True)
class Round:
    """One workload, once under each of sampan's and perf's settings."""

    ours: Recording
    our_whole: float
    our_rooted: float
    our_compressed: Recording
    perf_largest: Recording
    perf_rooted: float
    perf_default: Recording
    perf_seconds_to_graph: float


def run_round(bench: Bench, name: str, workload: Command) -> Round:
    ours, whole = record_with_sampan(bench, workload, "--flamegraph", "sampan.svg")
    our_rooted = rooted_share(bench.output([bench.sampan, "report", "--format", "folded"]))
    forget(bench, ours)

    compressed, _whole = record_with_sampan(bench, workload, "-z")
    forget(bench, compressed)

    largest = record_with_perf(bench, workload, PERF_LARGEST_STACK)
    perf_rooted = rooted_share(bench.output(fold_with_perf(bench, ["--no-inline"])))
    forget(bench, largest)

    default = record_with_perf(bench, workload, PERF_DEFAULT_STACK)
    draw = fold_with_perf(bench, perf_inline_flags(name), then="| inferno-flamegraph > perf.svg")
    to_graph = default.watched.seconds_after_program + bench.time(draw)
    forget(bench, default)
    return Round(ours, whole, our_rooted, compressed, largest, perf_rooted, default, to_graph)


def root_row(name: str, rounds: list[Round]) -> Row:
    whole, target = median(r.our_whole for r in rounds), 0.99
    ours = f"{whole:.2%} ({median(r.our_rooted for r in rounds):.2%} by name)"
    theirs = f"{median(r.perf_rooted for r in rounds):.2%} by name"
    return Row(
        f"Stacks that reach the root: {name}", ours, theirs, f"{target:.0%}", whole >= target
    )


def loss_row(name: str, rounds: list[Round]) -> Row:
    ours, theirs = sum(r.ours.lost for r in rounds), sum(r.perf_largest.lost for r in rounds)
    return Row(f"Lost samples at 999 Hz, all runs: {name}", str(ours), str(theirs), "0", ours == 0)


def size_row(name: str, rounds: list[Round]) -> Row:
    ours, theirs = median(r.ours.size for r in rounds), median(r.perf_largest.size for r in rounds)
    measured = f"{megabytes(ours)}, 1/{theirs / ours:.0f}"
    return Row(f"File size: {name}", measured, megabytes(theirs), "1/25", ours * 25 <= theirs)


def compressed_row(name: str, rounds: list[Round]) -> Row:
    ours = median(r.our_compressed.size for r in rounds)
    theirs = median(r.perf_largest.size for r in rounds)
    measured, holds = f"{megabytes(ours)}, 1/{theirs / ours:.0f}", ours * 200 <= theirs
    return Row(f"File size with `-z`: {name}", measured, megabytes(theirs), "1/200", holds)


def graph_row(name: str, rounds: list[Round]) -> Row:
    ours = median(r.ours.watched.seconds_after_program for r in rounds)
    theirs = median(r.perf_seconds_to_graph for r in rounds)
    return faster(f"Program's exit to flame graph: {name}", ours, theirs, 10)


def memory_row(rounds: list[Round]) -> Row:
    ours = max(r.ours.watched.peak_bytes for r in rounds)
    theirs = f"{megabytes(max(r.perf_default.watched.peak_bytes for r in rounds))}, not unwinding"
    return Row("Peak memory, all runs: rustc", megabytes(ours), theirs, "200 MB", ours <= 200e6)


def fast_sampling_row(bench: Bench, workload: Command) -> Row:
    progress("sqlite at 10 kHz")
    shares = []
    for _ in range(bench.repeats):
        ours, _whole = record_with_sampan(bench, workload, "-F", "10000")
        forget(bench, ours)
        shares.append(ours.lost_share)
    # Once only, since it writes gigabytes.
    theirs = record_with_perf(bench, workload, PERF_LARGEST_STACK, 10000)
    forget(bench, theirs)
    share, what = median(shares), "Lost samples at 10 kHz: sqlite"
    return Row(what, f"{share:.2%}", f"{theirs.lost_share:.2%}", "under 0.5%", share < 0.005)


def start_up_row(bench: Bench) -> Row:
    progress("record -- true")
    arguments = ["record", "-o", "true.data", "--", "true"]
    ours, theirs = bench.race([bench.sampan, *arguments], [*bench.perf, *arguments])
    return faster("`record -- true`", ours, theirs, 10)


def run(bench: Bench) -> Iterator[Row]:
    results: dict[str, list[Round]] = {}
    for name, workload in bench.workloads.items():
        progress(name)
        # Neither tool should pay for reading the workload's binaries from disk.
        forget(bench, record_with_sampan(bench, workload)[0])
        results[name] = [run_round(bench, name, workload) for _ in range(bench.repeats)]

    yield from (root_row(name, rounds) for name, rounds in results.items())
    yield from wrong_stack_rows(bench)
    for row in [loss_row, size_row, compressed_row, graph_row]:
        yield from (row(name, rounds) for name, rounds in results.items())
    if "sqlite" in results:
        yield fast_sampling_row(bench, bench.workloads["sqlite"])
    yield start_up_row(bench)
    if "rustc" in results:
        yield memory_row(results["rustc"])
