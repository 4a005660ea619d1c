"""Whether Go's stacks reach their goroutine's root, through cgo and the collector's assists.

It records without privilege, with the `go` that is on PATH and with Debian's.
"""

from collections import Counter
from collections.abc import Iterator

from harness import CHECKOUT, Bench, progress
from table import Row

from .languages import folded, record, share

PROGRAMS = CHECKOUT / "tests/programs/go"


def run(bench: Bench) -> Iterator[Row]:
    for go in "go", "/usr/bin/go":
        name = bench.output([go, "version"]).split()[2]
        progress(name)
        sources = [PROGRAMS / "switches.go", PROGRAMS / "calls.go"]
        bench.output(["env", f"GO={go}", PROGRAMS / "build.sh", "-o", "program", *sources])
        stacks: Counter[str] = Counter()
        for _ in range(bench.repeats):
            record(bench, "without privilege", [], ["./program", "3000", "call", "allocate"])
            stacks += folded(bench)
        # Any stack that is truncated counts as a goroutine's.
        whole, cut = (share(stacks, it) for it in [r"^[^;]+;runtime\.goexit", r"\[truncated"])
        part = whole / (whole + cut)
        yield Row(f"Time under its root, {name}", f"{part:.2%}", "", "99.5%", part >= 0.995)
