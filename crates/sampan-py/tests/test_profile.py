"""Queries, reports and comparisons, mostly on folded stacks whose figures are known."""

import csv
import gzip
import io
import json
import os
import subprocess
from xml.etree import ElementTree

import pytest

import sampan

STACKS = "app;main;parse;lex 50\napp;main;parse 10\napp;main;emit;lex 15\nworker;run;run 25\n"


@pytest.fixture
def profile(folded):
    return folded(STACKS)


def totals(costs):
    return {cost.name: cost.total_samples for cost in costs}


def test_functions_have_their_own_and_their_total_cost(profile):
    assert [(it.name, it.self_samples, it.self_share) for it in profile.top(2)] == [
        ("lex", 65, 0.65),
        ("run", 25, 0.25),
    ]
    assert [cost.name for cost in profile.top(3, by_total=True)] == ["main", "lex", "parse"]
    assert totals(profile.functions("p*")) == {"parse": 60}
    assert len(profile.functions()) == 5 and profile.total.samples == 100
    assert totals(profile.callers("lex")) == {"parse": 50, "emit": 15}
    assert totals(profile.callees("main")) == {"parse": 60, "emit": 15}
    assert totals(profile.groups("thread")) == {"app": 75, "worker": 25}
    assert [profile.event] == profile.events and "100 samples" in repr(profile)


def test_stacks_and_trees_hold_the_input(profile):
    lines = {
        ";".join([it.thread, *(frame.function for frame in it.frames[::-1])]) + f" {it.samples}"
        for it in profile.stacks()
    }
    assert lines == set(STACKS.splitlines())
    nodes = profile.tree(threads=False)
    assert [(it.name, it.parent, it.total_samples) for it in nodes[1:4]] == [
        ("main", 0, 75),
        ("emit", 1, 15),
        ("lex", 2, 15),
    ]
    assert [it.name for it in profile.tree() if it.kind == "thread"] == ["app", "worker"]
    assert totals(it for it in profile.tree(inverted=True) if it.depth == 1)["lex"] == 65


def test_a_stack_of_20000_frames_is_no_trouble(folded):
    profile = folded("app;" + ";".join(f"f{depth}" for depth in range(20000)) + " 1\n")
    assert profile.tree()[-1].depth == 20001 and len(profile.stacks()[0].frames) == 20000


def test_filters_and_merging_give_new_profiles(profile):
    assert profile.filter(focus="parse").total.samples == 60
    assert profile.filter(exclude=["parse", "emit"]).total.samples == 25
    assert profile.filter(thread={"worker"}, fold_recursion=True).report("folded") == (
        "worker;run 25\n"
    )
    assert profile.filter(hide="lex").top(1)[0].name == "parse"
    assert profile.merge(profile, profile).total.samples == 300
    assert profile.total.samples == 100


def test_a_time_splits_a_recording_in_two(spin):
    before, after = spin.filter(end="100ms"), spin.filter(start=0.1)
    assert 0 < before.total.samples == spin.total.samples - after.total.samples
    assert after.total.samples > 0


FORMATS = "text tree callers folded svg html json csv pprof firefox speedscope info info-json"


@pytest.mark.parametrize("format", [it for it in FORMATS.split() if not it.startswith("info")])
def test_each_format_is_what_the_command_writes(spin, spin_file, format):
    words = ["sampan", "report", "-i", spin_file, "--format", format]
    written = subprocess.run(words, capture_output=True, check=True).stdout
    report = spin.report(format)
    assert (report if format == "pprof" else report.encode()) == written


def test_info_has_the_totals(spin):
    assert json.loads(spin.report("info-json"))["samples"] == spin.total.samples
    assert "cpu-clock" in spin.report("info")


def test_settings_reach_the_report(profile):
    rows = list(csv.reader(io.StringIO(profile.report("csv", limit=1, by_total=True))))
    assert len(rows) == 2 and "main" in rows[1]
    assert "lex;parse;main" in profile.report("folded", inverted=True)
    assert "My title" in profile.report("svg", title="My title")
    assert str(profile) == profile.report()
    with pytest.raises(TypeError, match="limit"):
        profile.report(limt=3)


def test_save_takes_its_format_from_the_name_and_harms_nothing_when_it_fails(profile, tmp_path):
    profile.save("flame.svg")
    profile.save(tmp_path / "cpu.pb.gz")
    profile.save(b"\xff", "folded")
    assert ElementTree.parse("flame.svg").getroot().tag.endswith("svg")
    assert b"parse" in gzip.decompress((tmp_path / "cpu.pb.gz").read_bytes())
    assert totals(sampan.open(os.fsdecode(b"\xff")).functions()) == totals(profile.functions())
    with pytest.raises(ValueError, match=r"record\(output="):
        profile.save("perf.data")
    with pytest.raises(ValueError, match="nowhere"):
        profile.save("flame.svg", "callers", function="nowhere")
    assert (tmp_path / "flame.svg").read_text() == profile.report("svg")


def test_a_comparison_finds_the_function_that_grew(folded):
    rest = "".join(f"app;main;f{number} 10000\n" for number in range(5))
    old, new = (folded(f"{rest}app;main;slow {cost}\n") for cost in (10000, 20000))
    comparison = sampan.compare(old, new)
    [change] = comparison.regressions(0.05)
    assert (change.name, change.old, change.new, change.verdict) == ("slow", 10000, 20000, "worse")
    assert comparison.fails_above(0.5) and not comparison.fails_above(2)
    assert (comparison.total.old, comparison.total.new) == (60000, 70000)
    assert comparison.functions()[0] == change and "slow" in str(comparison)
    assert "slow" in comparison.report("svg")
    assert sampan.compare([old, old], (old, old)).regressions() == []
    with pytest.raises(TypeError, match="sampan.open"):
        sampan.compare("old.data", "new.data")


def test_the_gate_passes_fails_or_asks_for_more_runs(folded):
    def runs(cost):
        return [folded(f"t;a {cost + more}\nt;b {cost + more}\n") for more in (0, 100, 200)]

    old, new = runs(10000), runs(11500)
    comparisons = [sampan.compare(*sides) for sides in [(old, old), (old, new), (old[0], new[0])]]
    assert [it.gate(0.05) for it in comparisons] == ["pass", "fail", "undecided"]
    assert "record more" in comparisons[2].explain_gate(0.05)


def test_what_a_notebook_shows_has_no_arguments_unless_they_are_asked_for():
    code = "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done # hunter2"
    profile = sampan.record(command=["sh", "-c", code]).wait()
    assert "hunter2" not in profile._repr_html_() + profile.report("json", group_by="process")
    assert "hunter2" in profile.report("svg", arguments=True) and "hunter2" in str(profile)


def test_an_annotation_puts_the_cost_on_its_line(spin):
    annotation = spin.annotate("spin_leaf")
    line = max(annotation.lines, key=lambda line: line.self_samples)
    assert line.text.strip() == "BURN(milliseconds);"
    on_instructions = sum(it.self_samples for it in annotation.instructions)
    # A function's instructions include those of what was inlined into it.
    assert on_instructions == sum(
        stack.samples
        for stack in spin.stacks()
        if [it.function for it in stack.frames if not it.inlined][:1] == ["spin_leaf"]
    )
    assert on_instructions >= spin.functions("spin_leaf")[0].self_samples > 0
