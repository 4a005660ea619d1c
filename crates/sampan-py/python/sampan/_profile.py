"""A profile and its queries."""

from collections.abc import Iterable

from . import _sampan
from ._arguments import Duration, Ids, Names, Path, Row, options
from ._columns import Column
from ._reports import Reportable
from ._rows import (
    Annotation,
    Cost,
    Event,
    Facts,
    FunctionCost,
    Group,
    Instruction,
    Node,
    SourceLine,
    Stack,
    frames,
)


class Profile(Reportable):
    """Where a program spent an event, such as time: call stacks, and what each of them cost.

    It never changes. It prints as a summary, and a notebook shows it as a flame graph. Of several
    events, its methods speak of one `event`; `filter` chooses another.

    In the name of a function, `*` stands for any text. A C++ or Rust function can be named without
    its parameters and the start of its path.
    """

    def __init__(self, native: _sampan.Profile) -> None:
        self._native = native

    @property
    def events(self) -> list[Event]:
        """Every event that was recorded."""
        return [Event(**row) for row in self._native.events()]

    @property
    def event(self) -> Event | None:
        """The first event that has samples, unless `filter` chose another."""
        row = self._native.event()
        return None if row is None else Event(**row)

    @property
    def total(self) -> Cost:
        """The cost of all stacks."""
        return Cost(**self._native.total())

    @property
    def facts(self) -> Facts:
        """What is known of the recording as a whole: its losses, duration and warnings."""
        row = self._native.facts()
        row["properties"] = dict(row["properties"])
        return Facts(**row)

    def top(self, count: int = 10, *, by_total: bool = False) -> list[FunctionCost]:
        """The costliest functions, by self cost or `by_total`."""
        return [FunctionCost(**row) for row in self._native.functions(options(locals()))]

    def functions(self, name: str | None = None) -> list[FunctionCost]:
        """All functions, or those with this name, highest self cost first."""
        return [FunctionCost(**row) for row in self._native.functions(options(locals()))]

    def callers(self, function: str) -> list[FunctionCost]:
        """The function's direct callers, each with the function's cost when called from there."""
        return [FunctionCost(**row) for row in self._native.calls(function)["callers"]]

    def callees(self, function: str) -> list[FunctionCost]:
        """The function's direct callees, each with its cost when called from the function."""
        return [FunctionCost(**row) for row in self._native.calls(function)["callees"]]

    def groups(self, by: str, *, metrics: Names | None = None) -> list[Group]:
        """Costs by function, module, file, line, thread, process, label, state or core-type.

        `metrics` are formulas over the profile's events, such as `ipc=instructions/cycles`.
        """
        rows = self._native.groups(options(locals()))
        for row in rows:
            row["self_metrics"] = dict(row["self_metrics"])
            row["total_metrics"] = dict(row["total_metrics"])
        return [Group(**row) for row in rows]

    def stacks(self) -> list[Stack]:
        """Each distinct stack with its cost."""
        found = self._native.stacks()
        frame = frames(found["frames"]).__getitem__
        return [
            Stack(**row | {"frames": tuple(map(frame, row["frames"]))}) for row in found["stacks"]
        ]

    def tree(self, *, inverted: bool = False, threads: bool = True) -> list[Node]:
        """The nodes of the call tree, each before its children.

        Beneath the root are the `threads`, and then functions from the outermost in. An `inverted`
        tree has no threads, and starts from the innermost.
        """
        return [Node(**row) for row in self._native.tree(inverted, threads)]

    def samples(self) -> dict[str, Column]:
        """Each sample of every event in order of time, for `pandas.DataFrame` or polars'.

        The columns are `time` (nanoseconds), `event`, `period`, `pid`, `tid`, `thread` and `cpu`;
        the innermost frame's `function`, `module`, `file` and `line`; the whole `stack`, as
        `outer;inner`; and its `quality`, `state`, `label` and `core_type`. Later releases may add
        more.
        """
        return {name: Column(column) for name, column in self._native.samples().items()}

    def filter(
        self,
        *,
        event: str | None = None,
        pid: Ids | None = None,
        tid: Ids | None = None,
        cpu: Ids | None = None,
        core_type: Names | None = None,
        process: Names | None = None,
        thread: Names | None = None,
        module: Names | None = None,
        state: Names | None = None,
        label: Names | None = None,
        start: Duration | None = None,
        end: Duration | None = None,
        focus: Names | None = None,
        exclude: Names | None = None,
        hide: Names | None = None,
        fold_recursion: bool = False,
    ) -> "Profile":
        """The part of the profile that passes every filter. Any item of a list may match.

        Args:
            event: The event that the result speaks of.
            core_type: A kind of core of a hybrid CPU, such as `cpu_core` or `atom`.
            process, thread, module: Names. The module `kernel` stands for all kernel code.
            state: `running`, `waiting` for a CPU, or `sleeping`.
            label: A `region`, with those within it.
            start, end: Times since the first sample.
            focus: Keeps the stacks that pass through this function.
            exclude: Drops the stacks that pass through this function.
            hide: Removes this function from every stack. Its own cost goes to its caller.
            fold_recursion: Leaves each function on a stack once.
        """
        return Profile(self._native.filter(options(locals())))

    def merge(self, *others: "Profile") -> "Profile":
        """This profile and others in one. They may come from other runs, builds or machines."""
        return Profile(self._native.merge(natives(others)))

    def annotate(
        self,
        function: str,
        *,
        source_folders: Path | Iterable[Path] | None = None,
        symfs: Path | None = None,
    ) -> Annotation:
        """A function's cost by source line and by instruction.

        Sources are looked for in `source_folders` first. `symfs` is as for `open`.
        """
        found = self._native.annotate(options(locals()))
        found["lines"] = [SourceLine(**row) for row in found["lines"]]
        found["instructions"] = [Instruction(**row) for row in found["instructions"]]
        return Annotation(**found)

    def _render(self, given: Row) -> str | bytes:
        return self._native.report(given)

    def __repr__(self) -> str:
        event = self.event
        return f"<Profile: {self.total.samples} samples{f' of {event.name!r}' if event else ''}>"


def natives(profiles: Profile | Iterable[Profile]) -> list[_sampan.Profile]:
    runs = list(profiles) if isinstance(profiles, Iterable) else [profiles]
    if not all(isinstance(run, Profile) for run in runs):
        raise TypeError("this takes profiles, such as sampan.open(path) or a recording's .profile")
    return [run._native for run in runs]


def open(
    path: Path,
    *,
    symfs: Path | None = None,
    keep_samples: bool = True,
    split_groups: bool = True,
    infer_stacks: bool = False,
    frames: str = "mixed",
) -> Profile:
    """Reads a perf.data file, by sampan, perf or simpleperf, or a file of folded stacks.

    Args:
        symfs: A folder that stands for the root of the recorded machine.
        keep_samples: Keeps each sample, in 24 bytes. Otherwise memory follows distinct stacks.
        split_groups: Makes a sample that holds its group's counts a sample of each member.
        infer_stacks: In perf's files, guesses the callers beyond a copy of the stack. A frame
            called `[inferred]` shows where a guess begins.
        frames: Which frames to show of a program in Python, Java or the like: `all`, `native`,
            `runtime`, or `mixed`, which is all but those of the runtime's own dispatch.
    """
    return Profile(_sampan.open(options(locals())))
