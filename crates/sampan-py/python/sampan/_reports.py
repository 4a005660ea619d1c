"""Reports as text, in files and in notebooks."""

from __future__ import annotations

import abc
import html
import os
import re
from typing import TYPE_CHECKING, Literal, TypedDict, overload

from . import _sampan
from ._arguments import Names, Path, Row, options
from ._errors import InvalidInputError, from_os_error

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A graph that is taller than this many pixels scrolls within its frame.
TALLEST_FRAME = 800


class ReportOptions(TypedDict, total=False):
    weight: Literal["period", "samples"]
    group_by: str
    metrics: Names
    by_total: bool
    limit: int
    min_share: float
    inverted: bool
    function: Names
    title: str
    arguments: bool
    source: bool
    color: bool
    width: int


class Reportable(abc.ABC):
    @abc.abstractmethod
    def _render(self, given: Row) -> str | bytes: ...

    @overload
    def report(  # type: ignore[overload-overlap]
        self, format: Literal["pprof"], **settings: Unpack[ReportOptions]
    ) -> bytes: ...
    @overload
    def report(self, format: str = "text", **settings: Unpack[ReportOptions]) -> str: ...
    def report(self, format: str = "text", **settings: Unpack[ReportOptions]) -> str | bytes:
        """A report, as `sampan report --format` writes it. Only `pprof` gives bytes.

        A profile's formats are `text`, `tree`, `callers`, `folded`, `svg`, `html`, `json`, `csv`,
        `pprof`, `firefox`, `speedscope`, `info` and `info-json`. A comparison's are `text`, `svg`,
        `json` and `csv`. A format ignores the settings that do not concern it.

        Args:
            weight: What a sample weighs: its `period`, or one with `samples`.
            group_by: What the rows are, as for `Profile.groups`.
            metrics: Further columns of `text`, `csv` and `json`, as for `Profile.groups`.
            by_total: Orders rows by total cost, and not by self cost.
            limit: The most rows.
            min_share: Leaves out what is below this share, from 0 to 1.
            inverted: Starts trees and graphs from the innermost frame.
            function: The functions that `callers` shows.
            title: The title of a graph or an export.
            arguments: Keeps command-line arguments, which may hold secrets, in the formats that
                are made for sharing: all but `text`, `tree`, `callers` and `info`.
            source: Makes `html` hold the source lines that have samples.
            color: Colours text for a terminal.
            width: Shortens names so that lines of text fit this many columns.
        """
        return self._checked(format, dict(settings))

    def save(
        self, path: Path, format: str | None = None, **settings: Unpack[ReportOptions]
    ) -> None:
        """Writes a `report` to a file, by default in the format that its extension implies."""
        name = os.fsdecode(path)
        format = format or _sampan.format_for(name)
        if format is None:
            raise InvalidInputError(
                f"the name {name!r} implies no format; give one, or end it in .svg, .html or the "
                "like. A perf.data is written while recording, by record(output=...)"
            )
        report = self._checked(format, dict(settings))
        try:
            with open(name, "wb") as file:
                file.write(report if isinstance(report, bytes) else report.encode())
        except OSError as error:
            raise from_os_error(f"write {name}", error) from None

    def _checked(self, format: str, settings: Row) -> str | bytes:
        known = ReportOptions.__annotations__
        for name in sorted(settings.keys() - known.keys()):
            raise TypeError(f"a report has no setting {name!r}; choose from {', '.join(known)}")
        return self._render(options({**settings, "format": format}))

    def __str__(self) -> str:
        return self.report()

    def _repr_svg_(self) -> str:
        return self.report("svg")

    def _repr_html_(self) -> str:
        # A frame keeps the graph's ids, styles and script from the notebook and other graphs.
        svg = self.report("svg")
        svg = svg[svg.index("<svg") :]
        found = re.search(r'height="(\d+)', svg)
        # The script adds room for a tooltip.
        height = min(int(found[1]) + 120, TALLEST_FRAME) if found else TALLEST_FRAME
        page = f'<!DOCTYPE html><meta charset="utf-8"><body style="margin: 0">{svg}'
        return (
            f'<iframe title="Flame graph" sandbox="allow-scripts" srcdoc="{html.escape(page)}" '
            f'style="width: 100%; height: {height}px; border: 0; background: #fff"></iframe>'
        )
