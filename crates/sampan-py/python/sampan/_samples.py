"""Recordings sample by sample, with what a profile leaves out: branches, fields and addresses."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from . import _sampan
from ._arguments import Duration, Ids, Names, Path, Row, options


@dataclass(frozen=True, kw_only=True)
class Location:
    """An address, and the code that lay there. In a `Batch` it has only the address."""

    address: int
    module: str | None = None
    module_address: int | None = None
    """The address as a disassembler of the module shows it."""
    function: str | None = None
    offset: int | None = None
    """How far the address lies into the function."""
    file: str | None = None
    line: int | None = None
    inlined: tuple[str, ...] = ()
    """The functions that are inlined there, innermost first."""
    language: str | None = None
    """The interpreted language of its function, such as `Python`. The address is then 0."""


@dataclass(frozen=True, kw_only=True)
class Branch:
    """A branch that the CPU took. What the hardware does not tell is `None`."""

    source: Location
    target: Location
    mispredicted: bool | None
    cycles: int | None


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One sample, as it was recorded."""

    event: str
    time: int | None
    """Nanoseconds on the recording's clock."""
    pid: int
    tid: int
    thread: str | None
    cpu: int | None
    core_type: str | None = None
    """In a file from a hybrid CPU, the kind of core, such as `cpu_atom`."""
    period: int
    ip: int
    stack: tuple[Location, ...]
    """The sampled instruction, and then its callers."""
    quality: str
    guessed_frames: int = 0
    """How many locations at the outer end of `stack` are guesses."""
    branches: tuple[Branch, ...]
    """The last branches taken, newest first."""
    fields: dict[str, int | str | bytes]
    """A tracepoint's fields."""
    address: int | None
    """The address of the data."""
    data_source: str | None
    weight: int | None


@dataclass(frozen=True, kw_only=True)
class BranchCount:
    """How often one branch was seen to be taken."""

    source: Location
    target: Location
    count: int
    mispredicted: int | None
    mean_cycles: float | None


@dataclass(frozen=True, kw_only=True)
class MemoryCost:
    """The accesses that one source served, such as `load, L2 hit`. Latency is usually cycles."""

    source: str
    function: str | None
    samples: int
    latency: int
    longest_latency: int


def _location(row: Row) -> Location:
    row["inlined"] = tuple(row.get("inlined", ()))
    return Location(**row)


def _with_ends(row: Row) -> Row:
    return row | {"source": _location(row["source"]), "target": _location(row["target"])}


def sample(row: Row) -> Sample:
    row["stack"] = tuple(map(_location, row["stack"]))
    row["branches"] = tuple(Branch(**_with_ends(branch)) for branch in row["branches"])
    row["fields"] = dict(row["fields"])
    return Sample(**row)


def read_samples(
    path: Path,
    *,
    event: str | None = None,
    pid: Ids | None = None,
    tid: Ids | None = None,
    cpu: Ids | None = None,
    core_type: Names | None = None,
    start: Duration | None = None,
    end: Duration | None = None,
    symfs: Path | None = None,
    infer_stacks: bool = False,
    frames: str = "mixed",
) -> Iterator[Sample]:
    """The samples of a perf.data file in order of time, read as they are asked for.

    The filters are those of `Profile.filter`. Damage and missing names are a `RuntimeWarning`.
    `frames` is as for `open`.
    """
    return _read(_sampan.SampleReader(options(locals())))


def _read(reader: _sampan.SampleReader) -> Iterator[Sample]:
    while rows := reader.read():
        yield from map(sample, rows)
    for warning in reader.warnings():
        warnings.warn(warning, RuntimeWarning, stacklevel=2)


def read_branches(path: Path, *, symfs: Path | None = None) -> list[BranchCount]:
    """The branches in a file's branch records, the most frequent first."""
    return [BranchCount(**_with_ends(row)) for row in _sampan.read_branches(options(locals()))]


def read_memory(
    path: Path, *, by_function: bool = False, symfs: Path | None = None
) -> list[MemoryCost]:
    """A file's memory accesses by their source, and perhaps `by_function` too."""
    return [MemoryCost(**row) for row in _sampan.read_memory(options(locals()))]


def script(
    path: Path,
    *,
    fields: Names | None = None,
    event: str | None = None,
    call_graph: bool = True,
    max_stack: int | None = None,
    nanoseconds: bool = False,
    symfs: Path | None = None,
    infer_stacks: bool = False,
    frames: str = "mixed",
) -> str:
    """A file's samples in the layout of `perf script`. `fields` is as perf's `-F`."""
    return _sampan.script(options(locals()))


def convert(
    path: Path,
    output: Path,
    *,
    compress: bool = False,
    for_optimisers: bool = False,
    symfs: Path | None = None,
    infer_stacks: bool = False,
) -> int:
    """Rewrites any perf.data as one that older tools open, and gives the number of samples."""
    return _sampan.convert(options(locals()))
