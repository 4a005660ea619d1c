"""JavaScript's stacks: whether they are whole and true, and their cost, beside `node --cpu-prof`.

It measures the system's node, and each that scripts/setup has installed.
"""

import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from harness import CACHE, CHECKOUT, INPUTS, Bench, Command
from table import Row
from vm_rows import USER, cost_row, shares_row, whole_row, wrong_rows

from .languages import folded, record

STRESS = CHECKOUT / "tests/programs/node/stress.js"
TYPESCRIPT = CACHE / "js/node_modules/typescript/lib"
PROGRAMS: dict[str, Command] = {
    "sorting": [INPUTS / "json_sort.js"],
    "tsc": [TYPESCRIPT / "tsc.js", "--noEmit", "--allowJs", INPUTS / "json_sort.js"],
}


def is_possible(stack: str) -> bool:
    """See the top of stress.js."""
    for caller, callee in pairwise(stack.split(";")[1:]):
        outer, inner = (re.match(r"step_(\d+)_(\d+) ", it) for it in (caller, callee))
        if caller.startswith(("[unknown", "[truncated")) or callee.startswith("[unknown"):
            continue
        if inner:
            family, depth = map(int, inner.groups())
            start = f"step_{family}_{depth - 1} " if depth else f"slot_{family % 5} "
            is_true = caller.startswith(start) and f"(family_{family}.js" in callee
        elif outer:
            is_true = (outer[2], callee.split()[0]) in [("10", "upset"), ("7", "[regular")]
        else:
            is_called = caller.startswith("call ") or not callee.startswith("slot_")
            is_true = is_called and not caller.startswith("slot_")
        if not is_true:
            return False
    return True


def peer_row(bench: Bench, what: str, node: Path, program: Command) -> Row:
    """Both watch one run. The peer gives the collector no callers, so that is left out."""
    record(bench, USER, [], [node, "--cpu-prof", "--cpu-prof-name=peer.json", *program])
    nodes = json.loads((bench.work / "peer.json").read_text())["nodes"]
    parents = {child: it for it in nodes for child in it.get("children", [])}
    peers: Counter[str] = Counter()
    for it in nodes:
        hits = it["hitCount"]
        while it and not it["callFrame"]["url"]:
            it = parents.get(it["id"])
        if it:
            peers[it["callFrame"]["functionName"] or "<anonymous>"] += hits

    ours: Counter[str] = Counter()
    for stack, count in folded(bench, "--weight=samples").items():
        functions = re.findall(r";([^;:]+) \([^;()]+\)(?=;|$)", stack)
        if functions and "Heap::CollectGarbage" not in stack:
            ours[functions[-1]] += count
    return shares_row(f"against --cpu-prof, {what}", ours, peers)


def run(bench: Bench) -> Iterator[Row]:
    subprocess.run([CHECKOUT / "scripts/setup", "js"], check=True)
    nodes = [Path("/usr/bin/node"), *sorted(CACHE.glob("runtimes/node-*/bin/node"))]
    for node in nodes:
        name = f"node {bench.output([node, '--version']).split('.')[0][1:]}"
        for what, program in PROGRAMS.items():
            yield whole_row(bench, f"{what}, {name}", [node, *program], 0.99)
            yield peer_row(bench, f"{what}, {name}", node, program)
        yield whole_row(bench, f"steady calls, {name}", [node, STRESS, "steady", "2000"], 0.99)
        churn: Command = [node, STRESS, "closures", "3000"]
        yield whole_row(bench, f"new closures, {name}", churn, 0.97)
        yield whole_row(bench, f"attached to that, {name}", churn, 0.97, attaches=True)
    commands: list[Command] = [
        [node, STRESS, mode, "4000"] for node in nodes for mode in ["collect", "closures"]
    ]
    yield from wrong_rows(bench, commands, is_possible)
    for rate in 999, 10_000:
        yield cost_row(bench, "the system's node", rate, [nodes[0], STRESS, "steady", "10000"])
