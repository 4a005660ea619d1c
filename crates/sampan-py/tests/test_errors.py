"""Bad input, and the exceptions that it raises."""

import datetime
import errno
import io
import os
import pickle

import pytest

import sampan
from conftest import python

NO_PROCESS = 2**22 + 1


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda: sampan.count("page-falts"), ValueError, "page-faults"),
        (lambda: sampan.count([]), ValueError, "events is empty"),
        (lambda: sampan.count("\udcff"), ValueError, "events"),
        (lambda: sampan.count(pid=[]), ValueError, "pid is empty"),
        (lambda: sampan.count(pid=-1), ValueError, "pid cannot be -1"),
        (lambda: sampan.count(pid=os.getpid(), tid=os.getpid()), ValueError, "only one"),
        (lambda: sampan.count(pid=NO_PROCESS), ProcessLookupError, str(NO_PROCESS)),
        (lambda: sampan.snapshot(NO_PROCESS), ProcessLookupError, str(NO_PROCESS)),
        (lambda: sampan.count(command=[]), ValueError, "command is empty"),
        (lambda: sampan.count(command=["a\0b"]), ValueError, "null"),
        (lambda: sampan.count(command=["no-such-command"]), FileNotFoundError, "no such command"),
        (lambda: sampan.record(command=["/dev/null"]), PermissionError, "executable"),
        (lambda: sampan.count(command=sampan.Command("true", cwd="no")), OSError, "folder"),
        (lambda: sampan.count(command=sampan.Command("true", stdout=-1)), ValueError, "stdout"),
        (lambda: sampan.count(command=sampan.Command("true", stdout=9999)), OSError, "stdout"),
        (lambda: sampan.record(call_graph="best"), ValueError, "dwarf"),
        (lambda: sampan.record(frequency=0), ValueError, "at least 1"),
        (lambda: sampan.record(frequency=99, period=10**6), ValueError, "choose one"),
        (lambda: sampan.record(output="no/perf.data"), FileNotFoundError, "no/perf.data"),
        (lambda: sampan.record().wait(), ValueError, "give a duration"),
        (lambda: sampan.record().wait("soon"), ValueError, "500ms"),
        (lambda: sampan.record().wait(float("nan")), ValueError, "zero or more"),
        (lambda: sampan.record().wait(datetime.timedelta(-1)), ValueError, "zero or more"),
        (lambda: sampan.record_wall_clock(0), ValueError, "interval"),
        (lambda: sampan.notify("cpu-clock", period=2**64), ValueError, "period"),
        (lambda: sampan.open("missing.data"), FileNotFoundError, "missing.data"),
        (lambda: sampan.read_samples("missing.data"), FileNotFoundError, "missing.data"),
        (lambda: sampan.open("/bin/sh"), ValueError, "/bin/sh"),
        (lambda: sampan.list_events(family="soft"), ValueError, "software"),
        (lambda: sampan.record().stop().report("png"), ValueError, "svg"),
        (lambda: sampan.record().stop().filter(event="nothing"), ValueError, "nothing"),
        (lambda: sampan.record().stop().save("no/flame.svg"), FileNotFoundError, "no/flame.svg"),
    ],
)
def test_bad_input_raises_both_our_error_and_the_built_in_one(call, kind, text):
    with pytest.raises(kind, match=text) as caught:
        call()
    assert isinstance(caught.value, sampan.Error)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: sampan.count(pid="1"), "pid"),
        (lambda: sampan.count(5), "events"),
        (lambda: sampan.count(command=["sleep", 1]), "command"),
        (lambda: sampan.record(frequency=1.5), "frequency"),
        (lambda: sampan.open(None), "path"),
        (lambda: sampan.open(io.BytesIO(b"a;b 1")), "path cannot be <_io"),
        (lambda: sampan.notify("cpu-clock", callback=3), "callback"),
    ],
)
def test_a_wrong_type_names_its_argument(call, text):
    with pytest.raises(TypeError, match=text):
        call()


def test_the_systems_error_number_is_kept():
    with pytest.raises(sampan.NotFoundError) as caught:
        sampan.open("missing.data")
    assert caught.value.errno == errno.ENOENT


def test_a_command_does_not_run_if_its_measurement_cannot_start():
    source = """
        import os, sampan
        try:
            sampan.count("no-such-event", command=["touch", "ran"])
        except ValueError:
            os.wait()
    """
    assert "ChildProcessError" in python(source).stderr and not os.path.exists("ran")


def test_a_file_that_cannot_be_written_is_an_error_but_the_profile_stays():
    source = """
        import resource, time, sampan
        try:
            with sampan.record(output="perf.data") as recording:
                resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
                while time.process_time() < 0.5: pass
        except OSError as error:
            print(error.errno, recording.profile.total.samples > 0)
    """
    ended = python(source)
    assert (ended.stdout, ended.stderr) == (f"{errno.EFBIG} True\n", "")


def test_an_ordinary_user_counts_by_the_same_names_and_is_refused_anothers_process():
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    source = """
        import ctypes, os, sampan
        os.setgid(65534); os.setuid(65534)
        ctypes.CDLL(None).prctl(4, 1)  # PR_SET_DUMPABLE, as an exec would do
        with sampan.count("task-clock,page-faults") as counts:
            memory = b"x" * (1 << 24)
        print(counts["page-faults"] > 0)
        try:
            sampan.count("task-clock", pid=os.getppid())
        except PermissionError as error:
            print(type(error).__name__)
    """
    ended = python(source)
    assert (ended.stdout, ended.stderr) == ("True\nPermissionDeniedError\n", "")
