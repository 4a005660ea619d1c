#!/usr/bin/env python3
"""Compares sampan's metrics with perf's formulas, on the simulated machine that it runs on.

Usage: compare_with_perf.py SAMPAN PMU_EVENTS CPUID [METRICS_FILE]

It shares no code with sampan. perf's events are encoded here, from perf's own tables in PMU_EVENTS
and the formats in sysfs, and each gets a made-up count. Python evaluates perf's formulas. Prints
the name of each metric that agrees, and fails for each value or encoding that does not.
"""

import json
import re
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

Row = dict[str, Any]
# A metric that both have: its name, its row in perf, and its core type.
Shared = tuple[str, Row, str]

DEVICES = Path("/sys/bus/event_source/devices")
COUNTS = Path("/sys/bus/event_source/simulator/counts")
TOLERANCE = 0.001
TERMS = {
    "EventCode": "event",
    "ConfigCode": "config",
    "UMask": "umask",
    "CounterMask": "cmask",
    "Invert": "inv",
    "EdgeDetect": "edge",
    "AnyThread": "any",
    "PortMask": "ch_mask",
    "FCMask": "fc_mask",
    "RdWrMask": "rdwrmask",
    "EnAllCores": "enallcores",
    "EnAllSlices": "enallslices",
    "SliceId": "sliceid",
    "ThreadMask": "threadmask",
}
REGISTERS = {"0x1a6": "offcore_rsp", "0x3f6": "ldlat", "0x3f7": "frontend"}
# perf lists these by their fixed counters, and opens them by their general codes.
FIXED = {
    "inst_retired.any": "event=0xc0",
    "cpu_clk_unhalted.thread": "event=0x3c",
    "cpu_clk_unhalted.core": "event=0x3c",
    "cpu_clk_unhalted.thread_any": "event=0x3c,any=1",
}
UNITS = {"l3pmc": "amd_l3", "dfpmc": "amd_df", "umcpmc": "amd_umc"}
TOKEN = re.compile(r"\d+\.?\d*(?:e-?\d+)?(?![\w.])|#\w+|(?:\\.|[\w.:@])+")
WORDS = {"if", "else", "min", "max", "d_ratio"}

sampan, tables, cpuid, *files = sys.argv[1:]
extra = [word for file in files for word in ("--metrics-file", file)]


def read_tables() -> list[Row]:
    """perf's events and metrics for the CPU, with those of Arm's architecture filled in."""
    is_arm = cpuid.startswith("0x")
    folder = Path(tables, "arm64" if is_arm else "x86")
    names = [f"{int(cpuid, 16) & ~0xF0000F:#018x}"] if is_arm else [cpuid, cpuid.rsplit("-", 1)[0]]
    lines = [line.split(",") for line in (folder / "mapfile.csv").read_text().splitlines()]
    model = next(
        line[2]
        for line in lines
        if len(line) == 4
        and any(re.fullmatch(line[0].replace("[:xdigit:]", "0-9A-F"), it) for it in names)
    )

    def rows(place: Path) -> list[Row]:
        loaded = (json.loads(file.read_text()) for file in sorted(place.glob("*.json")))
        return [row for some in loaded if isinstance(some, list) for row in some]

    common = {(it.get("EventName") or it["MetricName"]).lower(): it for it in rows(folder)}
    own = [common.get(it.get("ArchStdEvent", "").lower(), {}) | it for it in rows(folder / model)]
    return own + [it for it in common.values() if "EventName" in it]


ROWS = read_tables()


def named(key: str, name: str, core: str) -> Row | None:
    """The row for a core type, or one that holds for all."""
    found = (it for it in BY_NAME.get((key, name.lower()), []))
    return next((it for it in found if it.get("Unit") == core or not is_of_type(it)), None)


def is_of_type(row: Row) -> bool:
    return bool(row.get("Unit", "").startswith("cpu_"))


BY_NAME: dict[tuple[str, str], list[Row]] = {}
for entry in ROWS:
    for field in ("EventName", "MetricName"):
        BY_NAME.setdefault((field, entry.get(field, "").lower()), []).append(entry)


def pmus_called(name: str) -> list[Path]:
    patterns = [start + name + end for start in ("", "uncore_") for end in ("", "_[0-9]*")]
    return sorted(it for it in DEVICES.iterdir() if any(fnmatch(it.name, p) for p in patterns))


def terms_of(row: Row) -> str:
    values = {term: row[key].split(",")[0] for key, term in TERMS.items() if key in row}
    if register := REGISTERS.get(row.get("MSRIndex", "").split(",")[0].lower()):
        values[register] = row["MSRValue"]
    terms = ",".join(f"{term}={value}" for term, value in values.items() if int(value, 0))
    return FIXED.get(row["EventName"].lower(), terms)


def encode(pmu: Path, terms: str, core: str) -> tuple[int, int]:
    """`config` and `config1`."""
    words = {"config": 0, "config1": 0, "config2": 0}
    for term in filter(None, terms.split(",")):
        key, _, value = term.partition("=")
        if key in words or (pmu / "format" / key).exists():
            form = f"{key}:0-63" if key in words else (pmu / "format" / key).read_text()
            word, spans = form.strip().split(":")
            ends = [[int(bit) for bit in span.split("-")] for span in spans.split(",")]
            bits = [bit for span in ends for bit in range(span[0], span[-1] + 1)]
            for at, bit in enumerate(bits):
                words[word] = words[word] & ~(1 << bit) | (int(value or "1", 0) >> at & 1) << bit
        elif key != "name":
            row = named("EventName", key, core)
            inner = terms_of(row) if row else (pmu / "events" / key.lower()).read_text().strip()
            config, config1 = encode(pmu, inner, core)
            words["config"] |= config
            words["config1"] |= config1
    return words["config"], words["config1"]


def locate(name: str, core: str) -> tuple[list[Path], tuple[int, int]]:
    """The PMUs of an event as perf's formulas name it, and its encoding."""
    if "@" in name:
        unit, terms, _ = name.split("@")
        if named("EventName", unit, core):
            pmus, terms = locate(unit, core)[0], f"{unit},{terms}"
        else:
            pmus = pmus_called(core if unit == "cpu" else unit)
    elif row := named("EventName", terms := name.split(":")[0], core):
        unit = row.get("Unit", core).lower()
        pmus = pmus_called(UNITS.get(unit, unit.replace(",", "*") + "*" * ("," in unit)))
    else:
        terms = {"cycles": "cpu-cycles"}.get(terms, terms.lower())
        pmus = [it for it in DEVICES.iterdir() if (it / "events" / terms).exists()]
        pmus = [it for it in pmus if it.name == core] or pmus
    return pmus, encode(pmus[0], terms, core)


class Evaluation:
    """Evaluates perf's formulas, and notes the counts that it made up for them."""

    def __init__(self, seconds: float, tsc: float, as_rates: bool = False) -> None:
        """With `as_rates`, the counts are those of one second, however long the command runs."""
        self.rules: set[str] = set()
        self.seconds, self.as_rates, self.is_timed = seconds, as_rates, False
        smt_on = int(Path("/sys/devices/system/cpu/smt/active").read_text())
        packages = Path("/sys/devices/system/cpu").glob("cpu*/topology/physical_package_id")
        sockets = len({it.read_text() for it in packages})
        self.literals = {"#smt_on": smt_on, "#core_wide": 0, "#system_tsc_freq": tsc}
        self.literals |= {"#num_packages": sockets, "#num_dies": sockets, "#has_pmem": 0}
        self.literals |= {"#num_cores": 2, "#num_cpus_online": 2}

    def event(self, name: str, core: str) -> float:
        pmus, (config, config1) = locate(name, core)
        # Cycles and slots are the largest, as on real cores, so that few shares are cut off at 0.
        is_whole = pmus[0].name == core and config in (0x3C, 0x76, 0x11, 0x400, 0x20003C)
        total = 10**9 + zlib.crc32(f"{pmus[0].name} {config} {config1}".encode()) // 4
        total //= 8 if config & 0xFCFF == 0x8400 else 1
        total *= 20 if is_whole else 1
        amount = total / 1e9 if self.as_rates else f"total {total}"
        self.rules |= {f"{it.name}/{config:#x}:{config1:#x} = {amount}" for it in pmus}
        masks = [it / "cpumask" for it in pmus]
        return total * sum(2 if it.exists() and "-" in it.read_text() else 1 for it in masks)

    def symbol(self, name: str, core: str) -> float:
        if name == "duration_time":
            self.is_timed = True
            return self.seconds
        if name == "#slots":
            return int((DEVICES / core / "caps/slots").read_text(), 0)
        if name.startswith("#"):
            return self.literals[name.lower()]
        row = named("MetricName", name, core)
        return self.formula(row["MetricExpr"], core) if row else self.event(name, core)

    def formula(self, text: str, core: str) -> float:
        def has_event(name: str) -> bool:
            return any(DEVICES.glob(f"*/events/{name}"))

        def is_cpu(wanted: str) -> int:
            own, least = int(cpuid, 16), int(wanted, 16)
            return int((own ^ least) & ~0xF0000F == 0 and own >= least)

        def call(match: re.Match[str]) -> str:
            function, name = match[1], match[2].replace("\\", "")
            if function == "source_count":
                return str(len(locate(name, core)[0]))
            return str(int(has_event(name) if function == "has_event" else is_cpu(name)))

        def python(match: re.Match[str]) -> str:
            word = match[0].replace("\\", "")
            return word if word in WORDS or word[0].isdigit() else f"symbol({word!r})"

        text = re.sub(r"(source_count|has_event|strcmp_cpuid_str)\(([^)]*)\)", call, text)
        names = {
            "symbol": lambda name: self.symbol(name, core),
            "d_ratio": lambda a, b: a / b if b else 0,
        }
        return float(eval(TOKEN.sub(python, text), names))

    def metric(self, row: Row, core: str) -> float:
        """As a fraction, if it is a percentage."""
        scale = re.fullmatch(r"([\d.]+(?:[eE]-?\d+)?)(.*)", row.get("ScaleUnit", "1"))
        assert scale, row
        whole = 100 if scale[2].startswith(("%", "percent")) else 1
        return self.formula(row["MetricExpr"], core) * float(scale[1]) / whole


def run(*words: str) -> str:
    done = subprocess.run([sampan, *words], check=False, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def stat(*words: str) -> list[Row]:
    """The metrics of a command that runs on both CPUs. Its one interval gives the elapsed time."""
    command = ["sh", "-c", "taskset -c 0 true; taskset -c 1 true"]
    lines = run("stat", "-j", "-o", "-", "-I", "1h", *words, "--", *command).splitlines()
    return [row for row in map(json.loads, lines) if "metric-name" in row]


def tsc_frequency() -> float:
    if cpuid.startswith("0x"):
        return 0
    with tempfile.NamedTemporaryFile("w") as file:
        file.write('{"MetricName": "tsc", "MetricExpr": "#SYSTEM_TSC_FREQ"}')
        file.flush()
        return float(stat("--metrics-file", file.name)[0]["metric-value"])


def wrong_encoding(name: str, text: str, core: str) -> str | None:
    """Compares one of sampan's events with perf's of that name."""
    name = re.sub(r"^cpu\w*/|/$", "", name)
    if "/" in name or "/" not in text or "=" not in text.split("/")[1].split(",")[0]:
        return None  # sysfs or the kernel encodes it.
    unit, terms, _ = text.split("/")
    ours = pmus_called(unit), encode(pmus_called(unit)[0], terms, core)
    if named("EventName", name.split(",")[0], core):
        theirs = locate(f"cpu@{name}@" if "," in name else name, core)
    elif name.endswith(".all_parts"):
        parts = [name.replace("all_parts", f"part{port}") for port in range(8)]
        found = [locate(it, core) for it in parts if named("EventName", it, core)]
        config = 0
        for _, (own, _) in found:
            config |= own
        theirs = found[0][0], (config, 0)
    else:
        # perf's formulas for the Kunpeng 920 give some events only by their codes.
        code = terms.split(",")[0]
        is_used = any(code.replace("=", r"\=") in it.get("MetricExpr", "") for it in ROWS)
        return None if is_used else f"{name} is not among perf's events"
    return None if ours == theirs else f"{name} is {text}, and in perf {theirs}"


def wrong_values(batch: list[Shared], tsc: float, as_rates: bool) -> Iterator[str]:
    """Counts some metrics at once."""
    first = Evaluation(1, tsc, as_rates)
    for _, row, core in batch:
        first.metric(row, core)
    COUNTS.write_text("\n".join(sorted(first.rules)))
    printed = stat("-M", ",".join(name for name, _, _ in batch), *extra)
    second = first if as_rates else Evaluation(printed[0]["interval"], tsc)
    for name, row, core in batch:
        found = [it for it in printed if it["metric-name"] == name]
        own = next((it for it in found if it.get("scope") == core), found[0])
        whole = 100 if own["metric-unit"].startswith(("%", "percent")) else 1
        ours, theirs = float(own["metric-value"]) / whole, second.metric(row, core)
        if abs(ours - theirs) > TOLERANCE * abs(theirs):
            yield f"{name} on {core} is {ours}, and in perf {theirs}"
        print(name, core, theirs)


def main() -> None:
    only_core = next(it.name for it in DEVICES.iterdir() if it.name.startswith(("cpu", "armv8")))
    faults: list[str | None] = []
    # By whether they are rates of units outside the cores, which have times of their own.
    shared: dict[bool, list[Shared]] = {False: [], True: []}
    tsc = tsc_frequency()
    for metric in json.loads(run("list", "metrics", "--json", *extra)):
        core = metric["core_type"] or only_core
        if not files:
            faults += [wrong_encoding(it["name"], it["encoding"], core) for it in metric["events"]]
        # These need -a.
        is_mixed = metric["machine_wide"] and any(
            it["encoding"].startswith(("cpu", "msr", "TSC")) for it in metric["events"]
        )
        if (row := named("MetricName", metric["name"], core)) and not is_mixed:
            trial = Evaluation(1, tsc)
            trial.metric(row, core)
            shared[trial.is_timed and metric["machine_wide"]].append((metric["name"], row, core))
    for node in [] if files else stat("--topdown"):
        if "name=" in (event := node["event-to-record"]):
            name = event.split("name=")[1].rstrip("/")
            faults.append(wrong_encoding(name, event, node.get("scope", only_core)))
    for as_rates, some in shared.items():
        for start in range(0, len(some), 40):
            faults += wrong_values(some[start : start + 40], tsc, as_rates)
    if any(faults):
        sys.exit("\n".join(sorted(set(filter(None, faults)))))


main()
