"""Images of the memory of a JVM and of node, stopped while they work, for the fuzzer `runtimes`.

An image is a folder with the machine's `binary`, a file for each mapping that is named by its
address, and `mappings`. That holds the stack pointer and the binary's bias, and then for each
mapping its start, length, kind (1 for generated code, 2 for the binary's) and file offset.
"""

import os
import shutil
import signal
import struct
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent.parent / "tests/programs"
LARGEST_MAPPING = 64 << 20
# More would pass the fuzzer's limit on memory.
MOST_IMAGES = 6


def save(process: Path, thread: Path, folder: Path) -> None:
    rows = [line.split() for line in (process / "maps").read_text().splitlines()]
    paths = [row[-1] for row in rows if "/libjvm." in row[-1] or "/libnode." in row[-1]]
    binary = paths[0] if paths else os.readlink(process / "exe")
    shutil.copy(binary, folder / "binary")
    bias = next(int(row[0].split("-")[0], 16) for row in rows if row[-1] == binary)
    table = struct.pack("<QQ", int((thread / "syscall").read_text().split()[-2], 16), bias)
    with (process / "mem").open("rb") as memory:
        for addresses, protection, offset, _, _, *path in rows:
            start, end = (int(it, 16) for it in addresses.split("-"))
            kind = ("x" in protection) * (2 if path == [binary] else not path)
            table += struct.pack("<4Q", start, end - start, kind, int(offset, 16))
            if "r" in protection and end - start <= LARGEST_MAPPING and "[v" not in "".join(path):
                (folder / str(start)).write_bytes(os.pread(memory.fileno(), end - start, start))
    (folder / "mappings").write_bytes(table)


def stop_and_save(command: Sequence[str | Path], thread: int, folder: Path) -> None:
    """`thread` says which of its threads runs the program, in the order of their ids."""
    folder.mkdir(parents=True)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        process = Path(f"/proc/{child.pid}")
        try:
            time.sleep(1.5)
            child.send_signal(signal.SIGSTOP)
            os.waitpid(child.pid, os.WUNTRACED)
            save(
                process, sorted(process.glob("task/*"), key=lambda it: int(it.name))[thread], folder
            )
        finally:
            child.kill()


def furnish_images(root: Path, homes: list[Path]) -> None:
    """Keeps those that are there, since the inputs in the corpus are changes to them."""
    if (root / "images").exists():
        return
    with tempfile.TemporaryDirectory() as classes:
        source = PROGRAMS / "java/Churn.java"
        subprocess.run(["javac", "-nowarn", "--release", "8", "-d", classes, source], check=True)
        java = ["-Xmx32m", "-XX:ReservedCodeCacheSize=8m", "-cp", classes, "Churn", "99999", "calm"]
        node = [str(PROGRAMS / "node/stress.js"), "steady", "99999"]
        machines = [
            ([str(home / "bin" / name), *arguments], thread)
            for home in homes
            for name, arguments, thread in [("java", java, 1), ("node", node, 0)]
            if (home / "bin" / name).exists()
        ]
        for index, (command, thread) in enumerate(machines[:MOST_IMAGES]):
            stop_and_save(command, thread, root / "images" / str(index))
