"""The page, for a million samples with 100,000 distinct stacks: its size, and how it answers."""

import json
import shutil
import sys
from collections.abc import Iterator
from statistics import median

import large_recording
from harness import CACHE, CHECKOUT, Bench, progress
from table import Row, megabytes, seconds


def run(bench: Bench) -> Iterator[Row]:
    progress("a recording of a million samples")
    recording, page = large_recording.write(bench), bench.work / "page.html"
    report = json.loads(bench.output([bench.sampan, "report", recording, "--format", "json"]))
    if len(report["functions"]) < 0.9 * large_recording.FUNCTIONS:
        sys.exit("bench: the large recording has lost its names")
    (writing,) = bench.race([bench.sampan, "report", recording, "-o", page])
    yield Row("Reading the recording and writing the page", seconds(writing))
    size = page.stat().st_size
    yield Row("Size", megabytes(size), "", "under 10 MB", size < 10e6)

    progress("the page in Chromium")
    bench.output([CHECKOUT / "scripts/setup", "js"])
    bench.env["NODE_PATH"] = str(CACHE / "js/node_modules")
    script = CHECKOUT / "crates/sampan-profile/tests/browser/timing.js"
    chromium = shutil.which("chromium") or "chromium"
    rounds = [bench.output(["node", script, chromium, page]).split() for _ in range(bench.repeats)]
    opening, zoom, search, select = (median(map(float, t)) for t in zip(*rounds, strict=True))
    yield Row("Opening", seconds(opening), "", "2 s", opening <= 2)
    yield Row("A zoom, the slowest of six", seconds(zoom), "", "100 ms", zoom <= 0.1)
    yield Row("A search, the slowest of three", seconds(search))
    yield Row("Selecting a range, the slower of two", seconds(select))
