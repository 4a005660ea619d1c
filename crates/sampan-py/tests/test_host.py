"""Living in an interpreter: the GIL, Ctrl-C, threads, fork, collection and exit."""

import contextlib
import gc
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import sampan
from conftest import burn, python, running, until


@contextlib.contextmanager
def interrupted():
    """The block must wait for ever in sampan, let another thread run meanwhile, and heed Ctrl-C."""
    main = threading.main_thread().ident
    stat = Path(f"/proc/self/task/{os.getpid()}/stat")

    def press_when_it_waits():
        places = []
        while len(places) < 10 or len(set(places[-10:])) > 1 or places[-1] is None:
            time.sleep(0.005)
            frame = sys._current_frames()[main]
            place = (frame.f_code, frame.f_lasti)
            while frame and not frame.f_globals["__name__"].startswith("sampan."):
                frame = frame.f_back
            sleeps = stat.read_text().rpartition(")")[2].split()[0] == "S"
            places.append(frame and place if sleeps else None)
        signal.pthread_kill(main, signal.SIGINT)

    thread = threading.Thread(target=press_when_it_waits)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        yield
    thread.join()


@pytest.fixture
def silent_pipe(tmp_path):
    os.mkfifo("pipe")
    descriptor = os.open("pipe", os.O_RDWR)
    yield tmp_path / "pipe"
    os.close(descriptor)


@pytest.mark.parametrize(
    "read", [sampan.open, sampan.read_samples, sampan.read_branches, sampan.script]
)
def test_reading_lets_threads_run_and_answers_ctrl_c(read, silent_pipe):
    with interrupted():
        read(silent_pipe)


def test_waiting_for_an_overflow_or_a_batch_answers_ctrl_c_and_can_go_on(watched):
    with sampan.notify(watched.event) as notifier:
        with interrupted():
            next(notifier)
        watched.write(1)
        assert next(notifier).address == watched.address
    with sampan.record(watched.event, stream=True) as recording:
        batches = recording.batches()
        with interrupted():
            any(batch is None for batch in batches)
        watched.write(2)
    assert sum(len(batch.samples()) for batch in recording.batches()) == 2


def test_ctrl_c_ends_a_wait_but_not_the_measurement():
    with running("cat") as child:
        counters = sampan.count("task-clock", pid=child.pid)
        with interrupted():
            counters.wait()
        counters.resume()
        assert counters.stop()["task-clock"] is not None and child.poll() is None


def test_ctrl_c_at_the_end_of_a_block_ends_the_command_and_keeps_the_profile():
    recording = sampan.record("page-faults", period=1, command=["sleep", "1000"])
    until(lambda: recording.profile.total.samples)
    with interrupted(), recording:
        pass
    assert recording.returncode == -signal.SIGTERM and recording.profile.total.samples > 0


def test_ctrl_c_ends_the_wait_for_a_callback_that_is_stuck(watched):
    release = threading.Event()
    notifier = sampan.notify(watched.event, callback=lambda overflow: release.wait())
    watched.write(1)
    with interrupted():
        notifier.flush()
    release.set()
    assert notifier.stop().delivered == 1


def test_threads_may_read_while_one_stops():
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            counters = sampan.count("task-clock")
            calls = [counters.read] * 10 + [counters.stop, counters.read] * 5
            found = [it["task-clock"] for it in pool.map(lambda call: call(), calls)]
            assert max(found) == counters["task-clock"]


def test_what_is_dropped_completes_its_file_and_frees_its_descriptors():
    def use():
        sampan.count("task-clock", command=["sleep", "1000"])
        sampan.notify("page-faults")
        recording = sampan.record(output="perf.data")
        burn(0.01)
        del recording
        gc.collect()

    use()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(3):
        use()
    until(lambda: len(os.listdir("/proc/self/fd")) <= before)
    assert sampan.open("perf.data").facts.finished


def test_a_forked_child_leaves_its_parents_measurements_alone():
    source = """
        import ctypes, os, sys, warnings, sampan
        warnings.simplefilter("ignore")
        variable = ctypes.c_int64()
        event, item = f"mem:{ctypes.addressof(variable):#x}:w", memoryview(variable).cast("B")
        seen = []
        with (
            sampan.count(event, per_thread=True) as counts,
            sampan.record(event, output="perf.data") as recording,
            sampan.notify(event, callback=seen.append) as notifier,
            sampan.count("task-clock", command=["sleep", "1000"]) as sleeper,
        ):
            if os.fork() == 0:
                for call in (counts.read, recording.stop, notifier.flush, sleeper.wait):
                    try:
                        call()
                    except sampan.UnsupportedError as error:
                        print("fork" in str(error), end=" ")
                print(sampan.record().stop().facts.finished, end=" ")
                print(sampan.count().stop()["task-clock"] > 0)
                sys.exit(3)
            status = os.waitstatus_to_exitcode(os.wait()[1])
            for _ in range(10):
                item[0] = 1
            print(status, sleeper.returncode)
            sleeper.stop()
        print(counts[event], sampan.open("perf.data").total.samples, len(seen))
    """
    ended = python(source)
    assert (ended.stdout, ended.stderr) == ("True " * 5 + "True\n3 None\n10 10 10\n", "")


def test_exit_is_clean_with_everything_still_running(spin_file):
    source = """
        import sys, threading, time, sampan
        profile = sampan.open(sys.argv[1])
        recording = sampan.record(output="perf.data")
        counters = sampan.count(per_thread=True)
        sleeper = sampan.count(command=["sleep", "1000"])
        notifier = sampan.notify("page-faults")
        called = threading.Event()
        sampan.notify("cpu-clock", period=50_000, callback=lambda it: (print(it), called.set()))
        sampan.notify("cpu-clock", callback=lambda it: any(False for _ in iter(int, 1)))
        def forever(call):
            while True: call()
        for call in (profile.stacks, counters.read, notifier.receive, sampan.snapshot):
            threading.Thread(target=forever, args=[call], daemon=True).start()
        while not called.is_set() or time.thread_time() < 0.2: pass
        sys.exit(7)
    """
    # This also waits for `sleep`, which has the same pipes.
    ended = python(source, spin_file)
    assert (ended.returncode, ended.stderr) == (7, "")
    assert sampan.open("perf.data").facts.finished


def test_a_callbacks_error_that_nobody_took_is_printed_at_exit():
    source = """
        import threading, sampan
        called = threading.Event()
        sampan.notify("cpu-clock", callback=lambda it: (called.set(), 1 / 0))
        while not called.is_set(): pass
        for thread in threading.enumerate()[1:]: thread.join()
    """
    ended = python(source)
    assert ended.returncode == 0 and ended.stderr.endswith("division by zero\n")
