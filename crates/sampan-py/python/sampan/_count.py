"""Counting events."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import _sampan
from ._arguments import Ids, Names, Path, Row
from ._command import CommandLike
from ._measurement import Measurement
from ._metrics import Metric, TopDown, TopDownNode


@dataclass(frozen=True, kw_only=True)
class Count:
    """One event's figure. Times are in seconds."""

    name: str
    """It ends in `:u` if the kernel was left out for want of privilege."""
    value: int | None
    """The number of events; for a clock, nanoseconds. `None` if it was not counted."""
    quantity: float | None
    """The value in its `unit`, such as milliseconds or joules."""
    unit: str
    raw: int
    """The number that the kernel counted, before any scaling."""
    time_enabled: float
    time_running: float
    scaled: bool
    """Whether the value is an estimate, because the event shared its counter."""
    provisional: bool
    """Whether it is the value of a running thread, which lacks its first moments."""
    supported: bool
    reason: str | None
    """Why there is no value, and what would give one."""
    core_type: str | None = None
    """On a hybrid CPU, the core type that it counts on, such as `cpu_core`. A sum has none."""
    by_core_type: Mapping[str, "Count"] = field(default_factory=dict, hash=False)
    """The counts that it is the sum of, on a hybrid CPU."""


def _count(row: Row) -> Count:
    parts = {part["core_type"]: _count(part) for part in row["by_core_type"]}
    fields: Row = {**row, "by_core_type": parts}
    return Count(**fields)


class Counts(Mapping[str, int | None]):
    """Each event's value at one moment, by its name as it was asked for or as it is shown."""

    def __init__(self, native: _sampan.Counts) -> None:
        self._native = native

    def details(self, event: str) -> Count:
        """All that is known of one event's count."""
        return _count(self._find(event))

    def _find(self, event: object) -> Row:
        found = self._native.find(event) if isinstance(event, str) else None
        if found is None:
            raise KeyError(f"{event!r} is not among the events: {', '.join(self)}")
        return found

    def __getitem__(self, event: str) -> int | None:
        value: int | None = self._find(event)["value"]
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(self._native.names()))

    def __len__(self) -> int:
        return len(set(self._native.names()))

    def __sub__(self, earlier: "Counts") -> "Counts":
        """The counts since an earlier reading of the same counters."""
        if not isinstance(earlier, Counts):
            return NotImplemented
        return Counts(self._native.since(earlier._native))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a plain dict."""
        return dict, (dict(self),)

    def __str__(self) -> str:
        return self._native.text()

    def __repr__(self) -> str:
        return f"Counts({dict(self)})"


@dataclass(frozen=True, kw_only=True)
class ThreadCounts:
    """The counts of one thread, without those of the threads that it started."""

    pid: int
    tid: int
    name: str
    exited: bool
    counts: Counts


class Counters(Measurement[_sampan.Counters, Counts], Mapping[str, int | None]):
    """What `count` gives. As a mapping it has the counts so far, and then the final ones."""

    def _begin(self, native: _sampan.Counters, given: Row) -> None:
        self._seconds = 0.0
        self._since = None if given["paused"] else time.monotonic()
        # Where the command is the target, its `exec` starts the count.
        others = any(given[name] is not None for name in ("pid", "tid", "cgroup", "cpus"))
        if given["command"] and (others or given["whole_machine"]) and not given["paused"]:
            native.resume()

    def read(self) -> Counts:
        """All counts at one moment."""
        live = self._native.counts() if self._outcome is None else None
        return Counts(live or self._finish()["counts"])

    def details(self, event: str) -> Count:
        """All that is known of one event's count."""
        return self.read().details(event)

    def threads(self) -> list[ThreadCounts]:
        """Each thread's counts, also of those that have exited. Needs `per_thread=True`."""
        rows = self._part("threads")
        return [ThreadCounts(**row | {"counts": Counts(row["counts"])}) for row in rows]

    def cpus(self) -> dict[int, Counts]:
        """The counts on each CPU. The target must be CPUs, a cgroup or the whole machine."""
        return {row["cpu"]: Counts(row["counts"]) for row in self._part("cpus")}

    def metrics(self) -> dict[str, float | None]:
        """The value of each metric, unless it lacks a count or divides by zero.

        That of one core type, socket or device has a key such as `ipc [cpu_core]`.
        """
        return {name: metric.value for name, metric in self.metric_details().items()}

    def metric_details(self, counts: Counts | None = None) -> dict[str, Metric]:
        """All that is known of each metric, for the whole target or for a thread's `counts`."""
        native = (self.read() if counts is None else counts)._native
        rows = self._native.metrics(native, self.elapsed)
        return {row.pop("full_name"): Metric(**row) for row in rows}

    def top_down(self, counts: Counts | None = None) -> list[TopDown]:
        """The top-down tree of each core type that ran. Needs `metric_groups="topdown"`."""
        rows = self._native.top_down((self.read() if counts is None else counts)._native)
        for row in rows:
            row["nodes"] = [TopDownNode(**node) for node in row["nodes"]]
        return [TopDown(**row) for row in rows]

    @property
    def elapsed(self) -> float:
        """The seconds of wall time for which it has counted."""
        since = self._since
        return self._seconds + (0.0 if since is None else time.monotonic() - since)

    @property
    def notes(self) -> list[str]:
        """Where it does less than was asked, and why."""
        return self._native.notes

    @property
    def lost_records(self) -> int:
        """The least number of records about threads that the kernel dropped. Sums stay exact."""
        lost: int = self._part("lost_records")
        return lost

    def pause(self) -> None:
        """Counts nothing until `resume`."""
        self._native.pause()
        self._seconds, self._since = self.elapsed, None

    def resume(self) -> None:
        """Goes on counting."""
        self._native.resume()
        if self._since is None:
            self._since = time.monotonic()

    def reset(self) -> None:
        """Sets every count to zero, and forgets the threads that have exited."""
        self._native.reset()
        self._seconds, self._since = 0.0, None if self._since is None else time.monotonic()

    def stop(self) -> Counts:
        """Closes the counters, ends a command that still runs, and gives the final counts."""
        if self._outcome is None:
            self.pause()
        return Counts(self._finish()["counts"])

    def _part(self, name: str) -> Any:
        part = (self._outcome or self._native.parts() or self._finish())[name]
        if isinstance(part, Exception):
            raise type(part)(str(part).replace("the option per_thread", "per_thread=True"))
        return part

    def __getitem__(self, event: str) -> int | None:
        return self.read()[event]

    def __iter__(self) -> Iterator[str]:
        return iter(self.read())

    def __len__(self) -> int:
        return len(self.read())

    def __str__(self) -> str:
        return str(self.read())

    def __repr__(self) -> str:
        return f"Counters({dict(self.read())})"


def count(
    events: Names | None = None,
    *,
    pid: Ids | None = None,
    tid: Ids | None = None,
    cgroup: Path | None = None,
    cpus: Ids | None = None,
    whole_machine: bool = False,
    command: CommandLike | None = None,
    per_thread: bool = False,
    inherit: bool | None = None,
    metrics: Names | None = None,
    metric_groups: Names | None = None,
    metrics_file: Path | list[Path] | None = None,
    detail: int = 0,
    filter: str | None = None,
    allow_missing: bool = False,
    paused: bool = False,
) -> Counters:
    """Starts to count `events`, which are in perf's syntax. The default is those of `sampan stat`.

    The target is this process with all its threads, unless `pid`, `tid`, `cgroup`, `cpus` or
    `whole_machine` names another. A `command` is started, and is the target if none is named.

    Args:
        per_thread: Keeps each thread's counts apart, for `Counters.threads`.
        inherit: Whether threads and children that start later count. They do, but not with `tid`.
        metrics: Definitions such as `ipc=instructions/cycles`, for `Counters.metrics`.
        metric_groups: Named metrics or groups, such as `topdown` and `cache`; see `list_metrics`.
        metrics_file: Reads more named metrics from what `perf list --json` printed.
        detail: Adds the events of perf's `-d`, given this many times.
        filter: Counts tracepoints only where this holds, such as `fd == 1`.
        allow_missing: Gives `None` for an event that cannot be counted, and no error.
        paused: Counts nothing until `Counters.resume`.
    """
    counters = Counters(_sampan.Counters, locals())
    # Last, so that next to nothing of the package's own work is counted.
    if command is None and not paused:
        counters._native.resume()
    return counters
