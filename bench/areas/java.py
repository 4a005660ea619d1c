"""Java's stacks: whether they are whole and true, and their cost, beside async-profiler.

It measures Debian's JDK, and each that scripts/setup has installed.
"""

import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness import CACHE, CHECKOUT, INPUTS, Bench, Command, progress
from table import Row
from vm_rows import USER, cost_row, language_stacks, shares_row, whole_row, wrong_rows

from .languages import STOLEN_ROUNDS, USERS, record, stolen

CHURN = CHECKOUT / "tests/programs/java/Churn.java"
COPIES = 300
# At sampan's default rate. With `event=cpu` and no privilege, it would fall back to a timer that
# fires only with the kernel's tick. A method that was inlined ends with `_[i]`, and any other
# of Java's with `_[j]`, `_[0]` or `_[1]`.
AGENT = f"-agentpath:{CACHE}/bin/libasyncProfiler.so=start,event=cpu-clock,alluser,interval=1001001"
AGENT += ",collapsed,ann,dot,file=peer.txt"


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


def peer_row(bench: Bench, name: str, java: Path) -> Row:
    """Both watch one run. A sample counts for its innermost method that is not mostly inlined."""
    # The peer would otherwise have the compilers describe more, and sampan would profit too.
    flags = ["-XX:+UnlockDiagnosticVMOptions", "-XX:-DebugNonSafepoints"]
    ours = language_stacks(bench, [], [java, *flags, AGENT, "Churn", "10000", "calm"])
    peers: Counter[str] = Counter()
    inlined: Counter[str] = Counter()
    for line in (bench.work / "peer.txt").read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        methods = re.findall(r"([^;]+)_\[([ij01])\]", re.sub(r"\.0x\w+|/\d+", "", stack))
        peers[";".join(method for method, _ in methods)] += int(count)
        for method, kind in methods:
            inlined[method] += int(count) if kind == "i" else -int(count)

    def self_times(stacks: Counter[str]) -> Counter[str]:
        times: Counter[str] = Counter()
        for stack, count in stacks.items():
            methods = [it.partition(" (")[0] for it in stack.split(";")]
            methods = [it for it in methods if inlined[it] < 0]
            times.update({it: count for it in methods[-1:]})
        return times

    return shares_row(f"against async-profiler, {name}", self_times(ours), self_times(peers))


def stolen_row(bench: Bench) -> Row:
    progress("stolen time")
    ours, theirs = [], []
    for _ in range(STOLEN_ROUNDS):
        ours.append(stolen(record(bench, USER, [], ["java", "StolenTime"])))
        theirs.append(stolen(bench.output([*USERS[USER], "java", AGENT, "StolenTime"])))
    own, peers = median(ours), median(theirs)
    return Row("Stolen time", f"{own:.2f}%", f"{peers:.2f}%", "no more", own <= peers)


def run(bench: Bench) -> Iterator[Row]:
    subprocess.run([CHECKOUT / "scripts/setup", "peers"], check=True)
    sources = [CHURN, INPUTS / "StolenTime.java"]
    bench.output(["javac", "-nowarn", "-encoding", "UTF-8", "--release", "8", "-d", ".", *sources])
    (bench.work / "out").mkdir()
    copies = [bench.work / f"Churn{number}.java" for number in range(COPIES)]
    for copy in copies:
        copy.write_text(CHURN.read_text().replace("Churn", copy.stem))
    homes = {"Debian's JDK": Path("/usr")}
    homes |= {home.name: home for home in sorted(CACHE.glob("runtimes/java-*"))}
    for name, home in homes.items():
        java = home / "bin/java"
        javac: Command = [home / "bin/javac", "-d", bench.work / "out"]
        warm: Command = [java, "Churn", "3000", "calm"]
        yield whole_row(bench, f"a warm program, {name}", warm, 0.995)
        yield whole_row(bench, f"attached to that, {name}", warm, 0.995, attaches=True)
        yield whole_row(bench, f"javac, {name}", [*javac, *copies], 0.99)
        yield whole_row(bench, f"javac on one file, {name}", [*javac, CHURN], None)
        yield peer_row(bench, name, java)
    churn = ["-XX:ReservedCodeCacheSize=3m", "Churn", "5000"]
    commands: list[Command] = [[home / "bin/java", *churn] for home in homes.values()]
    yield from wrong_rows(bench, commands, is_possible)
    yield stolen_row(bench)
    for rate in 999, 10_000:
        yield cost_row(bench, "Debian's JDK", rate, ["java", "Churn", "10000", "calm"])
