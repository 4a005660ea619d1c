"""Named metrics: their values, the top-down tree, and the list of this machine's."""

from dataclasses import dataclass

from . import _sampan
from ._arguments import Names, Path, options


@dataclass(frozen=True, kw_only=True)
class Metric:
    """One metric's figure."""

    name: str
    scope: str | None
    """A core type such as `cpu_core`, a socket such as `S0`, or a device. `None` is all of them."""
    value: float | None
    unit: str
    description: str
    coverage: float
    """The least share of the time, from 0 to 1, for which one of its events had a counter."""
    machine_wide: bool
    """Whether it comes from units outside the cores, which count the whole machine."""
    reason: str | None
    """Why there is no value, and what would give one."""


@dataclass(frozen=True, kw_only=True)
class TopDownNode:
    """One share of a `TopDown` tree."""

    name: str
    level: int
    percent: float | None


@dataclass(frozen=True, kw_only=True)
class TopDown:
    """What became of one core type's issue slots."""

    core_type: str | None
    nodes: list[TopDownNode]
    """Each node of the first level, followed by its children."""
    bottleneck: str | None
    """The name of the node that matters most."""
    meaning: str | None
    """A sentence on what that means for the program."""
    event_to_record: str | None
    """The event to give to `record` in order to find the code behind it."""
    time_share: float | None
    """On a hybrid CPU, the share of the target's time on this core type, from 0 to 1."""
    why_no_bottleneck: str | None
    """Why no bottleneck is named, where the shares are no ground for one."""


@dataclass(frozen=True, kw_only=True)
class ListedMetric:
    """A metric for `count(metric_groups=...)`. A hybrid CPU has one for each core type."""

    name: str
    groups: list[str]
    description: str
    unit: str
    formula: str
    core_type: str | None
    machine_wide: bool
    available: bool
    reason: str | None
    """Why this user cannot count it, and the cure."""


def list_metrics(
    pattern: Names | None = None,
    *,
    metrics_file: Path | list[Path] | None = None,
    include_unavailable: bool = False,
) -> list[ListedMetric]:
    """The metrics that this machine has.

    Args:
        pattern: A group, a glob, or a word of a name or a description.
        metrics_file: Adds the metrics of a file in perf's JSON form.
        include_unavailable: Also lists those whose events this machine lacks.
    """
    return [ListedMetric(**row) for row in _sampan.list_metrics(options(locals()))]
