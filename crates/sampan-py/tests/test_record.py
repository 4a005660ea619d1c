"""Recording, snapshots, watching and tracing."""

import datetime
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import sampan
from conftest import ROOT, ask, burn, needs_event, running, until


def names(frames):
    return [frame.function for frame in frames if not frame.kernel]


def test_this_process_is_recorded_with_whole_stacks_and_regions():
    with sampan.record() as recording:
        with sampan.region("warm"):
            burn(0.2)
        during = recording.profile
        burn(0.1)
    profile = recording.profile
    assert 0 < during.total.samples < profile.total.samples
    mine = profile.filter(tid=threading.get_native_id())
    assert mine.functions("burn (conftest.py)")[0].total_share > 0.8
    assert {stack.pid for stack in profile.stacks()} == {os.getpid()}
    assert 0 < profile.filter(label="warm").total.samples < profile.total.samples
    assert profile.facts.finished


def test_each_write_is_a_sample_and_pause_take_and_reset_lose_none(watched):
    with sampan.record(watched.event, paused=True, call_graph="none") as recording:
        watched.write(1)
        recording.resume()
        watched.write(20)
        assert recording.take_profile().total.samples == 20
        watched.write(3)
        recording.reset()
        watched.write(40)
        recording.pause()
        watched.write(5)
        assert recording.progress().lost == 0
    assert recording.profile.total.samples == 40


def test_a_command_gives_the_same_profile_in_memory_and_in_its_file(program, tmp_path):
    output = tmp_path / "spin.data"
    with sampan.record(command=[program("spin")], output=output, compress=True) as recording:
        pass
    profile = recording.profile
    assert recording.returncode == 0 and profile.facts.command == str(program("spin"))
    assert [cost.name for cost in profile.callers("spin_leaf")] == ["main"]
    assert profile.report("folded") == sampan.open(output).report("folded")


@pytest.mark.parametrize("duration", [0.05, "50ms", datetime.timedelta(milliseconds=50)])
def test_a_running_process_is_recorded_for_a_duration_in_any_spelling(program, duration):
    with running(program("spin"), "1000000") as child:
        recording = sampan.record(pid=child.pid)
        until(lambda: recording.profile.total.samples)
        profile = recording.wait(duration)
        assert child.poll() is None
    assert {stack.pid for stack in profile.stacks()} == {child.pid}
    assert profile.facts.duration >= 0.05


def test_off_cpu_time_has_its_state():
    profile = sampan.record(command=["sleep", "0.1"], off_cpu=True).wait()
    assert profile.filter(state="sleeping").total.period > 0
    assert "sleeping" in set(profile.samples()["state"])


def test_a_series_of_files_holds_each_sample_once(watched, tmp_path):
    with sampan.record(watched.event, output="series.data", switch_output=True) as recording:
        watched.write(10)
        first = recording.save_output()
        watched.write(7)
    assert sampan.open(first).total.samples == 10
    assert sum(sampan.open(path).total.samples for path in tmp_path.glob("series.data.*")) == 17


def test_batches_hold_every_sample_and_make_a_file(watched):
    with sampan.record(watched.event, stream=True) as recording:
        watched.write(25)
    batches = list(recording.batches())
    samples = [sample for batch in batches for sample in batch.samples()]
    assert len(samples) == 25
    assert all(it.stack[0].address == it.ip and len(it.stack) > 3 for it in samples)
    with sampan.Writer("copy.data") as writer:
        for batch in batches:
            writer.add_batch(batch)
    assert sampan.open("copy.data").report("folded") == recording.profile.report("folded")
    with sampan.record() as plain, pytest.raises(ValueError, match="stream=True"):
        next(plain.batches())


def test_batches_end_with_the_command_and_hold_every_sample(program):
    with sampan.record(command=[program("spin"), "100"], stream=True) as recording:
        streamed = sum(len(batch.samples()) for batch in recording.batches())
    assert streamed == recording.profile.total.samples > 0


def test_later_files_of_a_recording_do_not_follow_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other").mkdir()
    with sampan.record(output="last.data", keep_last=5):
        monkeypatch.chdir("other")
    assert [path.parent for path in tmp_path.rglob("last.data*")] == [tmp_path]


def test_a_snapshot_names_what_each_thread_waits_in(program):
    def waiting_in(snapshot):
        return {name for it in snapshot.threads if it.system_call for name in names(it.frames)}

    with running(program("waiters")) as child:
        child.stdout.readline()
        until(lambda: {"pause_leaf", "epoll_leaf"} <= waiting_in(sampan.snapshot(child.pid)))
        snapshot = sampan.snapshot(child.pid, kernel_frames=False)
    [thread] = [it for it in snapshot.threads if "epoll_leaf" in names(it.frames)]
    assert (thread.pid, thread.state) == (child.pid, "sleeping")
    assert thread.system_call.startswith("epoll")
    assert "epoll_leaf" in str(thread) and "pause_leaf" in str(snapshot)
    assert len(json.loads(snapshot.json())["threads"]) == len(snapshot.threads)
    assert snapshot.profile.functions("epoll_leaf")[0].total_samples == 1


def test_a_snapshot_of_this_process_has_the_calling_thread():
    threads = sampan.snapshot().threads
    assert threading.get_native_id() in {thread.tid for thread in threads}
    assert sampan.snapshot(tid=threading.get_native_id()).threads[0].pid == os.getpid()


def test_wall_clock_time_counts_a_sleeper():
    with running("cat") as child:
        ask(child, "started")
        profile = sampan.record_wall_clock("5ms", pid=child.pid).wait("50ms")
    assert {stack.thread for stack in profile.stacks()} == {"cat"}


def test_watching_a_variable_blames_each_writer(program):
    with running(program("variables")) as child:
        ask(child, "level 1")
        with sampan.watch("counter", pid=child.pid) as recording:
            ask(child, "write")
    assert [(cost.name, cost.self_samples) for cost in recording.profile.top(2)] == [
        ("write_often", 700),
        ("write_seldom", 300),
    ]


def test_system_calls_are_counted_exactly(program):
    needs_event("raw_syscalls:sys_enter")
    tracer = sampan.trace(command=[program("known_calls")], slower_than="50ms")
    trace = tracer.wait()
    assert (tracer.returncode, trace.lost) == (5, 0)
    assert (trace.calls["chdir"].count, trace.calls["chdir"].errors) == (300, 75)
    assert sum("naps" in names(call.frames) for call in trace.slow_calls) == 2


def test_a_tracepoint_has_its_fields():
    needs_event("syscalls:sys_enter_write")
    command = sampan.Command(["echo", "four"], stdout=subprocess.DEVNULL)
    sampan.record("syscalls:sys_enter_write", filter="fd == 1", command=command, output="w").wait()
    assert [(it.fields["fd"], it.fields["count"]) for it in sampan.read_samples("w")] == [(1, 5)]


@pytest.mark.parametrize("infer_stacks", [False, True])
def test_callers_are_guessed_only_on_request(program, infer_stacks):
    command = [program("two_callers"), "descent", "200000", "1"]
    profile = sampan.record(
        command=command, infer_stacks=infer_stacks, stack_copy_size=65528
    ).wait()
    functions = {row.name for row in profile.functions()}
    assert "leaf_a" in functions
    assert ("[inferred]" in functions) == infer_stacks


def test_a_program_sees_its_own_functions():
    def hot_loop():
        burn(0.4)

    with sampan.record() as recording:
        hot_loop()
    functions = {row.name for row in recording.stop().functions()}
    assert any(name.endswith("<locals>.hot_loop (test_record.py)") for name in functions)
    assert "_PyEval_EvalFrameDefault" not in functions


def test_a_pandas_script_shows_its_slow_function_and_its_slow_numpy_call():
    profile = sampan.record(command=[sys.executable, ROOT / "bench/workloads/sales.py"]).wait()
    stacks = [names(stack.frames) for stack in profile.stacks()]
    for slow, caller in [("parse_code (sales.py)", "clean"), ("PyArray_ArgSort", "rank")]:
        found = [it for it in stacks if slow in it and "[unknown Python frames]" not in it]
        assert found
        for stack in found:
            ours = [name for name in stack[stack.index(slow) + 1 :] if "(sales.py)" in name]
            assert ours == [f"{name} (sales.py)" for name in (caller, "main", "<module>")]


def test_a_matrix_product_on_the_haswell_kernel_of_openblas_has_whole_stacks(monkeypatch):
    if " avx2 " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("the Haswell kernel needs AVX2")
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    script = "import numpy\nm = numpy.ones((1000, 1000))\nfor _ in range(80): m @ m"
    # At this rate, no stack copy is dropped on a busy machine.
    profile = sampan.record(command=[sys.executable, "-c", script], frequency=100).wait()
    in_kernel = [it for it in profile.stacks() if "dgemm_kernel_HASWELL" in names(it.frames)]
    whole = [it for it in in_kernel if it.quality == "complete"]
    assert sum(it.period for it in whole) > 0.95 * sum(it.period for it in in_kernel)
    for stack in whole:
        assert any("DOUBLE_matmul" in name for name in names(stack.frames)), stack


def test_a_snapshot_has_the_suspended_tasks():
    with running(sys.executable, ROOT / "tests/programs/python/scenes.py", "hangs") as child:
        assert child.stdout.readline() == "ready\n"
        tasks = until(
            lambda: [it for it in sampan.snapshot(child.pid).tasks if it.name == "listener"]
        )
    assert names(tasks[0].frames) == ["Event.wait (locks.py)", "wait_for_ever (scenes.py)"]
    assert (tasks[0].wait_reason, tasks[0].frames[0].language) == (None, "Python")


def test_what_runs_during_a_pause_is_not_in_the_profile():
    def wanted():
        sum(range(100_000))

    def unwanted():
        sum(range(1_000_000))

    with sampan.record(paused=True) as recording:
        for _ in range(60):
            recording.resume()
            wanted()
            recording.pause()
            unwanted()
    functions = " ".join(row.name for row in recording.stop().functions())
    assert "<locals>.wanted" in functions
    assert "<locals>.unwanted" not in functions
