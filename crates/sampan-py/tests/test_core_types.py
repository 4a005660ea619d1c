"""Core types and metrics by function, in a recording from a simulated hybrid CPU."""

import os
import subprocess
import sys

import pytest

import sampan
from conftest import ROOT


@pytest.fixture
def hybrid(program):
    if os.geteuid() != 0 or not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("a simulated machine needs root and two CPUs")
    ratios = program("two_ratios")
    cycle, instruction = subprocess.check_output([ratios], text=True).split()
    counts = f"cycles = writes {cycle}; instructions = writes {instruction}"
    simulate = [ROOT / "tests/machines/simulate", "--counts", counts, "alder-lake"]
    record = ["record", "-e", "{cycles,instructions}", "-c", "1", "--call-graph", "none"]
    subprocess.run([*simulate, sys.executable, "-m", "sampan", *record, ratios, "200"], check=True)
    return sampan.open("perf.data")


def test_cycles_are_one_event_of_two_core_types(hybrid):
    assert [(it.name, it.samples) for it in hybrid.events] == [
        ("cycles", 615),
        ("instructions", 815),
    ]
    by_type = {it.name: it.self_samples for it in hybrid.groups("core-type")}
    assert by_type == {"cpu_core": 400, "cpu_atom": 215}
    assert {it.core_type for it in hybrid.filter(core_type="atom").stacks()} == {"cpu_atom"}
    assert hybrid.filter(event="cpu_core/cycles/").total.samples == 400
    assert set(hybrid.samples()["core_type"]) == set(by_type)
    read = list(sampan.read_samples("perf.data", event="cycles", core_type="cpu_atom"))
    assert [(it.event, it.core_type) for it in read] == [("cpu_atom/cycles/", "cpu_atom")] * 215


def test_functions_have_their_ratio_or_none(hybrid):
    ipc = "ipc=instructions/cycles"
    rows = hybrid.groups("function", metrics=ipc)
    assert {it.name: it.self_metrics["ipc"] for it in rows} == {
        "flowing": 3.0,
        "stalling": 0.5,
        "brief": None,
    }
    assert hybrid.report("csv", metrics=[ipc]).splitlines()[0].endswith(",ipc")
    with pytest.raises(sampan.InvalidInputError, match="no event"):
        hybrid.groups("function", metrics="x=branches/cycles")
