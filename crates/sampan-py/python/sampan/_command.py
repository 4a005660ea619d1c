"""A command to measure, and its process."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import IO, Any, TypeAlias

from . import _sampan
from ._arguments import Path, listed, plain
from ._errors import InvalidInputError, NotFoundError

# The seconds between SIGTERM and SIGKILL.
GRACE = 2.0


@dataclass(frozen=True)
class Command:
    """A command with its surroundings. A plain list of words will do where it needs none.

    `env` replaces the environment. Each stream is a file, a descriptor or `subprocess.DEVNULL`,
    and is by default that of this process.
    """

    args: Path | Iterable[Path]
    _: KW_ONLY
    cwd: Path | None = None
    env: Mapping[str, str] | None = None
    stdin: IO[Any] | int | None = None
    stdout: IO[Any] | int | None = None
    stderr: IO[Any] | int | None = None


CommandLike: TypeAlias = Command | Path | Iterable[Path]


class Process:
    """A command's process, which waits before its `exec` until it is released."""

    def __init__(self, command: CommandLike) -> None:
        if not isinstance(command, Command):
            command = Command(command)
        if command.args is None:
            raise TypeError("a command is a list of words, not None")
        words = listed(plain(command.args))
        given: dict[str, object] = {"command": words, "cwd": plain(command.cwd)}
        if command.env is not None:
            given["env"] = [(plain(name), plain(value)) for name, value in command.env.items()]
        if any("\0" in word for word in words if isinstance(word, str)):
            raise InvalidInputError("a command cannot hold a null character")
        if command.cwd is not None and not os.path.isdir(command.cwd):
            raise NotFoundError(f"cannot run a command in {given['cwd']!r}: no such folder")
        with contextlib.ExitStack() as opened:
            for name in ("stdin", "stdout", "stderr"):
                stream = getattr(command, name)
                if stream == subprocess.DEVNULL:
                    stream = opened.enter_context(open(os.devnull, "r+b"))
                if stream == subprocess.STDOUT and name == "stderr":
                    stream = given["stdout"] if given["stdout"] is not None else 1
                given[name] = stream.fileno() if hasattr(stream, "fileno") else stream
            self.native = _sampan.Command(given)
        self.title = " ".join(words).encode(errors="replace").decode()
        self.words = words
        self.returncode: int | None = None
        self._reaped = False
        self._lock = threading.RLock()

    def wait(self, timeout: float | None) -> bool:
        """Says whether it has exited."""
        if not self._reaped and not _sampan.await_exit(self.native.pid, timeout):
            return False
        with self._lock, contextlib.suppress(ChildProcessError):
            if not self._reaped:
                self._reaped = True
                self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.native.pid, 0)[1])
        return True

    def end(self) -> None:
        """Ends it, if it still runs."""
        try:
            self._signal(signal.SIGTERM)
            self.wait(GRACE)
        finally:
            self._signal(signal.SIGKILL)
            self.wait(None)

    def _signal(self, number: int) -> None:
        # Once it has been reaped, its id may be another process's.
        with self._lock, contextlib.suppress(ProcessLookupError):
            if not self._reaped:
                os.kill(self.native.pid, number)
