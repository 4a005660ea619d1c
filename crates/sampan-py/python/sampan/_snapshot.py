"""Every thread's stack: now, or at an interval."""

from dataclasses import dataclass

from . import _sampan
from ._arguments import Duration, Ids, Path, Row, mark_own, options
from ._command import CommandLike
from ._measurement import Measurement
from ._profile import Profile
from ._rows import Frame, frames


@dataclass(frozen=True, kw_only=True)
class ThreadSnapshot:
    """One thread of a snapshot. It prints as its state and its stack."""

    pid: int
    tid: int
    name: str
    command: str
    state: str
    """`running`, `sleeping`, `uninterruptible`, `stopped`, `traced` or `zombie`."""
    system_call: str | None
    quality: str
    """`complete`, `inferred`, `truncated` or `unknown`."""
    frames: tuple[Frame, ...]
    """Innermost first."""

    def __str__(self) -> str:
        return getattr(self, "_text", None) or repr(self)


@dataclass(frozen=True, kw_only=True)
class TaskSnapshot:
    """A suspended asyncio task or a parked goroutine, which is on no thread's stack."""

    pid: int
    name: str
    frames: tuple[Frame, ...]
    """The function that waits, then the one that awaits or calls it, and so on."""
    wait_reason: str | None = None
    """For a goroutine, Go's word for its wait, such as `chan receive`."""


def _task(row: Row) -> TaskSnapshot:
    rest = {"module": None, "address": None, "inlined": False, "kernel": False}
    # Go's frames are native.
    language = {"language": None if row["wait_reason"] else "Python"}
    found = frames([frame | rest | language for frame in row["frames"]])
    return TaskSnapshot(
        pid=row["pid"], name=row["name"], frames=found, wait_reason=row["wait_reason"]
    )


def _thread(row: Row) -> ThreadSnapshot:
    text = row.pop("_text")
    row["frames"] = frames(row["frames"])
    thread = ThreadSnapshot(**row)
    # Not a field, which would be a column of a data frame.
    object.__setattr__(thread, "_text", text)
    return thread


class Snapshot:
    """The stack of every thread. It prints with the threads that share a stack together."""

    def __init__(self, found: Row) -> None:
        self._found = found
        self._threads = [_thread(row) for row in found.pop("threads")]

    @property
    def threads(self) -> list[ThreadSnapshot]:
        """The threads of each process in turn, its main thread first."""
        return list(self._threads)

    @property
    def tasks(self) -> list[TaskSnapshot]:
        """The suspended tasks of each process in turn."""
        return [_task(row) for row in self._found["tasks"]]

    @property
    def profile(self) -> Profile:
        """The same stacks as a profile in which each thread counts once."""
        return Profile(self._found["profile"])

    @property
    def warnings(self) -> list[str]:
        """Why some stacks or names are missing."""
        return list(self._found["warnings"])

    def json(self, *, arguments: bool = False) -> str:
        """What `sampan snapshot --json` prints: a line for each process.

        Args:
            arguments: Keeps command-line arguments, which may hold secrets.
        """
        return str(self._found["json_with_arguments" if arguments else "json"])

    def __str__(self) -> str:
        return str(self._found["text"])

    def __repr__(self) -> str:
        return f"<Snapshot: {len(self._threads)} threads>"


def snapshot(
    pid: Ids | None = None,
    *,
    tid: Ids | None = None,
    cgroup: Path | None = None,
    stop: bool = False,
    kernel_frames: bool = True,
    libc_lines: bool = False,
    runtimes: bool = True,
) -> Snapshot:
    """Takes the stack of each thread of a process, by default of this one.

    Args:
        stop: Stops all threads with ptrace meanwhile, so that they show one moment.
        kernel_frames: Whether stacks start with the kernel's frames, where we may see them.
        libc_lines: Gives files and lines inside the C library too, which takes longer.
        runtimes: Whether stacks have the functions of Python, Java and other runtimes.
    """
    return Snapshot(_sampan.snapshot(mark_own(options(locals()))))


class WallClockRecording(Measurement[_sampan.WallClockRecorder, Profile]):
    """What `record_wall_clock` gives."""

    def stop(self) -> Profile:
        """Ends the recording and any command, and gives the profile, as often as it is called."""
        return Profile(self._finish()["profile"])


def record_wall_clock(
    interval: Duration,
    *,
    pid: Ids | None = None,
    tid: Ids | None = None,
    cgroup: Path | None = None,
    command: CommandLike | None = None,
    output: Path | None = None,
    title: str | None = None,
    runtimes: bool = True,
) -> WallClockRecording:
    """Starts to take a snapshot at every `interval`, into a profile of where time passes."""
    return WallClockRecording(_sampan.WallClockRecorder, locals())
