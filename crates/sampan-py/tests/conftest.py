"""What the tests share. They run on the installed wheel: see scripts/test-python."""

import contextlib
import ctypes
import functools
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import sampan

ROOT = Path(__file__).resolve().parents[3]


def tool(name):
    found = shutil.which(name)
    if found is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is missing")
    return found


def corpus(name):
    path = ROOT.parent / "shared/corpus" / name
    if not path.exists():
        pytest.skip("../shared/corpus is missing")
    return path


def needs_event(name):
    if not sampan.list_events(name):
        pytest.skip(f"this machine or user has no {name}")


def burn(seconds):
    """Uses that much of this thread's CPU time."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def until(condition):
    """Waits for a condition, for as long as a test may take."""
    while not (result := condition()):
        time.sleep(0.005)
    return result


def python(source, *arguments):
    """Runs a program in an interpreter of its own."""
    words = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=240)


@contextlib.contextmanager
def running(*words):
    """A program that obeys lines of input, and is killed at the end."""
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def ask(child, line):
    print(line, file=child.stdin, flush=True)
    return child.stdout.readline()


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    """Builds tests/programs/NAME.c, as the Rust tests do."""
    folder = tmp_path_factory.mktemp("programs")

    @functools.cache
    def build(name):
        source = ROOT / f"tests/programs/{name}.c"
        lines = source.read_text().splitlines()
        flags = [flag for it in lines if it.startswith("// flags:") for flag in it.split()[2:]]
        common = ["-O2", "-g", "-pthread", "-Wl,--build-id", f"-I{ROOT}/tests/include"]
        subprocess.run([tool("gcc"), *common, source, *flags, "-o", folder / name], check=True)
        return folder / name

    return build


@pytest.fixture(scope="session")
def spin_file(program, tmp_path_factory):
    """A recording of main -> spin_leaf."""
    path = tmp_path_factory.mktemp("spin") / "perf.data"
    sampan.record("cpu-clock", command=[program("spin")], output=path).wait()
    return path


@pytest.fixture(scope="session")
def spin(spin_file):
    return sampan.open(spin_file)


@pytest.fixture
def folded(tmp_path):
    """Makes a profile of folded stacks."""

    def read(text):
        (tmp_path / "stacks.folded").write_text(text)
        return sampan.open(tmp_path / "stacks.folded")

    return read


class Watched:
    """A variable of this process, with the event that counts writes to it."""

    def __init__(self):
        self.variable = ctypes.c_int64()
        self.address = ctypes.addressof(self.variable)
        self.event = f"mem:{self.address:#x}:w"
        # A pointer's item is one store, whatever the C library's memcpy would do.
        self.item = memoryview(self.variable).cast("B").cast("q")

    def write(self, times):
        for value in range(times):
            self.item[0] = value


@pytest.fixture
def watched():
    return Watched()
