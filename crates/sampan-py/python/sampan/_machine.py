"""The events of this machine, and what this user may do on it."""

from dataclasses import dataclass

from . import _sampan
from ._arguments import Names, options


@dataclass(frozen=True, kw_only=True)
class ListedEvent:
    """An event that can be named to `count`, `record` and `notify`."""

    name: str
    aliases: list[str]
    family: str
    description: str
    available: bool
    user_space_only: bool
    """Whether this user can open it only with the kernel left out."""
    reason: str | None
    """Why it is not available, and the cure."""


def list_events(
    pattern: Names | None = None, *, family: Names | None = None, include_unavailable: bool = False
) -> list[ListedEvent]:
    """The events that this user can open.

    Args:
        pattern: A glob such as `sched:*`, or words of a name or a description.
        family: `hardware`, `cache`, `software`, `pmu`, `vendor` or `tracepoint`.
        include_unavailable: Also lists those that do not open.
    """
    return [ListedEvent(**row) for row in _sampan.list_events(options(locals()))]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One line of `sampan doctor`."""

    topic: str
    verdict: str
    """`ok`, `limited` or `missing`."""
    detail: str
    cure: str | None


def doctor() -> dict[str, Finding]:
    """What this machine and user may do, and how to get the rest, by topic."""
    return {row["topic"]: Finding(**row) for row in _sampan.diagnose()}
