"""`caller_a` only ever reaches `leaf_a`, and `caller_b` only `leaf_b`.

They do 70% and 30% of the work. Both go through the same Python and C functions.

Usage: two_callers.py MICROSECONDS_OF_A_CALL MILLISECONDS_IN_ALL [IDLE_THREADS [one-leaf]]

Equal code need not run equally fast, so the time is split 70 to 30 only with `one-leaf`,
where `leaf_b` is `leaf_a`.
"""

import sys
import threading
import time


def leaf_a(rounds):
    for _ in range(rounds):
        pass


def leaf_b(rounds):
    for _ in range(rounds):
        pass


if "one-leaf" in sys.argv:
    globals()["leaf_b"] = leaf_a


class Shared:
    def call(self, leaf, rounds):
        max([rounds], key=lambda rounds: leaf(rounds) or 0)


def caller_a(shared, rounds):
    shared.call(leaf_a, rounds)


def caller_b(shared, rounds):
    shared.call(leaf_b, rounds)


def main():
    for _ in range(int((sys.argv[3:] or [0])[0])):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    # A round takes about 20 ns.
    rounds, shared = 50 * int(sys.argv[1]), Shared()
    callers = [caller_b if index % 10 in (2, 5, 8) else caller_a for index in range(10)]
    callers *= max(1, 5000 // rounds)
    end = time.process_time() + int(sys.argv[2]) / 1000
    while time.process_time() < end:
        for caller in callers:
            caller(shared, rounds)


main()
