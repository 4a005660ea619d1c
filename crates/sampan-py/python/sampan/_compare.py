"""What changed between profiles."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from . import _sampan
from ._arguments import Row
from ._profile import Profile, natives
from ._reports import Reportable
from ._rows import Event


@dataclass(frozen=True, kw_only=True)
class Change:
    """How a cost changed. Costs are sums of periods, and with several runs the mean of a run."""

    name: str | None
    """The function, or `None` for the whole program."""
    module: str | None
    old: float
    new: float
    growth: float
    """0.2 for 20% more, -1 if it is gone, and infinite if it is new."""
    noise: float
    """The largest growth, up or down, that noise would explain."""
    verdict: str
    """`worse`, `better` or `noise`."""


class Comparison(Reportable):
    """What `compare` gives. A notebook shows it as a differential flame graph."""

    def __init__(self, native: _sampan.Comparison) -> None:
        self._native = native

    @property
    def event(self) -> Event:
        """The event that was compared."""
        return Event(**self._native.summary()["event"])

    @property
    def total(self) -> Change:
        """The change of the whole program."""
        return Change(**self._native.summary()["total"])

    @property
    def drift(self) -> float:
        """The growth that most functions share, and that was put down to the machine."""
        return float(self._native.summary()["drift"])

    def functions(self) -> list[Change]:
        """Every function: real changes first, and the largest of them first."""
        return [Change(**row) for row in self._native.functions()]

    def regressions(self, growth: float = 0.0) -> list[Change]:
        """The functions that really grew, and by more than this: 0.05 for 5%."""
        return [Change(**row) for row in self._native.regressions(growth)]

    def gate(self, growth: float) -> Literal["pass", "fail", "undecided"]:
        """Whether anything grew by more than this, as `sampan diff --fail-above` decides.

        It is `undecided` if these recordings cannot tell, and more runs are needed.
        """
        return self._native.gate(growth)

    def explain_gate(self, growth: float) -> str:
        """Why `gate` gives its answer, in a sentence for people."""
        return self._native.explain_gate(growth)

    def fails_above(self, growth: float) -> bool:
        """Whether `gate` gives `fail`. False is no pass, since the recordings may not tell."""
        return self._native.fails_above(growth)

    def _render(self, given: Row) -> str | bytes:
        return self._native.report(given)

    def __repr__(self) -> str:
        return f"<Comparison: {self.total.growth:+.1%} of {self.event.name!r}>"


def compare(
    old: Profile | Iterable[Profile],
    new: Profile | Iterable[Profile],
    *,
    by_total: bool = False,
    normalize: bool = False,
    drift: float | None = None,
    min_share: float | None = None,
) -> Comparison:
    """Compares one run with another, or several with several, as `sampan diff` does.

    Args:
        by_total: Compares total costs, and not self costs.
        normalize: Compares functions only with each other, for runs of different lengths.
        drift: The largest common change that may be the machine's. The default is 0.3.
        min_share: A change below this share of the program never counts. The default is 0.005.
    """
    given = locals() | {"old": natives(old), "new": natives(new)}
    return Comparison(_sampan.Comparison(given))
