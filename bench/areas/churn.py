"""Ten minutes of code that is mapped and unmapped, and of processes that come and go.

Memory must stay level, and sampan must exit soon after its target. Both run at once.
"""

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from areas.soak import SECONDS, usage
from harness import Bench, progress
from table import Row, megabytes

TESTS = Path(__file__).parents[2] / "tests"
# Each tenth of the run is a minute.
TENTHS = 10


def measure(bench: Bench, program: Path, kind: str) -> list[Row]:
    ended = bench.work / f"{kind}.ended"
    target = ["sh", "-c", f'"$0" {kind} {SECONDS}; touch "$1"', str(program), str(ended)]
    command = [str(bench.sampan), "record", "-q", "-o", f"{kind}.data", "--", *target]
    peaks = [0] * TENTHS
    start = time.monotonic()
    with subprocess.Popen(command, cwd=bench.work, env=bench.env) as recorder:
        while (elapsed := time.monotonic() - start) < SECONDS - 1 and recorder.poll() is None:
            tenth = int(elapsed * TENTHS / SECONDS)
            peaks[tenth] = max(peaks[tenth], usage(recorder.pid)[0])
            time.sleep(0.2)
    delay = time.time() - ended.stat().st_mtime
    shown = ", ".join(megabytes(peak) for peak in peaks)
    is_level = max(peaks) <= 1.1 * peaks[0]
    return [
        Row(f"`churn {kind}`: peak memory by minute", shown, "", "1.1 times the first", is_level),
        Row(f"`churn {kind}`: exit after the target", f"{delay:.2f} s", "", "1 s", delay <= 1),
    ]


def run(bench: Bench) -> Iterator[Row]:
    progress("generated code and processes, for ten minutes")
    program = bench.compile(TESTS / "programs/churn.c")
    with ThreadPoolExecutor() as pool:
        for rows in pool.map(lambda kind: measure(bench, program, kind), ["jit", "proc"]):
            yield from rows
