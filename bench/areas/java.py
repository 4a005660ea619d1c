"""Java's stacks, without privilege: whether they are whole, and whether any is wrong.

It measures Debian's JDK, and each that scripts/setup has installed.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from harness import CACHE, CHECKOUT, Bench, Command, progress
from table import Row

from .languages import folded, record, share

USER = "without privilege"
PROGRAMS = CHECKOUT / "tests/programs/java"
ENOUGH_STACKS = 300_000
BROKEN = r"\[unknown|\[truncated|\[jit\]"


def java_stacks(bench: Bench, flags: list[str], command: Command) -> Counter[str]:
    """Those that have Java's code, which leaves out the machine's start and its own threads."""
    record(bench, USER, flags, command)
    stacks = folded(bench, "--weight=samples", "--frames=runtime")
    return Counter({it: count for it, count in stacks.items() if "[native code]" not in it})


def caller_of(owner: str, method: str) -> str | None:
    """The only method of Churn.java that calls this one."""
    if method == "applyAsLong":
        return "run_odd" if int(owner[-1]) % 2 else "run_even"
    return "main" if method == "run" else method.rpartition("_")[0] or None


def is_possible(stack: str) -> bool:
    caller = "[unknown" if "[truncated]" in stack else None
    for owner, method in re.findall(r";(\[unknown|Churn[$\w]*)[ .]([<\w]+)", stack):
        is_known = "[unknown" not in (owner, caller)
        if is_known and caller_of(owner, method) not in (None, caller):
            return False
        caller = owner if owner == "[unknown" else method
    return True


def whole_row(what: str, stacks: Counter[str], target: float) -> Row:
    whole = 1 - share(stacks, BROKEN)
    return Row(f"Whole stacks, {what}", f"{whole:.2%}", "", f"{target:.1%}", whole >= target)


def run(bench: Bench) -> Iterator[Row]:
    bench.output(["javac", "-nowarn", "--release", "8", "-d", ".", PROGRAMS / "Churn.java"])
    (bench.work / "out").mkdir()
    homes = [Path("/usr"), *sorted(CACHE.glob("runtimes/java-*"))]
    churned: Counter[str] = Counter()
    for home in homes:
        name, java = home.name if home != Path("/usr") else "Debian's JDK", home / "bin/java"
        progress(name)
        warm = java_stacks(bench, [], [java, "Churn", "3000", "calm"])
        yield whole_row(f"a warm program, {name}", warm, 0.995)
        javac: Command = [home / "bin/javac", "-d", bench.work / "out", *PROGRAMS.glob("*.java")]
        compiling = sum(
            (java_stacks(bench, [], javac) for _ in range(bench.repeats)), Counter[str]()
        )
        yield whole_row(f"javac, {name}", compiling, 0.99)
        goal = churned.total() + ENOUGH_STACKS / len(homes)
        while churned.total() < goal:
            churn: Command = [java, "-XX:ReservedCodeCacheSize=3m", "Churn", "5000"]
            churned += java_stacks(bench, ["-F", "10000", "--call-graph=dwarf,8K"], churn)
    wrong = {stack: count for stack, count in churned.items() if not is_possible(stack)}
    for stack, count in wrong.items():
        progress(f"wrong: {stack} {count}")
    measured = f"{sum(wrong.values())} of {churned.total():,}"
    yield Row(
        "Wrong stacks under collection, deoptimisation and unloading", measured, "", "0", not wrong
    )
    yield Row("Whole ones among them", f"{1 - share(churned, BROKEN):.2%}")
