"""Ten minutes of a busy cgroup: no sample is lost, and memory and descriptors stay level."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Bench, progress
from table import Row, megabytes

SECONDS = 600
PROCESSES = 10_000
# Compiles without end. Beside that, starts the short processes in 100 bursts.
LOAD = f"""
(while [[ ! -e finished ]]; do g++ -std=c++17 -O2 -c "$0" -o soak.o; done) &
for burst in $(seq 100); do
    for process in $(seq {PROCESSES // 100}); do /bin/true; done
    until ((SECONDS * 100 >= burst * {SECONDS})); do sleep 0.5; done
done
touch finished
wait
"""


def usage(pid: int) -> tuple[int, int]:
    """The bytes of resident memory that no file backs, and the number of descriptors."""
    status = Path(f"/proc/{pid}/status").read_text()
    kilobytes = int(status.split("RssAnon:")[1].split()[0])
    return kilobytes * 1024, len(list(Path(f"/proc/{pid}/fd").iterdir()))


def run(bench: Bench) -> Iterator[Row]:
    progress("a cgroup, for ten minutes")
    source = Path(__file__).parent.parent / "workloads" / "templates.cpp"
    command = [bench.sampan, "record", "-q", "--own-cgroup", "--", "bash", "-c", LOAD, source]
    minutes: list[list[tuple[int, int]]] = [[] for _ in range(SECONDS // 60)]
    start = time.monotonic()
    with subprocess.Popen([str(word) for word in command], cwd=bench.work) as recorder:
        while (elapsed := time.monotonic() - start) < SECONDS - 2 and recorder.poll() is None:
            minutes[int(elapsed // 60)].append(usage(recorder.pid))
            time.sleep(0.5)
    info = json.loads(bench.output([bench.sampan, "info", "--json"]))
    lost = info["lost"] + info["shed"]
    yield Row(f"Lost or shed, of {info['samples']} samples", str(lost), "", "0", lost == 0)

    measures: list[tuple[str, Callable[[int], str]]] = [("memory", megabytes), ("descriptors", str)]
    for index, (what, show) in enumerate(measures):
        peaks = [max(seen[index] for seen in minute) for minute in minutes]
        is_level = max(peaks[2:]) <= 1.25 * peaks[1]
        shown = ", ".join(show(peak) for peak in peaks)
        yield Row(f"Peak {what} in each minute", shown, "", "1.25 times the second", is_level)
