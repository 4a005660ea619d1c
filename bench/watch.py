"""Watches a recorder from outside: when its program exits, and how much memory it takes."""

import os
import re
import select
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from harness import Bench, Command

POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Watched:
    program_pid: int
    seconds_after_program: float
    peak_bytes: int


def read_proc(path: Path) -> str:
    """Empty once the process or thread is gone."""
    try:
        return path.read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def first_child(process: Path) -> int | None:
    children = " ".join(read_proc(file) for file in process.glob("task/*/children")).split()
    return int(children[0]) if children else None


def own_bytes(process: Path) -> int:
    """Resident memory that no file backs, which leaves out mapped binaries."""
    status = read_proc(process / "status")
    return 1024 * sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", status)))


def ring_bytes(process: Path) -> int:
    """The kernel's rings, which the figures in `status` leave out."""
    rings = re.findall(r"^(\w+)-(\w+) .*\[perf_event", read_proc(process / "maps"), re.MULTILINE)
    return sum(int(end, 16) - int(start, 16) for start, end in rings)


def watch(bench: Bench, recorder: Command) -> Watched:
    """Runs a recorder whose first child is the program that it records."""
    log = bench.work / "recorder.log"
    with log.open("w") as output:
        child = subprocess.Popen(
            recorder, cwd=bench.work, env=bench.env, stdout=output, stderr=output
        )
    process = Path(f"/proc/{child.pid}")
    program = None
    while program is None and child.poll() is None:
        program = first_child(process)
        time.sleep(POLL_SECONDS / 5)

    exits, peak, rings, polls = [], 0, 0, 0
    # The program exits first. A pidfd gives the moment without waiting for the next poll.
    for pidfd in [os.pidfd_open(program), os.pidfd_open(child.pid)] if program else []:
        while not select.select([pidfd], [], [], POLL_SECONDS)[0]:
            peak = max(peak, own_bytes(process))
            if polls % 100 == 0:
                rings = max(rings, ring_bytes(process))
            polls += 1
        exits.append(time.monotonic())
        os.close(pidfd)

    if child.wait() != 0 or program is None:
        sys.exit(f"{log.read_text()}bench: failed: {shlex.join(map(str, recorder))}")
    return Watched(program, exits[1] - exits[0], peak + rings)
