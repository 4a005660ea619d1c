"""One count across the core types of a simulated hybrid CPU."""

import os
import subprocess
import sys

import pytest

from conftest import ROOT

PROGRAM = """
import os, sampan
counters = sampan.count("cycles", metrics="ipc=instructions/cycles")
for cpu in (0, 1):
    os.sched_setaffinity(0, {cpu})
    sum(range(10**6))
counts = counters.stop()
parts = counts.details("cycles").by_core_type
assert list(counts) == ["cycles", "instructions"]
assert {name: part.raw for name, part in parts.items()} == {"cpu_atom": 40, "cpu_core": 300}
assert counts.details("cpu_core/cycles/") == parts["cpu_core"]
assert counts["cycles"] == counts["cpu_atom/cycles/"] + counts["cpu_core/cycles/"]
assert counters.metrics() == {"ipc": counts["instructions"] / counts["cycles"]}
"""


def test_cycles_are_one_count_with_a_part_for_each_core_type():
    if os.geteuid() != 0 or not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("a simulated machine needs root and two CPUs")
    rules = "cpu_core/cycles = total 300; cpu_atom/cycles = total 40"
    simulate = [ROOT / "tests/machines/simulate", "--counts", rules, "alder-lake"]
    done = subprocess.run([*simulate, sys.executable, "-c", PROGRAM], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
