"""Writes a recording of a million samples with 100,000 distinct stacks, which no short run gives.

It is a hard case for a viewer: every period differs, as those of a hardware event do, and the
stacks, 20 to 50 frames deep, come in no order.
"""

import random
import struct
from pathlib import Path

from harness import Bench

SAMPLES, STACKS, FUNCTIONS, THREADS = 1_000_000, 100_000, 10_000, 8
PID, BASE, FUNCTION_SIZE = 100, 0x400000, 16
MMAP, COMM, SAMPLE, ATTR = 1, 3, 9, 64
IP, TID, TIME, CALLCHAIN, PERIOD = 1, 2, 4, 0x20, 0x100
IN_USER, USER_CONTEXT = 2, 2**64 - 512


def record(kind: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 8)
    return struct.pack("=IHH", kind, IN_USER, 8 + len(body)) + body


def build_program(bench: Bench) -> tuple[Path, int]:
    """A program with names for the stacks, and the address of its first function."""
    names = [f"subsystem_{n % 97}_handle_request_step_{n}" for n in range(FUNCTIONS)]
    function = ".type {0}, %function\n{0}: .skip {1}\n.size {0}, {1}\n"
    code = "".join(function.format(name, FUNCTION_SIZE) for name in names)
    (bench.work / "large.s").write_text(f".text\n.globl _start\n_start:\n{code}")
    bench.output(["gcc", "-nostdlib", "-static", "-no-pie", "large.s", "-o", "large"])
    program = bench.work / "large"
    (entry,) = struct.unpack_from("=Q", program.read_bytes(), 24)
    return program, entry


def call_chains(dice: random.Random, first: int) -> list[bytes]:
    """Walks through a call graph in which each function mostly calls the first of its callees."""
    callees = [dice.sample(range(FUNCTIONS), 6) for _ in range(FUNCTIONS)]
    stacks: dict[tuple[int, ...], None] = {}
    while len(stacks) < STACKS:
        stack = [0]
        for choice in dice.choices(range(6), [80, 10, 4, 3, 2, 1], k=dice.randrange(19, 50)):
            stack.append(callees[stack[-1]][choice])
        stacks[tuple(first + n * FUNCTION_SIZE + 8 for n in reversed(stack))] = None
    return [struct.pack(f"={len(s) + 2}Q", len(s) + 1, USER_CONTEXT, *s) for s in stacks]


def write(bench: Bench) -> Path:
    dice = random.Random(1)
    program, first = build_program(bench)
    chains = call_chains(dice, first)
    path = bench.work / "large.data"
    with path.open("wb") as out:
        out.write(b"PERFILE2" + struct.pack("=Q", 16))
        fields = IP | TID | TIME | CALLCHAIN | PERIOD
        out.write(record(ATTR, struct.pack("=IIQQQ", 0, 64, 0, 1, fields).ljust(64 + 8, b"\0")))
        for thread in range(THREADS):
            out.write(record(COMM, struct.pack("=II", PID, PID + thread) + b"large\0"))
        mapping = struct.pack("=IIQQQ", PID, PID, BASE, program.stat().st_size, 0)
        out.write(record(MMAP, mapping + bytes(program) + b"\0"))
        for sample in range(SAMPLES):
            stack = sample if sample < STACKS else dice.randrange(STACKS)
            time, period = 10**9 + sample * 10**6, int(dice.gauss(3e6, 1e5))
            own = struct.pack("=IIQQ", PID, PID + stack % THREADS, time, period)
            out.write(record(SAMPLE, chains[stack][16:24] + own + chains[stack]))
    return path
