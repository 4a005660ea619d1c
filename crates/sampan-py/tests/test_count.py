"""Counting."""

import mmap
import os
import signal
import subprocess
import threading

import pytest

import sampan
from conftest import ask, burn, running


def touch(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for page in range(pages):
            memory[page * mmap.PAGESIZE] = 1


def test_a_breakpoint_counts_exactly_1000_writes(watched):
    watched.write(7)
    with sampan.count(watched.event) as counts:
        watched.write(1000)
    watched.write(7)
    assert counts[watched.event] == 1000


def test_counts_are_there_during_the_block_and_stay_after_it():
    with sampan.count("task-clock,page-faults") as counts:
        touch(500)
        during = counts["page-faults"]
        touch(500)
        burn(0.02)
    after = counts["page-faults"]
    touch(500)
    assert 500 <= during <= after - 500
    assert counts["page-faults"] == after
    assert counts["task-clock"] >= 15_000_000
    assert counts.details("task-clock").unit == "msec"
    assert [name.removesuffix(":u") for name in counts] == ["task-clock", "page-faults"]
    assert dict(counts) == dict(counts.stop())
    assert "page-faults" in str(counts) and "page-faults" in repr(counts)


def test_an_event_that_was_not_asked_for_is_a_key_error():
    counts = sampan.count(["task-clock", "page-faults"]).stop()
    with pytest.raises(KeyError, match="task-clock"):
        counts["cycles"]
    assert "PAGE-FAULTS" in counts and 3 not in counts and counts.get("cycles") is None


def test_pause_resume_reset_and_differences_are_exact(watched):
    with sampan.count(watched.event, paused=True) as counts:
        watched.write(1)
        assert counts.elapsed == 0
        counts.resume()
        watched.write(20)
        earlier = counts.read()
        counts.pause()
        watched.write(300)
        counts.resume()
        watched.write(4000)
        assert (counts.read() - earlier)[watched.event] == 4000
        assert counts[watched.event] == 4020
        counts.reset()
        watched.write(5)
    assert counts[watched.event] == 5
    with pytest.raises(ValueError, match="has ended"):
        counts.resume()
    with pytest.raises(ValueError, match="same events"):
        earlier - sampan.count("page-faults").stop()


def test_the_default_target_has_old_and_new_threads_but_a_tid_has_one(watched):
    go = threading.Event()
    old = threading.Thread(target=lambda: (go.wait(), watched.write(100)))
    old.start()
    with (
        sampan.count(watched.event) as process,
        sampan.count(watched.event, tid=threading.get_native_id()) as thread,
    ):
        go.set()
        old.join()
        new = threading.Thread(target=watched.write, args=[20])
        new.start()
        new.join()
        watched.write(3)
    assert (process[watched.event], thread[watched.event]) == (123, 3)


def test_each_thread_of_another_process_has_its_own_count(program):
    with running(program("writers")) as child:
        event = f"mem:{child.stdout.readline().strip()}:w"
        ask(child, "park 4")
        with sampan.count(event, pid=child.pid, per_thread=True) as counts:
            ask(child, "write")
    by_name = {thread.name: thread.counts[event] for thread in counts.threads()}
    assert by_name == {"writers": 0, "w1": 1, "w2": 2, "w3": 3, "w4": 4}
    assert counts[event] == 10 and counts.lost_records == 0


def test_parts_that_were_not_asked_for_say_what_they_need():
    with sampan.count("task-clock") as counts:
        with pytest.raises(ValueError, match="per_thread=True"):
            counts.threads()
        with pytest.raises(ValueError, match="CPU"):
            counts.cpus()


def test_a_command_is_counted_to_its_end(program):
    with sampan.count("task-clock", command=[program("spin"), "100"]) as counts:
        pass
    assert counts["task-clock"] >= 90_000_000 and counts.returncode == 0


def test_a_target_is_counted_while_a_command_runs(watched):
    read, write = os.pipe()
    command = sampan.Command(["cat"], stdin=read)
    with sampan.count(watched.event, pid=os.getpid(), command=command) as counts:
        watched.write(12)
        assert counts.returncode is None
        os.close(write)
    os.close(read)
    assert (counts[watched.event], counts.returncode) == (12, 0)


def test_a_command_gets_its_folder_environment_streams_and_default_signals(tmp_path):
    (tmp_path / "in here").mkdir()
    script = b'pwd; echo "$ONLY$HOME $0" >&2; grep SigIgn /proc/self/status; exit 3'
    with open("out", "wb") as out:
        command = sampan.Command(
            ["/bin/sh", "-c", script, b"\xff"],
            cwd="in here",
            env={"ONLY": "this"},
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=subprocess.STDOUT,
        )
        counters = sampan.count("task-clock", command=command)
        counters.wait()
    folder, words, ignored = (tmp_path / "out").read_bytes().splitlines()
    assert (folder, words, counters.returncode) == (bytes(tmp_path / "in here"), b"this \xff", 3)
    mask = 1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1
    assert int(ignored.split()[1], 16) & mask == 0


def test_an_exception_or_the_end_of_a_wait_ends_the_command():
    with pytest.raises(ZeroDivisionError), sampan.count(command=["sleep", "1000"]) as failed:
        raise ZeroDivisionError
    waited = sampan.count("task-clock", command=["sleep", "1000"])
    waited.wait("10ms")
    assert failed.returncode == waited.returncode == -signal.SIGTERM


def test_a_command_that_ignores_sigterm_is_killed():
    read, write = os.pipe()
    command = sampan.Command(["sh", "-c", "trap '' TERM; echo; exec sleep 1000"], stdout=write)
    counters = sampan.count("task-clock", command=command)
    os.read(read, 1)
    counters.stop()
    os.close(read), os.close(write)
    assert counters.returncode == -signal.SIGKILL


def test_a_wait_ends_with_the_target_and_leaves_it_to_its_parent():
    with running("sh", "-c", "read line; exit 5") as child:
        counters = sampan.count("task-clock", pid=child.pid)
        child.stdin.close()
        assert counters.wait()["task-clock"] > 0
        assert child.wait() == 5


def test_metrics_are_of_the_counts():
    with sampan.count("task-clock", metrics=["twice=2*page-faults", "none=page-faults/0"]) as it:
        touch(10)
    assert it.metrics() == {"twice": 2 * it["page-faults"], "none": None}


def test_a_missing_event_is_an_error_or_else_none():
    listed = sampan.list_events(family=["hardware", "cache"], include_unavailable=True)
    missing = next((event.name for event in listed if not event.available), None)
    if missing is None:
        pytest.skip("this machine has every generic event")
    with pytest.raises(sampan.UnsupportedError, match=missing):
        sampan.count(missing)
    counts = sampan.count([missing, "task-clock"], allow_missing=True).stop()
    assert counts[missing] is None and counts.details(missing).reason
    assert counts["task-clock"] > 0


def test_regions_total_exactly_by_name_and_by_path(watched):
    @sampan.region("inner")
    def inner():
        watched.write(10)

    with sampan.count_regions(watched.event) as regions:
        with sampan.region("outer"):
            watched.write(1)
            inner()
            inner()
        inner()
    by_name, by_path = regions.totals(), regions.totals(by_path=True)
    assert (by_name["inner"].calls, by_name["inner"].counts[watched.event]) == (3, 30)
    assert by_name["outer"].counts[watched.event] == 21
    assert by_name["outer"].own_counts[watched.event] == 1
    assert by_path["outer/inner"].calls == 2 and "outer" in str(regions)


def test_a_region_refuses_to_decorate_a_function_whose_work_comes_later():
    async def coroutine():
        pass

    def generator():
        yield

    for function in [coroutine, generator]:
        with pytest.raises(TypeError, match="inside it"):
            sampan.region("later")(function)


def test_a_region_may_be_left_on_another_thread_after_its_own_has_ended():
    region = sampan.region("stray")
    with sampan.count_regions("page-faults") as regions:
        thread = threading.Thread(target=region.__enter__)
        thread.start()
        thread.join()
        region.__exit__(None, None, None)
        with sampan.region("next"):
            pass
    assert regions.totals(by_path=True)["next"].calls == 1


def test_events_are_listed_and_the_machine_examined():
    found = {event.name: event for event in sampan.list_events("fault", family="software")}
    assert "faults" in found["page-faults"].aliases and found["page-faults"].available
    assert "cpu-clock" not in found
    findings = sampan.doctor()
    assert findings["hardware-counters"].verdict in ("ok", "limited", "missing")
    assert all(finding.cure for finding in findings.values() if finding.verdict != "ok")
