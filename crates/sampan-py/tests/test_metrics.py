"""Named metrics and the top-down tree."""

import json
import os
import subprocess
import sys

import pytest

import sampan
from conftest import ROOT

ON_A_HYBRID = """
import os, sampan
os.sched_setaffinity(0, {0})
with sampan.count(metric_groups=["topdown", "ipc", "memory"], detail=1) as counters:
    sum(range(10**6))
[tree] = counters.top_down()
assert (tree.core_type, tree.bottleneck) == ("cpu_core", "tma_memory_bound")
assert [round(node.percent) for node in tree.nodes if node.level == 1] == [30, 10, 20, 40]
assert "waits for data" in tree.meaning and "memory_bound_slots" in tree.event_to_record
assert 0.5 < tree.time_share <= 1 and tree.why_no_bottleneck is None
values = counters.metrics()
assert round(values["ipc"], 2) == round(values["ipc [cpu_core]"], 2) == 1.5
assert values["ipc [cpu_atom]"] is None and "L1-dcache-loads" in counters
read = counters.metric_details()["memory_bandwidth_read"]
assert (round(read.value, -2), read.unit, read.machine_wide) == (12800, "MB/s", True)
assert {it.core_type for it in sampan.list_metrics("ipc")} == {"cpu_core", "cpu_atom"}
"""

NOTHING_RETIRES = """
import sampan
with sampan.count(metric_groups="topdown") as counters:
    sum(range(10**6))
[tree] = counters.top_down()
assert tree.bottleneck is None and tree.time_share is None
assert "retired" in tree.why_no_bottleneck, tree
"""

MULTIPLEXED = """
import sampan
for events, is_multiplexed in [(["cycles"], False), (["cycles"] + ["branches"] * 11, True)]:
    with sampan.record(events=events) as recorder:
        sum(range(3 * 10**7))
    share = recorder.profile.events[0].running_share
    assert (share < 0.9) == is_multiplexed, (events, share)
"""


def run_on(machine, program, counts=""):
    if os.geteuid() != 0 or not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("a simulated machine needs root and two CPUs")
    simulate = [ROOT / "tests/machines/simulate", "--counts", counts, machine]
    done = subprocess.run([*simulate, sys.executable, "-c", program], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_a_hybrid_has_a_tree_for_the_core_type_that_ran():
    run_on("alder-lake", ON_A_HYBRID, "data_read = 0.1")


def test_a_tree_of_impossible_counts_says_why_it_has_no_bottleneck():
    run_on("sapphire-rapids", NOTHING_RETIRES, "topdown-retiring = 0")


def test_a_sampled_event_has_its_share_of_the_time():
    run_on("zen-4", MULTIPLEXED)


def test_a_file_of_metrics_is_listed_and_counted(tmp_path):
    file = tmp_path / "mine.json"
    formula = r"task\-clock / (2 * task\-clock)"
    file.write_text(
        json.dumps([{"MetricName": "half", "MetricExpr": formula, "ScaleUnit": "100%"}])
    )
    [listed] = sampan.list_metrics("half", metrics_file=file)
    assert (listed.formula, listed.unit, listed.available) == (formula, "%", True)
    with sampan.count(metrics_file=file) as counters:
        sum(range(10**5))
    assert counters.metrics() == {"half": 50}
    assert counters.top_down() == []
    with pytest.raises(sampan.InvalidInputError, match='did you mean "half"'):
        sampan.count(metric_groups="halt", metrics_file=file)
