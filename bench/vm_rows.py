"""The measurements that Java and JavaScript share. All are made without privilege."""

import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator

from areas.languages import USERS, folded, record, share
from harness import Bench, Command, progress
from table import Row

USER = "without privilege"
ENOUGH_STACKS = 300_000
FAST = ["-F", "10000", "--call-graph=dwarf,8K"]
BROKEN = r"\[unknown|\[truncated"
CUT_EARLY = "[truncated] before any function of the language"
WARMING_SECONDS, WARM_SECONDS = 4, 5


def attach(bench: Bench, command: Command) -> None:
    """Records a program from its second second to its end."""
    with subprocess.Popen(
        [*USERS[USER], *command], cwd=bench.work, stdout=subprocess.DEVNULL
    ) as it:
        time.sleep(1)
        bench.output([*USERS[USER], bench.sampan, "record", "-q", "-o", "a.data", f"-p{it.pid}"])


def language_stacks(
    bench: Bench, flags: list[str], command: Command, attaches: bool = False
) -> Counter[str]:
    """Those that have the language's code, and any other that is truncated before it could."""
    if attaches:
        attach(bench, command)
    else:
        record(bench, USER, flags, command)
    stacks = folded(bench, "--weight=samples", "--frames=runtime")
    stacks = Counter({it: count for it, count in stacks.items() if "[native code]" not in it})
    every = folded(bench, "--weight=samples")
    cut = [sum(each[it] for it in each if "[truncated]" in it) for each in (every, stacks)]
    return stacks + Counter({CUT_EARLY: cut[0] - cut[1]})


def whole_row(
    bench: Bench, what: str, command: Command, target: float | None, attaches: bool = False
) -> Row:
    progress(what)
    runs = (language_stacks(bench, [], command, attaches) for _ in range(bench.repeats))
    whole = 1 - share(sum(runs, Counter[str]()), BROKEN)
    row = f"Whole stacks, {what}", f"{whole:.2%}"
    return Row(*row, "", f"{target:.1%}", whole >= target) if target else Row(*row)


def wrong_rows(
    bench: Bench, commands: list[Command], is_possible: Callable[[str], bool]
) -> Iterator[Row]:
    progress("wrong stacks")
    stacks: Counter[str] = Counter()
    while stacks.total() < ENOUGH_STACKS:
        for command in commands:
            stacks += language_stacks(bench, FAST, command)
            del stacks[CUT_EARLY]
    wrong = {stack: count for stack, count in stacks.items() if not is_possible(stack)}
    for stack, count in wrong.items():
        progress(f"wrong: {stack} {count}")
    measured = f"{sum(wrong.values())} of {stacks.total():,}"
    yield Row("Wrong stacks while code is collected and deoptimised", measured, "", "0", not wrong)
    yield Row("Whole ones among them", f"{1 - share(stacks, BROKEN):.2%}")


def shares_row(what: str, ours: Counter[str], theirs: Counter[str]) -> Row:
    """The largest gap among the ten costliest functions of either profile."""
    names = {name for profile in (ours, theirs) for name, _ in profile.most_common(10)}
    shares = [(ours[it] / ours.total(), theirs[it] / theirs.total(), it) for it in names]
    for own, peers, name in sorted(shares, reverse=True):
        progress(f"{own:6.1%} against {peers:6.1%}: {name}")
    gap = 100 * max(abs(own - peers) for own, peers, _ in shares)
    return Row(f"Largest gap in a share, {what}", f"{gap:.1f} points", "", "3 points", gap <= 3)


def cost_row(bench: Bench, what: str, rate: int, command: Command) -> Row:
    """All the recorder's CPU time while the program is warm. It must run for ten seconds."""
    progress(f"cost at {rate} Hz, {what}")
    recorder: Command = [*USERS[USER], bench.sampan, "record", "-q", "-F", str(rate), "--"]
    with subprocess.Popen([*recorder, *command], cwd=bench.work, stdout=subprocess.DEVNULL) as it:
        time.sleep(WARMING_SECONDS)
        before = time.clock_gettime(~it.pid << 3 | 2)
        time.sleep(WARM_SECONDS)
        spent = time.clock_gettime(~it.pid << 3 | 2) - before
    window = f"--time={WARMING_SECONDS}s..{WARMING_SECONDS + WARM_SECONDS}s"
    each = 1e6 * spent / folded(bench, "--weight=samples", window, file="perf").total()
    return Row(f"A sample's cost at {rate} Hz, {what}", f"{each:.1f} µs", "", "25 µs", each <= 25)
