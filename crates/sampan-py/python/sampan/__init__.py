"""Count, sample and profile with Linux's performance events.

    with sampan.count("task-clock,page-faults") as counts:
        work()
    print(counts["page-faults"])

    with sampan.record() as recording:
        work()
    recording.profile.save("flame.svg")

A length of time may be given as seconds, as a `timedelta`, or as text such as "500ms". Only the
names in `__all__` are public. Of the classes, only `Command` and `Writer` are for you to construct;
the others may gain fields.
"""

from . import _sampan
from ._columns import Column
from ._command import Command
from ._compare import Change, Comparison, compare
from ._count import Count, Counters, Counts, ThreadCounts, count
from ._errors import (
    CommandNotFoundError,
    CommandNotRunnableError,
    Error,
    ExhaustedError,
    InputOutputError,
    InvalidDataError,
    InvalidInputError,
    NotFoundError,
    PermissionDeniedError,
    UnsupportedError,
)
from ._machine import Finding, ListedEvent, doctor, list_events
from ._metrics import ListedMetric, Metric, TopDown, TopDownNode, list_metrics
from ._notify import Notifier, NotifierTotals, Overflow, notify
from ._profile import Profile, open
from ._record import Batch, Progress, Recording, record, watch
from ._regions import Regions, RegionTotal, count_regions, region
from ._rows import (
    Annotation,
    Cost,
    Event,
    Facts,
    Frame,
    FunctionCost,
    Group,
    Instruction,
    Node,
    SourceLine,
    Stack,
)
from ._samples import (
    Branch,
    BranchCount,
    Location,
    MemoryCost,
    Sample,
    convert,
    read_branches,
    read_memory,
    read_samples,
    script,
)
from ._snapshot import (
    Snapshot,
    TaskSnapshot,
    ThreadSnapshot,
    WallClockRecording,
    record_wall_clock,
    snapshot,
)
from ._trace import SlowCall, SystemCall, Trace, Tracer, trace
from ._writer import Writer

__version__: str = _sampan.VERSION

__all__ = [
    "Annotation",
    "Batch",
    "Branch",
    "BranchCount",
    "Change",
    "Column",
    "Command",
    "CommandNotFoundError",
    "CommandNotRunnableError",
    "Comparison",
    "Cost",
    "Count",
    "Counters",
    "Counts",
    "Error",
    "Event",
    "ExhaustedError",
    "Facts",
    "Finding",
    "Frame",
    "FunctionCost",
    "Group",
    "InputOutputError",
    "Instruction",
    "InvalidDataError",
    "InvalidInputError",
    "ListedEvent",
    "ListedMetric",
    "Location",
    "MemoryCost",
    "Metric",
    "Node",
    "NotFoundError",
    "Notifier",
    "NotifierTotals",
    "Overflow",
    "PermissionDeniedError",
    "Profile",
    "Progress",
    "Recording",
    "RegionTotal",
    "Regions",
    "Sample",
    "SlowCall",
    "Snapshot",
    "SourceLine",
    "Stack",
    "SystemCall",
    "TaskSnapshot",
    "ThreadCounts",
    "ThreadSnapshot",
    "TopDown",
    "TopDownNode",
    "Trace",
    "Tracer",
    "UnsupportedError",
    "WallClockRecording",
    "Writer",
    "compare",
    "convert",
    "count",
    "count_regions",
    "doctor",
    "list_events",
    "list_metrics",
    "notify",
    "open",
    "read_branches",
    "read_memory",
    "read_samples",
    "record",
    "record_wall_clock",
    "region",
    "script",
    "snapshot",
    "trace",
    "watch",
]
