"""A clean release build of the command: its CPU time, and the size of what is installed."""

from collections.abc import Iterator

from harness import CHECKOUT, Bench, progress
from table import Row, seconds

MOST_SECONDS, MOST_BYTES = 300, 15e6


def run(bench: Bench) -> Iterator[Row]:
    progress("a clean build, which takes minutes")
    crate = CHECKOUT / "crates/sampan-cli"
    bench.output(["cargo", "fetch", "--locked", "--manifest-path", crate / "Cargo.toml"])
    # A compiler cache would make the build less than clean.
    bench.env["RUSTC_WRAPPER"] = ""
    folders = ["--root", "installed", "--target-dir", "target"]
    time = bench.cpu_time(["cargo", "install", "--locked", "--path", crate, *folders]).with_children
    yield Row("CPU time", seconds(time), "", f"{MOST_SECONDS} s", time <= MOST_SECONDS)
    size = (bench.work / "installed/bin/sampan").stat().st_size
    yield Row("Size", f"{size / 1e6:.1f} MB", "", f"{MOST_BYTES / 1e6:.0f} MB", size <= MOST_BYTES)
