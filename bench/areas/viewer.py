"""The terminal viewer: how soon a key is answered, on a million samples in 100,000 stacks."""

import os
import pty
import random
import re
import select
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness import Bench, progress
from table import Row, seconds

STACKS, SAMPLES, FUNCTIONS = 100_000, 1_000_000, 20_000
ROWS, COLUMNS = 50, 180
TARGET = 0.05
PATIENCE = 60

UP, DOWN, RIGHT, LEFT = (f"\x1b[{letter}" for letter in "ABCD")
END_OF_PICTURE = b"\x1b[?25l"
# Each of these changes the screen.
KEYS = [
    *[DOWN, DOWN, UP, "G", "g", LEFT, DOWN, "\r", "\x7f", LEFT, "s", DOWN, "?", "?"],
    *["/", "w", "o", "r", "k", "1", "\r", DOWN, "f", "u", "d", "u"],
    *["2", "n", "n", "\x1b", "g", DOWN, DOWN, DOWN, "G", UP],
    *["3", "t", "g", DOWN, DOWN, DOWN, DOWN, RIGHT, "\r", DOWN, "\x7f", "v", DOWN, UP],
    *["2", "a", "1"],
]


def write_stacks(path: Path) -> None:
    """Walks of 20 to 60 frames through a random call graph."""
    rng = random.Random(1)
    callees = [rng.sample(range(FUNCTIONS), 6) for _ in range(FUNCTIONS)]
    stacks: dict[str, None] = {}
    while len(stacks) < STACKS:
        walk = [0]
        for _ in range(rng.randint(19, 59)):
            walk.append(callees[walk[-1]][min(int(rng.expovariate(1)), 5)])
        stacks[";".join(f"part{at % 97}::work{at}" for at in walk)] = None
    path.write_text("".join(f"app;{stack} {SAMPLES // STACKS}\n" for stack in stacks))


def is_working(pid: int) -> bool:
    """At rest, the viewer has one thread that draws and one that reads keys."""
    return len(os.listdir(f"/proc/{pid}/task")) > 2


def await_pictures(terminal: int, pid: int, start: float) -> tuple[float, float]:
    """The time until the first picture that changes any text, and until the last."""
    times: list[float] = []
    output = b""
    while time.monotonic() - start < PATIENCE:
        if select.select([terminal], [], [], 0.05)[0]:
            *pictures, output = (output + os.read(terminal, 1 << 20)).split(END_OF_PICTURE)
            if any(re.sub(rb"\x1b\[[?\d;]*\w", b"", picture) for picture in pictures):
                times.append(time.monotonic() - start)
        elif times and not is_working(pid):
            return times[0], times[-1]
    sys.exit("bench: the viewer did not answer a key")


def session(bench: Bench) -> list[tuple[float, float]]:
    """The times for starting, and then for each key."""
    terminal, device = pty.openpty()
    termios.tcsetwinsize(device, (ROWS, COLUMNS))
    start = time.monotonic()
    with subprocess.Popen(
        [bench.sampan, "view", bench.work / "stacks"],
        stdin=device,
        stdout=device,
        env=bench.env | {"TERM": "xterm-256color", "NO_COLOR": ""},
        start_new_session=True,
    ) as viewer:
        try:
            times = [await_pictures(terminal, viewer.pid, start)]
            for key in KEYS:
                start = time.monotonic()
                os.write(terminal, key.encode())
                times.append(await_pictures(terminal, viewer.pid, start))
        finally:
            viewer.kill()
            os.close(device)
            os.close(terminal)
    return times


def run(bench: Bench) -> Iterator[Row]:
    progress("keys in the terminal viewer")
    write_stacks(bench.work / "stacks")
    opening, *keys = zip(*(session(bench) for _ in range(bench.repeats)), strict=True)
    answers = [median(first for first, _ in times) for times in keys]
    finishes = [median(last for _, last in times) for times in keys]
    slowest = max(answers)
    what = f"The slowest of {len(KEYS)} keys is answered"
    yield Row(what, seconds(slowest), "", seconds(TARGET), slowest <= TARGET)
    yield Row("The median key is answered", seconds(median(answers)))
    yield Row("Keys whose work outlasts the target", str(sum(time > TARGET for time in finishes)))
    yield Row("The longest such work", seconds(max(finishes)))
    yield Row("Opening the file", seconds(median(last for _, last in opening)))
