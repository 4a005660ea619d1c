"""The rate at which the recorder starts to shed load, on ring contents played as from many CPUs."""

from collections.abc import Iterator
from dataclasses import dataclass

from harness import Bench, build_with_cargo, progress
from table import Row, megabytes

LOWEST, HIGHEST = 20_000, 1_280_000
STEPS = 6
# A busy machine holds up the drain now and then, at any rate.
TOLERATED = 0.005


@dataclass(frozen=True)
class Replay:
    taken: int
    shortened: int
    shed: int
    lost: int
    memory: int
    drain_ns: int
    other_ns: int

    def keeps_up(self) -> bool:
        return self.shortened + self.shed + self.lost <= TOLERATED * self.taken


def run(bench: Bench) -> Iterator[Row]:
    program = build_with_cargo("test --release -p sampan --lib")

    def replay(cpus: int, rate: float, threads: int) -> Replay:
        words = [cpus, round(rate), threads, *next(iter(bench.workloads.values()))]
        setting = "SAMPAN_REPLAY=" + "\n".join(map(str, words))
        printed = bench.output(["env", setting, program, "--ignored", "--nocapture", "replay"])
        return Replay(*map(int, printed.partition("replayed:")[2].splitlines()[0].split()))

    for cpus in [64, 256]:
        for threads in [1, 2]:
            setting = f"{cpus} CPUs, {threads} unwinding"
            progress(setting)
            low, high, last = float(LOWEST), float(HIGHEST), replay(cpus, LOWEST, threads)
            for _ in range(STEPS):
                rate = (low * high) ** 0.5
                if (outcome := replay(cpus, rate, threads)).keeps_up():
                    low, last = rate, outcome
                else:
                    high = rate
            costs = [time / last.taken / 1000 for time in [last.drain_ns, last.other_ns]]
            measured = f"{low:,.0f}; each {costs[0]:.1f} µs to drain, {costs[1]:.1f} µs after that"
            yield Row(f"Samples a second without shedding: {setting}", measured)

            over = replay(cpus, 4 * low, threads)
            shares = [count / over.taken for count in [over.shortened, over.shed, over.lost]]
            measured = "{:.0%} shortened, {:.0%} shed, {:.0%} lost".format(*shares)
            yield Row("At four times that", f"{measured}; {megabytes(over.memory)} more memory")
