"""The benchmark's results, and their form as a Markdown table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One measurement. A row that only informs has no target."""

    what: str
    sampan: str
    peer: str = ""
    target: str = ""
    holds: bool | None = None


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.3g} ms"


def megabytes(size: float) -> str:
    return f"{size / 1e6:.0f} MB" if size >= 1e7 else f"{size / 1e6:.2f} MB"


def faster(what: str, ours: float, theirs: float, times: float) -> Row:
    """A row that holds if our time is at most 1/`times` of the peer's."""
    ratio = theirs / ours
    measured = f"{seconds(ours)}, {ratio:.1f} times faster"
    return Row(what, measured, seconds(theirs), f"{times:g} times faster", ratio >= times)


def format_table(rows: list[Row]) -> str:
    verdicts = {True: "holds", False: "MISS", None: ""}
    cells = [["Measure", "sampan", "Peer", "Target", "Result"]]
    cells += [[row.what, row.sampan, row.peer, row.target, verdicts[row.holds]] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    padded = (map(str.ljust, line, widths) for line in cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)
