"""What the benchmark's areas share: the programs to compare, the workloads, and timing."""

import json
import os
import platform
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]

CHECKOUT = Path(__file__).resolve().parent.parent
INPUTS = CHECKOUT / "bench/workloads"
CACHE = Path(
    os.environ.get("SAMPAN_TEST_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sampan-tests")
)
WORKLOADS: dict[str, Command] = {
    # The distribution's own, whatever comes first on PATH.
    "python": ["/usr/bin/python3", INPUTS / "json_regex.py"],
    "g++": ["g++", "-std=c++17", "-O2", "-c", INPUTS / "templates.cpp"],
    "rustc": ["rustc", "-O", "--edition", "2021", INPUTS / "collections.rs"],
    "sqlite": ["sqlite3", ":memory:", f'.read "{INPUTS}/joins.sql"'],
    "node": ["node", "--perf-basic-prof", INPUTS / "json_sort.js"],
}


def progress(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr, flush=True)


def perf_inline_flags(workload: str) -> list[str]:
    """On node, perf hangs while it looks for inlined frames."""
    return ["--no-inline"] * (workload == "node")


def build_sampan() -> Path:
    """Also installs the peers."""
    build = ["cargo", "build", "--release", "-p", "sampan-cli"]
    for command in [["scripts/setup", "packages", "perf", "inferno"], build]:
        if subprocess.run(command, cwd=CHECKOUT).returncode != 0:
            sys.exit(f"bench: failed: {shlex.join(command)}")
    return CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/sampan"


def build_with_cargo(arguments: str) -> str:
    """Builds one benchmark or test program, and gives its path."""
    command = ["cargo", *arguments.split(), "-q", "--no-run", "--message-format=json"]
    built = map(json.loads, subprocess.check_output(command, cwd=CHECKOUT).splitlines())
    return str(next(each["executable"] for each in built if each.get("executable")))


@dataclass(frozen=True)
class CpuTime:
    """Seconds in user code and in the kernel."""

    own: float
    with_children: float


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    model = models[0] if models else platform.machine()
    return f"Linux {platform.release()} on {os.cpu_count()} CPUs ({model})"


class Bench:
    """The setting of one area's run. Commands run in `work`, a folder that is removed after it."""

    def __init__(self, sampan: Path, work: Path, workloads: list[str], repeats: int) -> None:
        self.sampan = sampan
        self.perf: Command = [CACHE / "bin/perf-6.12", "--buildid-dir", work / "build-ids"]
        self.work = work
        self.workloads = {name: WORKLOADS[name] for name in workloads}
        self.repeats = repeats
        # Neither tool may use the network, or what an earlier run left in a cache.
        self.env = os.environ | {
            "DEBUGINFOD_URLS": "",
            "PATH": f"{CACHE}/bin:{os.environ['PATH']}",
            "PERF_BUILDID_DIR": str(work / "build-ids"),
            "XDG_CACHE_HOME": str(work / "cache"),
        }

    def output(self, command: Command) -> str:
        """Runs a command and gives its standard output. Its failure ends the benchmark."""
        result = subprocess.run(
            command, cwd=self.work, env=self.env, capture_output=True, errors="replace"
        )
        if result.returncode != 0:
            sys.exit(f"{result.stderr}bench: failed: {shlex.join(map(str, command))}")
        return result.stdout

    def time(self, command: Command) -> float:
        """The seconds that one run of a command takes."""
        start = time.monotonic()
        self.output(command)
        return time.monotonic() - start

    def cpu_time(self, command: Command) -> CpuTime:
        """What one run of a command uses, with its output thrown away."""
        log = self.work / "errors"
        with log.open("w") as errors:
            child = subprocess.Popen(
                command, cwd=self.work, env=self.env, stdout=subprocess.DEVNULL, stderr=errors
            )
        # Until it is reaped, a process keeps its CPU clock, which leaves out its children.
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        own = time.clock_gettime(~child.pid << 3 | 2)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        if child.returncode != 0:
            sys.exit(f"{log.read_text()}bench: failed: {shlex.join(map(str, command))}")
        return CpuTime(own, usage.ru_utime + usage.ru_stime)

    def race(self, *commands: Command) -> list[float]:
        """The median time of each command. They take turns, after a round that warms caches."""
        rounds = [[self.time(command) for command in commands] for _ in range(self.repeats + 1)]
        return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]

    def compile(self, source: Path, *flags: str) -> Path:
        """Builds a C program."""
        program = self.work / source.stem
        include = f"-I{CHECKOUT}/tests/include"
        self.output(["gcc", "-O2", "-g", "-pthread", include, source, *flags, "-o", program])
        return program
