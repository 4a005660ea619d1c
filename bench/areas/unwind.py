"""The unwinder alone, against framehop on the same stack dumps."""

from collections.abc import Iterator

from harness import Bench, build_with_cargo, progress
from table import Row


def run(bench: Bench) -> Iterator[Row]:
    program = build_with_cargo("bench -p sampan-stack --bench=against_framehop")
    for name, workload in bench.workloads.items():
        progress(name)
        flags = ["-F", "999", "--call-graph", "dwarf,65528", "-o", "dumps.data"]
        bench.output([*bench.perf, "record", *flags, "--", *workload])
        lines = bench.output([program, "dumps.data"]).splitlines()
        ours, theirs = ([float(word) for word in line.split()] for line in lines)
        for index, when in enumerate(["first pass", "second pass"]):
            ratio = ours[index] / theirs[index]
            measured = f"{ours[index]:.0f} ns for {ours[2]:.1f} frames, {ratio:.2f} times"
            peer = f"{theirs[index]:.0f} ns for {theirs[2]:.1f} frames"
            yield Row(f"A sample, {when}: {name}", measured, peer, "no slower", ratio <= 1)
