"""The package as a whole: its surface, its types, its manual and its source archive."""

import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sampan
from conftest import ROOT, python, running, tool

MANUAL = (ROOT / "docs/python.md").read_text()
# The release's snippets must keep working too.
RELEASED = (ROOT / "tests/interface/released/docs/python.md").read_text()
SNIPPETS = list(dict.fromkeys(re.findall(r"```python\n(.*?)```", MANUAL + RELEASED, re.DOTALL)))
# What the manual's snippets take for granted.
PRELUDE = """\
import sys, time
import sampan
pid = int(sys.argv[1])
def work() -> None:
    end = time.thread_time() + 0.1
    while time.thread_time() < end:
        bytearray(1 << 20)
"""


def test_the_public_names_are_those_listed_and_each_is_documented():
    public = {name for name in vars(sampan) if not name.startswith("_")}
    assert public == set(sampan.__all__)
    assert all(getattr(sampan, name).__doc__ for name in public)
    functions = [name for name in public if inspect.isfunction(getattr(sampan, name))]
    assert [name for name in functions if not re.search(rf"\b{name}\b", MANUAL)] == []


@pytest.mark.parametrize("snippet", SNIPPETS, ids=range(len(SNIPPETS)))
def test_each_snippet_of_the_manual_runs(snippet, spin_file, program):
    if "# Needs hardware" in snippet:
        pytest.skip("it needs hardware")
    for name in ("perf.data", "old.data", "new.data"):
        shutil.copy(spin_file, name)
    shutil.copy(program("spin"), "app")
    with running(program("spin"), "1000000") as child:
        ended = python(PRELUDE + snippet, child.pid)
    assert ended.returncode == 0, ended.stderr


def test_the_manuals_snippets_pass_mypy_against_the_installed_types():
    for number, snippet in enumerate(SNIPPETS):
        # Their types take long to read, or are not installed.
        snippet = snippet.replace("import pandas, polars", "pandas: Any; polars: Any")
        Path(f"snippet{number}.py").write_text(f"from typing import Any\n{PRELUDE}{snippet}")
    Path("wrong.py").write_text("import sampan\nsampan.open('x').top()[0].nam\n")
    words = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", "."]
    lines = subprocess.run(words, capture_output=True, text=True).stdout.splitlines()
    assert [line.split(":")[0] for line in lines] == ["wrong.py"], lines


def test_the_source_archive_has_all_that_a_build_needs(tmp_path, monkeypatch):
    # Cargo and rustup have their homes under the real one.
    monkeypatch.undo()
    subprocess.run([tool("maturin"), "sdist", "--out", tmp_path], cwd=ROOT, check=True)
    [archive] = tmp_path.glob("sampan-*.tar.gz")
    subprocess.run(["tar", "xf", archive], cwd=tmp_path, check=True)
    source = tmp_path / archive.name.removesuffix(".tar.gz")
    subprocess.run(
        ["cargo", "metadata", "--offline", "--format-version=1", "--filter-platform=host-tuple"],
        cwd=source,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    packed = {path.name for path in source.rglob("*")}
    assert {"py.typed", "_sampan.pyi", "Cargo.lock", "LICENSE-MIT", "flamegraph.js"} <= packed
