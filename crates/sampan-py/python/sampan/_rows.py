"""What a profile's queries give. A list of any of these makes a data frame."""

from dataclasses import dataclass, field

from ._arguments import Row


@dataclass(frozen=True, kw_only=True)
class Cost:
    """A number of samples, and the sum of their periods in the event's unit."""

    samples: int
    period: int


@dataclass(frozen=True, kw_only=True)
class Event:
    """An event that was sampled, with its total."""

    name: str
    unit: str
    """What periods count: `count`, `nanoseconds` or `bytes`."""
    decimals: int
    """The decimal places in periods, which only folded stacks can have."""
    samples: int
    period: int
    running_share: float | None
    """The share of the time in which it had a counter: under 1 if it was multiplexed."""


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What is known of a recording as a whole. Filters do not change it. Times are in seconds."""

    command: str | None
    duration: float | None
    cpu_time: float | None
    coverage: float | None
    """The share of the target's CPU time that the samples stand for."""
    frequency: int | None
    lost: int
    """Records that the kernel dropped because a ring was full."""
    shed: int
    """Samples that the recorder dropped to keep up."""
    throttled: int
    skipped: int
    """Records that were not understood."""
    branch_entries: int
    finished: bool
    """False if the recorder was killed or the file was cut short."""
    whole_machine: bool
    properties: dict[str, str]
    """The machine and the recorder."""
    warnings: list[str]
    """Whatever a reader should know before trusting the profile."""


@dataclass(frozen=True, kw_only=True)
class Frame:
    """One function's place in a stack."""

    function: str
    module: str | None
    address: int | None
    """The address in the module; for an overflow, which has no module, that in memory."""
    file: str | None
    line: int | None
    inlined: bool
    kernel: bool
    language: str | None = None
    """For a function of an interpreted language, that language, such as `Python`."""


def frames(rows: list[Row]) -> tuple[Frame, ...]:
    return tuple(Frame(**row) for row in rows)


@dataclass(frozen=True, kw_only=True)
class Stack:
    """A distinct stack of one thread, with its cost."""

    frames: tuple[Frame, ...]
    """Innermost first."""
    pid: int
    tid: int
    thread: str
    quality: str
    """`complete`, `inferred`, `truncated` or `unknown`."""
    state: str
    """`running`, `waiting` for a CPU, or `sleeping`."""
    label: str | None
    core_type: str | None = None
    """The kind of core of a hybrid CPU, such as `cpu_atom`."""
    samples: int
    period: int


@dataclass(frozen=True, kw_only=True)
class _Name:
    name: str


@dataclass(frozen=True, kw_only=True)
class _Costs:
    """Self is the code's own cost, and total includes what it called. Shares are from 0 to 1."""

    self_samples: int
    self_period: int
    self_share: float
    total_samples: int
    total_period: int
    total_share: float


@dataclass(frozen=True, kw_only=True)
class FunctionCost(_Costs, _Name):
    """What a function cost: by itself, and in total with all that it called."""

    module: str
    kind: str
    """`user`, `kernel`, `jit`, `runtime` or `unknown`."""
    language: str | None = None
    """For the kind `runtime`, the interpreted language, such as `Python`."""


@dataclass(frozen=True, kw_only=True)
class Group(_Costs, _Name):
    """What a module, a source line, a thread or the like cost."""

    detail: str
    """What tells it from others of that name, such as a thread's id."""
    self_metrics: dict[str, float | None] = field(default_factory=dict, hash=False)
    """The metrics that were asked for, by name. `None` where the samples are too few."""
    total_metrics: dict[str, float | None] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, kw_only=True)
class Node(_Costs, _Name):
    """A node of a call tree."""

    kind: str
    """`root`, `process`, `thread`, `truncated`, `function` or `wait`."""
    module: str | None
    depth: int
    parent: int | None
    """An index into the list of nodes."""


@dataclass(frozen=True, kw_only=True)
class SourceLine(_Costs):
    """What a source line cost."""

    file: str
    line: int
    text: str | None


@dataclass(frozen=True, kw_only=True)
class Instruction(_Costs):
    """What a machine instruction cost."""

    symbol: str
    module: str
    address: int
    text: str | None
    file: str | None
    line: int | None


@dataclass(frozen=True, kw_only=True)
class Annotation:
    """Where in a function its cost lies."""

    function: str
    lines: list[SourceLine]
    instructions: list[Instruction]
    notes: list[str]
    """What is missing or doubtful, and why."""
