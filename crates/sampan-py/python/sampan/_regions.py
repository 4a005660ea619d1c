"""Named regions of code."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from . import _sampan
from ._arguments import Names, Row, options
from ._count import Counts
from ._measurement import Resource


@contextlib.contextmanager
def region(name: str) -> Iterator[None]:
    """Names a `with` block or, as a decorator, a function.

    It labels the samples of a recording of this process, and adds to the totals of
    `count_regions`. Regions nest: within `parse`, `lex` is `parse/lex`. A region belongs to its
    thread, so do not hold one across an `await`.
    """
    visit = _sampan.enter_region(name)
    try:
        yield
    finally:
        _sampan.leave_region(visit)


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
