"""Language frames and deep native stacks, with and without privilege: their truth and cost.

It needs root. "Without privilege" is root with no capability, which can still read the checkout.
"""

import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from harness import CACHE, CHECKOUT, INPUTS, WORKLOADS, Bench, Command, progress
from table import Row

PYTHON = "/usr/bin/python3"
TWO_CALLERS = CHECKOUT / "tests/programs/python/two_callers.py"
PEERS = CACHE / "peers/bin"
USERS: dict[str, Command] = {
    "with BPF": [],
    "without privilege": ["setpriv", "--bounding-set=-all", "--inh-caps=-all"],
}
CALL_MICROSECONDS = ["2", "20", "200", "1000", "5000"]
ENOUGH_STACKS, ENOUGH_FOR_SPLIT = 300_000, 30_000
# A size of its own for the stack copy turns the capture of deep stacks off.
BARE = ["--no-runtimes", "--call-graph", "dwarf,65528"]
FAST = {"with BPF": ["-F", "10000"], "without privilege": ["-F", "27000", "--call-graph=dwarf,2K"]}
STOLEN_ROUNDS = 11


def record(bench: Bench, user: str, flags: list[str], command: Command, file: str = "a") -> str:
    """Gives what the command prints."""
    recorder: Command = [*USERS[user], bench.sampan, "record", "-q", "-o", f"{file}.data", *flags]
    return bench.output([*recorder, "--", *command])


def folded(bench: Bench, *flags: str, file: str = "a") -> Counter[str]:
    report: Command = [bench.sampan, "report", "-i", f"{file}.data", "--format", "folded", *flags]
    lines = (line.rpartition(" ") for line in bench.output(report).splitlines())
    return Counter({stack: int(weight) for stack, _, weight in lines if "[unsampled]" not in stack})


def share(stacks: Counter[str], pattern: str) -> float:
    return sum(weight for it, weight in stacks.items() if re.search(pattern, it)) / stacks.total()


def busy_samples(bench: Bench, user: str, enough: int, *arguments: str) -> Counter[str]:
    """Python's frames in at least `enough` samples below `main`, from two programs at a time."""

    def run(file: str, call: str) -> Counter[str]:
        record(bench, user, FAST[user], [PYTHON, TWO_CALLERS, call, "2000", *arguments], file)
        return folded(bench, "--weight=samples", "--frames=runtime", file=file)

    stacks: Counter[str] = Counter()
    with ThreadPoolExecutor(2) as pool:
        while stacks.total() < enough:
            for found in pool.map(run, CALL_MICROSECONDS, CALL_MICROSECONDS):
                stacks.update({it: count for it, count in found.items() if ";main " in it})
    return stacks


def is_possible(stack: str) -> bool:
    """Whether the frames are the start of a true stack. Either end may be marked as unknown."""
    names = [frame.partition(" (")[0] for frame in stack.split(";")[1:]]
    if not any(re.match("caller_|leaf_|Shared", name) for name in names):
        return True
    names = names[:-1] if names[-1].startswith("[unknown") else names
    shared = ["Shared.call", "Shared.call.<locals>.<lambda>"]
    true = (["<module>", "main", f"caller_{it}", *shared, f"leaf_{it}"] for it in "ab")
    if names[0].startswith("[unknown"):
        return any(f";{';'.join(names[1:])};" in f"{';'.join(whole)};" for whole in true)
    return any(names == whole[: len(names)] for whole in true)


def truth_rows(bench: Bench, user: str) -> Iterator[Row]:
    progress(f"wrong stacks {user}")
    stacks = busy_samples(bench, user, ENOUGH_STACKS)
    wrong = {stack: count for stack, count in stacks.items() if not is_possible(stack)}
    for stack, count in wrong.items():
        progress(f"wrong: {stack} {count}")
    measured = f"{sum(wrong.values())} of {stacks.total():,}"
    yield Row(f"Wrong stacks {user}", measured, "", "0", not wrong)

    stacks = busy_samples(bench, user, ENOUGH_FOR_SPLIT, "0", "one-leaf")
    first = share(stacks, "caller_a") / share(stacks, "caller_")
    yield Row(f"A split of 70% {user}", f"{first:.2%}", "", "69% to 71%", abs(first - 0.7) <= 0.01)


def whole_row(bench: Bench, user: str, hogs: int, target: float) -> Row:
    what = f"Whole stacks {user}" + f", beside {hogs} busy processes" * (hogs > 0)
    progress(what)
    busy = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(hogs)]
    stacks: Counter[str] = Counter()
    try:
        for call in CALL_MICROSECONDS:
            record(bench, user, [], [PYTHON, TWO_CALLERS, call, "1500" if hogs else "3000"])
            stacks.update(folded(bench))
    finally:
        for process in busy:
            process.kill()
            process.wait()
    whole = 1 - share(stacks, r"\[unknown Python|\[truncated")
    return Row(what, f"{whole:.2%}", "", f"{target:.0%}", whole >= target)


def stolen(printed: str) -> float:
    """In percentage points."""
    return 100 * float(re.findall(r"stolen (\S+)", printed)[0])


def stolen_rows(bench: Bench, language: str, program: Command, peer: Command) -> Iterator[Row]:
    progress(f"time stolen from {language}")
    added: dict[str, list[float]] = {user: [] for user in USERS}
    totals, peers, rates = [], [], []
    for _ in range(STOLEN_ROUNDS):
        for user in USERS:
            bare = stolen(record(bench, user, BARE, program))
            total = stolen(record(bench, user, [], program))
            added[user].append(total - bare)
        totals.append(total)
        stacks = folded(bench, "--weight=samples")
        rates.append(share(stacks, "measure") * stacks.total() / 2)
        # py-spy fails at times when its program ends.
        ran = subprocess.run([*peer, "--", *program], cwd=bench.work, capture_output=True)
        peers.append(stolen(ran.stdout.decode(errors="replace")))

    is_judged = language == "Python"
    for user, most in zip(USERS, [1.5, 2], strict=True):
        what, points = f"Time stolen from {language} {user}", median(added[user])
        row = f"{what}, above the bare event", f"{points:.2f} points"
        yield Row(*row, "", f"{most} points", points <= most) if is_judged else Row(*row)
    ours, theirs, rate = median(totals), median(peers), median(rates)
    name = f"{theirs:.2f}% with {str(peer[0]).rpartition('/')[2]} at 100 Hz"
    yield Row("The same in all", f"{ours:.2f}%", name, "less", ours < theirs)
    yield Row("Its exact stacks a second", f"{rate:.0f}", "", "99", rate >= 99)


def rustc_row(bench: Bench, user: str, target: float) -> Row:
    progress(f"rustc {user}")
    shares = []
    for _ in range(bench.repeats):
        record(bench, user, [], WORKLOADS["rustc"])
        shares.append(1 - share(folded(bench), r"\[truncated|\[inferred"))
    what, whole = f"rustc's time under its root {user}", median(shares)
    return Row(what, f"{whole:.2%}", "", f"{target:.1%}", whole >= target)


def run(bench: Bench) -> Iterator[Row]:
    subprocess.run([CHECKOUT / "scripts/setup", "peers"], check=True)
    for user in USERS:
        yield from truth_rows(bench, user)
    yield from (whole_row(bench, user, 0, 0.99) for user in USERS)
    yield whole_row(bench, "without privilege", 4, 0.85)
    py_spy: Command = [PEERS / "py-spy", "record", "--rate=100", "--format=raw", "-o", "spy.txt"]
    yield from stolen_rows(bench, "Python", [PYTHON, INPUTS / "stolen_time.py"], py_spy)
    rbspy: Command = [PEERS / "rbspy", "record", "--rate=100", "--silent", "--file=spy.svg"]
    rbspy = [*rbspy, "--raw-file=spy.gz"]
    yield from stolen_rows(bench, "Ruby", ["/usr/bin/ruby", INPUTS / "stolen_time.rb"], rbspy)
    yield from (rustc_row(bench, *each) for each in zip(USERS, [0.999, 0.98], strict=True))
