"""Ten minutes of a JVM and of node that compile without pause: our memory stays level."""

import subprocess
import time
from collections.abc import Iterator

from harness import Bench, Command, progress
from table import Row, megabytes

from .java import CHURN
from .node import STRESS
from .soak import SECONDS, usage

# They count CPU time, and so outlast the recording.
PROGRAMS: dict[str, Command] = {
    "Java": ["java", "Churn", str(2000 * SECONDS)],
    "node": ["node", STRESS, "collect", str(2000 * SECONDS)],
}


def run(bench: Bench) -> Iterator[Row]:
    progress("Java and node, for ten minutes")
    bench.output(["javac", "-d", ".", CHURN])

    def start(command: Command) -> subprocess.Popen[bytes]:
        return subprocess.Popen(command, cwd=bench.work, stdout=subprocess.DEVNULL)

    programs = {name: start(command) for name, command in PROGRAMS.items()}
    recorders = {
        name: start([bench.sampan, "record", "-q", "-o", f"{name}.data", "-p", str(program.pid)])
        for name, program in programs.items()
    }
    peaks = {name: [0] * (SECONDS // 60) for name in programs}
    try:
        began = time.monotonic()
        while (minute := int(time.monotonic() - began) // 60) < SECONDS // 60:
            for name, recorder in recorders.items():
                peaks[name][minute] = max(peaks[name][minute], usage(recorder.pid)[0])
            time.sleep(0.5)
    finally:
        for program in programs.values():
            program.kill()
        for process in [*programs.values(), *recorders.values()]:
            process.wait()
    for name, seen in peaks.items():
        shown, is_level = ", ".join(map(megabytes, seen)), max(seen[2:]) <= 1.25 * seen[1]
        yield Row(
            f"Peak memory in each minute, {name}", shown, "", "1.25 times the second", is_level
        )
