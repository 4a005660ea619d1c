"""The `sampan` command that the wheel installs."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import sampan
from conftest import until

SAMPAN = str(Path(sys.executable).with_name("sampan"))


def run(*words, **settings):
    return subprocess.run([SAMPAN, *words], capture_output=True, **settings)


def test_it_profiles_a_program(program):
    assert run("record", "--", program("spin")).returncode == 0
    assert b"main;spin_leaf " in run("report", "--format", "folded").stdout


def test_both_ways_to_start_it_are_called_sampan():
    as_module = subprocess.check_output([sys.executable, "-m", "sampan", "--help"])
    assert as_module == run("--help").stdout and b"Usage: sampan " in as_module
    assert run("--version").stdout.decode() == f"sampan {sampan.__version__}\n"


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["report", "-i", "missing.data"], 1),
        (["--no-such-option"], 2),
        (["stat", "--", "sh", "-c", "exit 42"], 42),
        (["stat", "--", "sh", "-c", "kill -USR1 $$"], 128 + signal.SIGUSR1),
        (["stat", "--", "/dev/null"], 126),
        (["stat", "--", "no-such-command"], 127),
    ],
)
def test_exit_statuses_are_the_documented_ones(words, status):
    ended = run(*words)
    assert ended.returncode == status and b"Traceback" not in ended.stderr


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_arguments_need_not_be_utf8(locale):
    word = b"\xff\xc3\xa9"
    environment = {**os.environ, "LC_ALL": locale}
    assert run("stat", "-o", word, "--", "printf", "%s", word, env=environment).stdout == word
    assert os.listdir(b".") == [word]


@pytest.mark.parametrize("before", ["", "trap '' INT HUP;", "export LC_CTYPE=C;"])
@pytest.mark.parametrize(
    "workload", ["grep -E '^Sig(Ign|Blk)' /proc/self/status", "env", "ls /proc/self/fd"]
)
def test_a_workload_has_the_signals_environment_and_descriptors_that_it_would_have(
    before, workload
):
    def seen(through):
        words = ["sh", "-c", f"{before} exec {through} {workload}"]
        ended = subprocess.run(words, env={"PATH": os.defpath}, capture_output=True, check=True)
        return sorted(ended.stdout.splitlines())

    assert seen(f"{shlex.quote(SAMPAN)} stat --") == seen("")


def test_ctrl_c_kills_a_report_without_a_traceback():
    os.mkfifo("pipe")
    words = [SAMPAN, "report", "-i", "pipe"]
    with subprocess.Popen(words, stderr=subprocess.PIPE) as child, open("pipe", "wb"):
        child.send_signal(signal.SIGINT)
        assert (child.wait(), child.stderr.read()) == (-signal.SIGINT, b"")


def test_ctrl_c_completes_a_recording():
    words = [SAMPAN, "record", "--", "sh", "-c", "touch started; exec sleep 1000"]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as child:
        until(lambda: os.path.exists("started"))
        child.send_signal(signal.SIGINT)
    assert child.returncode == 128 + signal.SIGINT
    assert sampan.open("perf.data").facts.finished


def test_a_closed_pipe_ends_it_quietly(spin_file):
    read, write = os.pipe()
    os.close(read)
    ended = subprocess.run(
        [SAMPAN, "script", "-i", spin_file], stdout=write, stderr=subprocess.PIPE
    )
    os.close(write)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_closed_standard_streams_do_not_damage_a_recording():
    line = f"exec {shlex.quote(SAMPAN)} record -- sh -c 'echo fine' <&- >&- 2>&-"
    assert subprocess.run(["sh", "-c", line]).returncode == 0
    assert sampan.open("perf.data").facts.finished
