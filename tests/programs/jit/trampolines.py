"""Makes calls, for `-X perf`. The argument is the seconds of CPU time."""

import sys
import time


def leaf(value: int) -> int:
    return value * 31 % 1009


def middle() -> int:
    return sum(leaf(value) for value in range(10000))


def outer() -> None:
    print("ready", flush=True)
    while time.process_time() < float(sys.argv[1]):
        middle()


outer()
