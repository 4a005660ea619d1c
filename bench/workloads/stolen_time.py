"""Prints the share of two seconds that it loses in gaps of 2 µs to 5 ms, twelve calls deep."""

import time


def measure(depth: int) -> float:
    if depth > 0:
        return descend(depth - 1)
    clock, lost = time.perf_counter_ns, 0
    start = last = clock()
    while last - start < 2_000_000_000:
        now = clock()
        if 2_000 < now - last < 5_000_000:
            lost += now - last
        last = now
    return lost / (last - start)


def descend(depth: int) -> float:
    return measure(depth)


# A profiler that attaches has time to do so.
time.sleep(0.2)
print("stolen", measure(5), flush=True)
