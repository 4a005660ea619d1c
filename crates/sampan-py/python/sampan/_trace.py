"""Tracing system calls."""

from dataclasses import dataclass

from . import _sampan
from ._arguments import Duration, Ids, Path
from ._command import CommandLike
from ._measurement import Measurement
from ._rows import Frame, frames


@dataclass(frozen=True, kw_only=True)
class SystemCall:
    """The totals of one kind of system call. Times are in seconds."""

    name: str
    count: int
    errors: int
    total: float
    median: float | None
    p99: float | None
    longest: float | None


@dataclass(frozen=True, kw_only=True)
class SlowCall:
    """One call that took long."""

    name: str
    result: int
    """What the kernel returned. An error is its negated number."""
    duration: float
    pid: int
    tid: int
    thread: str
    frames: tuple[Frame, ...]


@dataclass(frozen=True, kw_only=True)
class Trace:
    """The system calls of a target."""

    calls: dict[str, SystemCall]
    """By name, highest total time first."""
    slow_calls: list[SlowCall]
    lost: int
    """Records that were lost. The counts are exact only if this is 0."""


class Tracer(Measurement[_sampan.Tracer, Trace]):
    """What `trace` gives."""

    def stop(self) -> Trace:
        """Ends the trace and any command, and gives the result, as often as it is called."""
        found = self._finish()
        slow = [SlowCall(**row | {"frames": frames(row["frames"])}) for row in found["slow_calls"]]
        calls = {row["name"]: SystemCall(**row) for row in found["calls"]}
        return Trace(calls=calls, slow_calls=slow, lost=found["lost"])


def trace(
    *,
    pid: Ids | None = None,
    tid: Ids | None = None,
    cgroup: Path | None = None,
    cpus: Ids | None = None,
    whole_machine: bool = False,
    command: CommandLike | None = None,
    slower_than: Duration | None = None,
    runtimes: bool = True,
) -> Tracer:
    """Starts to trace system calls, which needs root. The target is as for `record`.

    Each call that is `slower_than` that time is kept with its stack. `runtimes` is as for `record`.
    """
    return Tracer(_sampan.Tracer, locals())
