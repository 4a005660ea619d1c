"""Named regions of code."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from . import _sampan
from ._arguments import Names, Row, options
from ._count import Counts
from ._measurement import Resource

Function = TypeVar("Function", bound=Callable[..., Any])


class Region:
    """What `region` gives."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._visits: list[int] = []

    def __enter__(self) -> None:
        self._visits.append(_sampan.enter_region(self._name))

    def __exit__(self, *_: object) -> None:
        _sampan.leave_region(self._visits.pop())

    def __call__(self, function: Function) -> Function:
        suspends = (
            inspect.iscoroutinefunction,
            inspect.isgeneratorfunction,
            inspect.isasyncgenfunction,
        )
        if any(test(function) for test in suspends):
            raise TypeError(
                "a call of a generator or an async function does none of its work; "
                "put `with sampan.region(...)` inside it"
            )

        @functools.wraps(function)
        def within(*arguments: Any, **keywords: Any) -> Any:
            with Region(self._name):
                return function(*arguments, **keywords)

        return cast(Function, within)


def region(name: str) -> Region:
    """Names a `with` block or, as a decorator, a function.

    It labels the samples of a recording of this process, and adds to the totals of
    `count_regions`. Regions nest: within `parse`, `lex` is `parse/lex`. A region belongs to its
    thread, so do not hold one across an `await`.
    """
    return Region(name)


@dataclass(frozen=True, kw_only=True)
class RegionTotal:
    """What the visits to a region that have ended add up to."""

    name: str
    path: str
    calls: int
    counts: Counts
    own_counts: Counts
    """The same, less what was counted in the regions within it."""


class Regions(Resource[_sampan.Regions]):
    """What `count_regions` gives."""

    def totals(self, *, by_path: bool = False) -> dict[str, RegionTotal]:
        """The total of each name. `by_path` keeps `parse/lex` apart from `lex`."""
        rows = self._now()["by_path" if by_path else "by_name"]
        return {
            row["path"]: RegionTotal(
                **row | {"counts": Counts(row["counts"]), "own_counts": Counts(row["own_counts"])}
            )
            for row in rows
        }

    @property
    def notes(self) -> list[str]:
        """Where less was counted than was asked, and why."""
        return list(self._now()["notes"])

    def reset(self) -> None:
        """Forgets the visits that have ended."""
        self._native.reset()

    def stop(self) -> None:
        """Stops counting. The totals stay."""
        self._finish()

    def _now(self) -> Row:
        return self._outcome or self._native.totals() or self._finish()

    def _leave(self, failed: bool) -> None:
        self.stop()

    def __str__(self) -> str:
        return str(self._now()["text"])


def count_regions(events: Names | None = None) -> Regions:
    """Starts to total `events` for each `region`, on all threads. Only one may run at a time."""
    return Regions(_sampan.Regions(options(locals())))
