"""What all that runs shares: `with`, an end at exit, and perhaps a command."""

from __future__ import annotations

import abc
import os
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from . import _sampan
from ._arguments import Duration, Row, listed, mark_own, options
from ._command import Process
from ._errors import InvalidInputError

if TYPE_CHECKING:
    from typing_extensions import Self


class Stoppable(Protocol):
    def stop(self) -> Row: ...


Native = TypeVar("Native", bound=Stoppable)
Result = TypeVar("Result")


def _end(owner: int, native: Stoppable, process: Process | None) -> None:
    if owner == os.getpid():
        try:
            native.stop()
        finally:
            if process:
                process.end()


class Resource(abc.ABC, Generic[Native]):
    """Ends with its `with` block, or else when it is collected or the interpreter exits."""

    def __init__(self, native: Native, process: Process | None = None) -> None:
        self._native = native
        self._process = process
        self._owner = os.getpid()
        self._outcome: Row | None = None
        self._finalizer = weakref.finalize(self, _end, self._owner, native, process)

    def _finish(self) -> Row:
        if self._outcome is None:
            try:
                self._outcome = self._native.stop()
            except Exception:
                # The caller has been told. After Ctrl-C, though, the end is still to be awaited.
                self._finalizer.detach()
                raise
            finally:
                if self._process and self._owner == os.getpid():
                    self._process.end()
            self._finalizer.detach()
        return self._outcome

    @abc.abstractmethod
    def _leave(self, failed: bool) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, /, *_: object) -> None:
        # A forked child that leaves the block must not end what is its parent's.
        if self._owner == os.getpid():
            self._leave(failed=kind is not None)


class Measurement(Resource[Native], Generic[Native, Result]):
    """Measures a target, perhaps for as long as a command runs."""

    def __init__(self, start: Callable[[Row], Native], arguments: dict[str, Any]) -> None:
        command = arguments.get("command")
        given = options({**arguments, "command": None})
        process = None if command is None else Process(command)
        self._pids: list[int] = listed(given.get("pid"))
        if process:
            given["command"] = process.native
            if given.get("title") is None:
                given["title"], given["title_words"] = process.title, process.words
        try:
            native = start(mark_own(given))
            self._begin(native, given)
            if process:
                process.native.release()
        except BaseException:
            if process:
                process.native.cancel()
            raise
        super().__init__(native, process)

    def _begin(self, native: Native, given: Row) -> None:
        """Runs when all is open, and before the command does."""

    @abc.abstractmethod
    def stop(self) -> Result: ...

    def wait(self, duration: Duration | None = None) -> Result:
        """Goes on until the command or the target's processes exit, at most for `duration`.

        Then it stops, and gives what `stop` gives. Ctrl-C ends only the wait.
        """
        seconds = None if duration is None else _sampan.seconds("duration", duration)
        if self._outcome is not None or self._owner != os.getpid():
            pass
        elif self._process:
            self._process.wait(seconds)
        elif self._pids and os.getpid() not in self._pids:
            start = time.monotonic()
            for pid in self._pids:
                left = None if seconds is None else seconds - (time.monotonic() - start)
                _sampan.await_exit(pid, left)
        elif seconds is None:
            raise InvalidInputError("this target has no end to wait for; give a duration")
        else:
            time.sleep(seconds)
        return self.stop()

    def _target_has_ended(self) -> bool:
        if self._process:
            return self._process.wait(0)
        return bool(self._pids) and all(_sampan.await_exit(pid, 0) for pid in self._pids)

    @property
    def command_pid(self) -> int | None:
        """The id of the command's process, if there is a command."""
        return self._process.native.pid if self._process else None

    @property
    def returncode(self) -> int | None:
        """The command's exit status once it has exited. It is negative for a signal."""
        if self._process is None:
            return None
        if self._owner == os.getpid():
            self._process.wait(0)
        return self._process.returncode

    def _leave(self, failed: bool) -> None:
        try:
            if self._process and not failed:
                self._process.wait(None)
        finally:
            self.stop()
