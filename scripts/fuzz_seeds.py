"""The first inputs and the dictionary of each fuzz target, and the files that the targets see."""

import lzma
import os
import random
import re
import shutil
import struct
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from fuzz_images import MOST_IMAGES, furnish_images

CHECKOUT = Path(__file__).resolve().parent.parent

EVENTS = """cycles:u,{instructions,branches}:kD L1-dcache-load-misses:ppp r1a8 task-clock
cpu/event=0x3c,umask=1,edge,name='a,b'/uk cpu_atom/mem-loads,ldlat=5/P imc/reads,port=2/
uncore_imc_*/event=4,period=10/ {cpu_core/cycles/,cpu_atom/cycles/,cs} mem:0x1000/8:rw:u
sched:sched_[sw]* sched:sched_switch/filter="prev_pid==1"/ /bin/app:leaf+0x4 app:grows%return
uretprobe:app:0x1000/freq=9/ kprobe:read+4:k software/config=1/ reads INST_RETIRED.ANY_P"""

METRICS = r"""x=cycles-page-faults x=msr/tsc//cpu/a=1,b=2/ x=1e3*cycles/2.5e-1-2*-(1+.1)
x=max(cycles,'msr/tsc/')+min(1,"mem:0x10:w") x=page\-faults/duration_time"""

FOLDED = """# a comment
my app;[truncated];main;ns::Map<int>::operator<<(int) const;read_[k] 2
my app;main;[libc.so.6]+0x1a20;JS:*f_[j] 1.5e-3
other;<T as Drop>::drop;f.cold;f.cold 18446744073709551615
"""

MAPS = """1000 10 JS:*f a.js:1
0x1008 0X1F _ZNK2ns5ShapeIiSt6vectorIS_EE4areaEPFvT_E.isra.0@@V1\r
2000 8 _RNvXs_NtCs1234_5crate3fooINtB4_3BarmENtB4_5Trait3run
3000 8 _ZN4core3fmt5write17h0123456789abcdefE.llvm.123
ffffffff81000000 T _stext
ffffffff81000100 t helper
ffffffffc0001000 t fs_read\t[myfs]
myfs 512 0 - Live 0xffffffffc0001000 (O)
"""

FORMAT = r"""name: made_up
ID: 1
field:int code; offset:0; size:4; signed:1;
field:unsigned short pair[2]; offset:4; size:4; signed:0;
field:__data_loc char[] text; offset:8; size:4; signed:0;
field:u8 address[16]; offset:12; size:16; signed:0;
print fmt: "%-*d %#06lx %.3s %pS %pI6c %s %s", 4, (u8)REC->code * 2 << 1, REC->pair[1],
 __get_str(text), ~REC->code, REC->address, REC->code < 'a' ? "x" : "y",
 __print_flags(REC->code % 7, "|", { 1, "A" }, { (gfp_t)1UL << 1, "B" })
"""

PMUS = "bus/event_source/devices"
CORE = {
    "format/event": "config:0-7,32-35",
    "format/umask": "config:8-15",
    "format/edge": "config:18",
    "format/ldlat": "config1:0-63",
    "events/mem-loads": "event=0xcd,umask=0x1,ldlat=3",
}
UNCORE = {
    "cpumask": "0,1",
    "format/event": "config:0-7",
    "format/port": "config3:1,3",
    "events/reads": "event=4,port=?",
    "events/writes": "event=5",
    "events/writes.scale": "6.1e-5",
}
TRACEPOINT = {"id": "300", "format": "\tfield:pid_t prev_pid;\toffset:8;"}
FOLDERS = {
    f"server/{PMUS}/software": {"type": "1"},
    f"server/{PMUS}/cpu": {"type": "4", **CORE},
    f"server/{PMUS}/uprobe": {"type": "8", "format/retprobe": "config:0"},
    f"server/{PMUS}/kprobe": {"type": "9", "format/retprobe": "config:0"},
    f"server/{PMUS}/uncore_imc_0": {"type": "20", **UNCORE},
    f"server/{PMUS}/uncore_imc_1": {"type": "21", **UNCORE},
    f"hybrid/{PMUS}/cpu_core": {"type": "4", "cpus": "0-3", **CORE},
    f"hybrid/{PMUS}/cpu_atom": {"type": "10", "cpus": "4-5", **CORE},
    "tracing/events/sched/sched_switch": TRACEPOINT,
    "tracing/events/sched/sched_wakeup": TRACEPOINT,
    "proc": {"kallsyms": "ffffffff81000100 T read"},
}

# As in fuzz/src/bodies/sections.rs.
SECTIONS = """.text .eh_frame .debug_frame .gopclntab .debug_info .debug_abbrev .debug_line
.debug_str .debug_line_str .debug_rnglists .symtab .strtab"""
TEXT = 0x10000
SEPARATOR = b"@@@@"
BARE = f"-nostdlib -Wl,-N,-Ttext={TEXT:#x},--section-start=.eh_frame={2 * TEXT:#x} -static"
SHARED = "-nostdlib -shared -fPIC -Wl,-z,noseparate-code,-z,max-page-size=16,-z,norelro"


def output(*command: str | Path) -> bytes:
    return subprocess.run(command, capture_output=True, check=True).stdout


def compiled(arch: str, flags: str) -> bytes:
    with tempfile.NamedTemporaryFile() as file:
        source = CHECKOUT / "fuzz/seed.c"
        output(f"{arch}-linux-gnu-gcc", *flags.split(), source, "-o", file.name)
        return Path(file.name).read_bytes()


def furnish(root: Path) -> None:
    """Makes up the machines whose events are parsed, and a program to probe."""
    for folder, files in FOLDERS.items():
        for name, content in files.items():
            (root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (root / folder / name).write_text(content + "\n")
    (root / "bin").mkdir(exist_ok=True)
    (root / "bin/app").write_bytes(compiled("x86_64", f"-O2 {SHARED}"))


def runtime_homes() -> list[Path]:
    """Debian's runtimes, and those of scripts/setup."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = Path(os.environ.get("SAMPAN_TEST_CACHE") or home / "sampan-tests")
    return [Path("/usr"), *sorted(cache.glob("runtimes/*"))]


def runtime_binaries() -> list[Path]:
    patterns = [
        "bin/python3",
        "bin/php",
        "lib/libruby.so",
        "lib/*-linux-gnu/libruby-*",
        "bin/gofmt",
    ]
    roots = runtime_homes()
    return sorted({path.resolve() for root in roots for it in patterns for path in root.glob(it)})


def furnish_runtimes(root: Path) -> None:
    shutil.rmtree(root / "runtimes", ignore_errors=True)
    (root / "runtimes").mkdir()
    for index, binary in enumerate(runtime_binaries()):
        shutil.copy(binary, root / "runtimes" / f"{index:02}-{binary.name}")
    furnish_images(root, runtime_homes())


def few_records(data: bytes) -> bytes:
    """The first three records of each type."""
    kept, seen, at = b"", Counter[int](), 0
    while at + 16 <= len(data):
        kind, _, size, first = struct.unpack_from("<IHHQ", data, at)
        # Tracing data and hardware trace follow their records.
        size += {66: first & 0xFFFFFFFF if size <= 16 else 0, 71: first}.get(kind, 0)
        seen[kind] += 1
        if seen[kind] <= 3 and size < 10_000:
            kept += data[at : at + size]
        at += max(size, 8)
    return kept


def shrunk(file: bytes) -> bytes:
    """A recording with only a few of its records, and without its large sections."""
    if len(file) < 8000 or not file.startswith(b"PERFILE2"):
        return file
    if file[8] == 16:
        return file[:16] + few_records(file[16:])
    start, size = struct.unpack_from("<QQ", file, 40)
    data = few_records(file[start : start + size])
    count = int.from_bytes(file[72:104], "little").bit_count()
    table, sections = b"", b""
    for offset, length in struct.iter_unpack("<QQ", file[start + size :][: 16 * count]):
        length = length if length < 6000 else 0
        table += struct.pack("<QQ", start + len(data) + 16 * count + len(sections), length)
        sections += file[offset : offset + length]
    return file[:48] + struct.pack("<Q", len(data)) + file[56:start] + data + table + sections


def with_every_field(order: str) -> bytes:
    """A tracepoint in pipe mode, whose samples have what few recordings have."""

    def pack(layout: str, *values: int) -> bytes:
        return struct.pack(order + layout, *values)

    def words(*values: int) -> bytes:
        return pack(f"{len(values)}Q", *(value % 2**64 for value in values))

    def record(kind: int, body: bytes) -> bytes:
        return pack("IHH", kind, 2, 8 + len(body)) + body

    # All but the stream, AUX and the older weight; a group with ids; registers of x86-64.
    fields = 2**25 - 1 - 2**9 - 2**14 - 2**20
    attr = pack("II", 2, 104) + words(1, 1, fields, 12, 0, 0, 0, 0, 8, 0x1C0, 0, 0)
    tracing = b"\x17\x08Dtracing0.6\0" + bytes([order == ">", 8]) + bytes(4 + 2 * 9)
    tracing += pack("II", 0, 1) + b"s\0" + pack("IQ", 1, len(FORMAT)) + FORMAT.encode()
    task = pack("II", 7, 7)
    sample = words(1, 0x1010) + task + words(5, 0x99, 1, 0, 3, 2, 10, 1, 20, 1)
    sample += words(4, -128, -4096 << 8, -640, 77) + pack("IiHHI", 36, -3, 1, 2, 4 << 16 | 28)
    sample += bytes(16) + b"abc\0\0\0\0\0" + words(1, 0x1010, 0x1020, 0x52)
    sample += words(2, 0x8010, 0x8000, 0x1010, 32, 0, 0, 0x8020, 0x1021, 32)
    sample += words(9, 0x68100142, 0, 0, 0x1000, 1, 4096, 4096)
    records = [
        record(64, attr + words(1)),
        record(66, pack("I", len(tracing)) + bytes(4)) + tracing,
        record(1, task + words(0x1000, 0x1000, 0) + b"//anon\0\0"),
        record(17, words(-4096 << 8) + pack("IHH", 16, 1, 0) + b"bpf_one\0"),
        record(9, sample),
        record(22, words(77, 2, 0x1010, 0x1021)),
        record(7, pack("4IQ", 8, 7, 8, 7, 6)),
        record(68, b""),
    ]
    return words(int.from_bytes(b"PERFILE2", "little"), 16) + b"".join(records)


def perf_data() -> Iterator[bytes]:
    folders = CHECKOUT / "tests/recordings", CHECKOUT / "../shared/corpus"
    files = [shrunk(path.read_bytes()) for folder in folders for path in folder.glob("*.data")]
    for file in with_every_field("<"), with_every_field(">"), *files:
        yield from (file + bytes([choice]) for choice in (0, 1, 9, 17, 6, 3, 11))


def sections_of(elf: bytes) -> dict[str, bytes]:
    (table,), (count, names) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<HH", elf, 60)
    headers = list(struct.iter_unpack("<I20xQQ24x", elf[table : table + 64 * count]))
    strings = elf[headers[names][1] :]
    return {
        strings[name:].split(b"\0")[0].decode(): elf[offset : offset + size]
        for name, offset, size in headers
    }


def go_table(size: int, name: bytes) -> bytes:
    """One function, whose frame grows to 16 bytes. One of the runtime's switches stacks."""
    header = b"\xf1\xff\xff\xff\0\0\x01\x08" + struct.pack("<8Q", 1, 0, TEXT, 72, 0, 0, 96, 104)
    flags = 2 * name.startswith(b"runtime.")
    functions = struct.pack("<4I", 0, 16, size, 0) + struct.pack("<5I21xB2x", 0, 0, 0, 0, 1, flags)
    return header + name.ljust(24, b"\0") + b"\0\x02\x04\x20\xff\x7f\0\0" + functions


def threads(arch: str, code: bytes) -> Iterator[bytes]:
    """Threads that stand at several places, over stacks of frame records."""
    call = rb"(?s)\xe8..[\0\xff]{2}" if arch == "x86_64" else rb"(?s)[\0\xff]{2}[\x94\x97]"
    returns = [found.end() for found in re.finditer(call, code)]
    for ip in 0, *returns[:4]:
        words = [(0, ip), (1, 2), (0, returns[0]), (1, 6)]
        for index, address in enumerate(returns * 3):
            words += [(1, 2 * index + 2), (0, address)]
        yield b"".join(struct.pack("<BH", *word) for word in words)


def with_packed_symbols(arch: str, elf: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        binary, packed = Path(folder, "binary"), Path(folder, "packed")
        binary.write_bytes(elf)
        packed.write_bytes(lzma.compress(elf, preset=0))
        section = f"--add-section=.gnu_debugdata={packed}"
        output(f"{arch}-linux-gnu-objcopy", "--strip-all", section, binary)
        return binary.read_bytes()


def unwind() -> Iterator[bytes]:
    for is_arm, arch in enumerate(["x86_64", "aarch64"]):
        binaries = []
        for flags in "-O2", "-O0", "-O2 -g -fno-asynchronous-unwind-tables -fno-unwind-tables":
            found = sections_of(compiled(arch, f"{flags} {BARE}"))
            code = found[".text"]
            without_tables = {".text": code}
            names = b"main.f", b"runtime.systemstack", b"runtime.cgocallback"
            go_tables = [{".gopclntab": go_table(len(code), name)} for name in names]
            for sections in found, without_tables, *go_tables:
                contents = [sections.get(name, b"") for name in SECTIONS.split()[1:]]
                binaries.append((code, SEPARATOR.join([code, *contents])))
        for flags in "-g", "-gdwarf-4 -gz=zlib", "-g -Wl,--compress-debug-sections=zstd", "":
            elf = compiled(arch, f"-O2 {flags} {SHARED}")
            whole = elf if flags else with_packed_symbols(arch, elf)
            binaries.append((sections_of(elf)[".text"], whole))
        for code, binary in binaries:
            for thread in threads(arch, code):
                for choice in 0, 2, 4, 12:
                    yield bytes([choice | is_arm]) + thread + SEPARATOR + binary


def event_names() -> Iterator[bytes]:
    yield from EVENTS.encode().split()
    yield b"sched:*\n!(prev_pid == 1 || comm ~ 'a && b')"


def folded() -> Iterator[bytes]:
    yield from (FOLDED.encode(encoding) for encoding in ("utf-8", "utf-16", "utf-16-be"))
    yield from (line.encode() for line in FOLDED.splitlines())


def perf_map() -> Iterator[bytes]:
    yield from (text.encode() for text in (MAPS, *MAPS.splitlines()))
    with tempfile.TemporaryDirectory() as folder:
        source, include = CHECKOUT / "tests/programs/jitdump.c", CHECKOUT / "tests/include"
        subprocess.run(["gcc", "-O2", "-I", include, source], cwd=folder, check=True)
        for mode in "moved", "cfi" if os.uname().machine == "x86_64" else "prompt":
            subprocess.run(["./a.out", "4", "5", mode], cwd=folder, check=True, capture_output=True)
        yield from (path.read_bytes() for path in Path(folder).glob("*.dump"))


def mangled_names() -> Iterator[bytes]:
    for tests in "cpp/tests.rs", "d/tests.rs", "symbol.rs":
        text = (CHECKOUT / "crates/sampan-demangle/src" / tests).read_bytes()
        yield from re.findall(rb'"((?:_|caml)[\w.$]+)"', text)


def metrics() -> Iterator[bytes]:
    yield from METRICS.encode().split()


def runtimes() -> Iterator[bytes]:
    """Memory with so few values that pointers often agree, a capture, and a function's parts."""
    # The first is POINTER of fuzz/src/bodies/runtimes.rs.
    values, chance = [0x10000, 0x10008, 0x10100, 0, 1, 5, 2**64 - 1], random.Random(0)
    # The head and the characters of a string of Python's, and a line table.
    string = [struct.pack("<QqQ", 1, -1, 0xE4), b"f"]
    parts = [struct.pack("<I", 1), *string, *string, struct.pack("<Qq", 2, -1) + b"\x80\0"]
    capture = b"".join(
        struct.pack("<IIQQ", 16, len(part), 0, index) + part + bytes(-len(part) % 8)
        for index, part in enumerate(parts)
    )
    capture += b"".join(struct.pack("<IIQQ", tag, 0, 1, 0) for tag in (17, 18, 19))
    source = b"class C:\n  def f(self):\n    return [lambda: 'f' for _ in ()]\n"
    for index in range(len(runtime_binaries())):
        for size in 1, *[16, 64, 256] * 8:
            words = chance.choices(values, [12, 1, 1, 4, 1, 1, 1], k=size)
            memory = struct.pack(f"<{size}Q", *words)
            yield from (bytes([index, choice]) + memory for choice in (0, 1, 12))
        yield bytes([index, 2]) + capture
        yield bytes([index, 3]) + SEPARATOR.join([*parts, *[b""] * 10, source])
    for index in range(MOST_IMAGES):
        yield from (b"VM" + bytes([index]) + chance.randbytes(1 + 11 * it) for it in range(40))


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    seeds.__name__: seeds
    for seeds in (
        event_names,
        folded,
        mangled_names,
        metrics,
        perf_data,
        perf_map,
        runtimes,
        unwind,
    )
}

# The parsers whose string literals make a target's dictionary.
PARSERS = {
    "mangled_names": "sampan-demangle/src/**/*.rs",
    "event_names": "sampan-event/src/names/*.rs",
    "folded": "sampan-profile/src/[fq]*/[fp][oa][lt]*.rs",
    "metrics": "sampan/src/count/metric.rs",
    "perf_data": "sampan*/src/read/**/*.rs",
    "perf_map": "sampan-stack/src/symbols/[kp]*.rs sampan-demangle/src/symbol.rs",
    "runtimes": "sampan-runtimes/src/*/*.rs",
    "unwind": "sampan-stack/src/**/*.rs",
}


def dictionary(target: str) -> str:
    """The short strings of a target's parsers, and the runs of bytes that they spell out."""
    words = {b"SMPN\x01", SEPARATOR, b"\xff" * 8, b"18446744073709551615"}
    crates = CHECKOUT / "crates"
    for path in (path for pattern in PARSERS[target].split() for path in crates.glob(pattern)):
        source = path.read_bytes()
        words.update(re.findall(rb'"([^"\\\s]{2,24})"', source))
        for run in re.findall(rb"\[((?:(?:0x\w\w|0), ){1,15}(?:0x\w\w|0))\b", source):
            words.add(bytes(int(byte, 16) for byte in run.split(b", ")))
        for number in re.findall(rb"0x(\w{4}_\w{4})\b(?!_)", source):
            words.add(struct.pack("<I", int(number, 16)))
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in words)
