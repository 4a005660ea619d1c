"""Being told each time that this program's own events have counted another period."""

import atexit
import os
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from . import _sampan
from ._arguments import Duration, Ids, Names, Row, options
from ._count import Counts
from ._errors import InvalidInputError
from ._measurement import Resource
from ._rows import Frame, frames

# The seconds for which the interpreter's exit waits for a callback that is running.
EXIT_PATIENCE = 1.0


@dataclass(frozen=True, kw_only=True)
class Overflow:
    """An event has counted another period."""

    event: str
    member: int
    """The event's place in the group."""
    ip: int
    in_kernel: bool
    tid: int
    cpu: int
    time: int
    """Nanoseconds, as of `time.monotonic_ns`."""
    address: int | None
    """The address of the data, for a page fault or a breakpoint."""
    counts: Counts
    """What each member had counted on this thread."""
    frames: tuple[Frame, ...]
    """With `stack=True`, the thread's frames in user space, innermost first."""
    quality: str
    last: bool
    """Whether its member has now reached its `limit`."""

    def rearm(self) -> None:
        """Arms its member anew on its thread, if it is the `last`."""
        if native := getattr(self, "_rearm", None):
            native.rearm()


def _overflow(row: Row) -> Overflow:
    rearm = row.pop("rearm")
    row.update(counts=Counts(row["counts"]), frames=frames(row["frames"]))
    overflow = Overflow(**row)
    # Not a field, which would be a column of a data frame.
    object.__setattr__(overflow, "_rearm", rearm)
    return overflow


@dataclass(frozen=True, kw_only=True)
class NotifierTotals:
    """What became of a notifier's overflows."""

    delivered: int
    """Those that reached the queue from which they are received, or the callback is called."""
    lost: int
    throttled: int
    missed_threads: int


class _Caller(threading.Thread):
    """Calls a callback for each overflow, until the notifier has stopped or the callback raises."""

    def __init__(self, notifier: "Notifier", callback: Callable[[Overflow], object]) -> None:
        super().__init__(name="sampan-callback", daemon=True)
        self.notifier, self.callback = notifier, callback
        self.progress = threading.Condition()
        self.calls = 0
        self.ended = False
        self.abandoned = False
        self.error: BaseException | None = None
        atexit.register(self.at_exit)

    def run(self) -> None:
        native = self.notifier._native
        try:
            while (row := native.receive({})) and not self.abandoned:
                self.callback(_overflow(row))
                with self.progress:
                    self.calls += 1
                    self.progress.notify_all()
        except BaseException as error:
            self.error = error
            native.pause()
        finally:
            if self.error is None:
                atexit.unregister(self.at_exit)
            with self.progress:
                self.ended = True
                self.progress.notify_all()

    def await_calls(self, calls: float) -> None:
        """Waits for that many calls, or the last, and raises what the callback raised."""
        if threading.current_thread() is self:
            return
        with self.progress:
            # In slices: once polars has hooked SIGINT, Ctrl-C no longer ends a wait for a lock.
            while not self.ended and self.calls < calls:
                self.progress.wait(0.05)
            error, self.error = self.error, None
        if error:
            atexit.unregister(self.at_exit)
            raise error

    def at_exit(self) -> None:
        # A thread that the interpreter's end catches in `print` would make it abort.
        if self.notifier._owner == os.getpid():
            self.abandoned = True
            self.notifier._finish()
            self.join(EXIT_PATIENCE)
            if self.error:
                traceback.print_exception(self.error)


class Notifier(Resource[_sampan.Notifier]):
    """What `notify` gives. Without a callback, it is an iterator of overflows.

    That waits for each, and ends when the notifier has stopped and all have been taken.
    """

    _caller: _Caller | None = None

    @property
    def events(self) -> list[str]:
        """The names of the group's members."""
        return self._native.events

    @property
    def notes(self) -> list[str]:
        """Where it does less than was asked, and why."""
        return self._native.notes

    def receive(self, timeout: Duration | None = None) -> Overflow | None:
        """The next overflow, or `None` if none comes within `timeout` or ever will."""
        if self._caller:
            raise InvalidInputError("this notifier's overflows go to its callback")
        row = self._native.receive({"timeout": timeout})
        return None if row is None else _overflow(row)

    def __iter__(self) -> Iterator[Overflow]:
        return self

    def __next__(self) -> Overflow:
        if overflow := self.receive():
            return overflow
        raise StopIteration

    def fileno(self) -> int:
        """For `select` and asyncio: readable while `receive` would not wait. Do not read it."""
        return self._native.fileno()

    def pause(self) -> None:
        """Counts nothing until `resume`."""
        self._native.pause()

    def resume(self) -> None:
        """Goes on counting."""
        self._native.resume()

    def rearm(self) -> None:
        """Arms anew each member that has reached its `limit`, on every thread."""
        self._native.rearm()

    def set_period(self, period: int, *, member: int = 0) -> None:
        """Has a member of the group begin a period of this length."""
        self._native.set_period(options(locals()))

    def flush(self) -> None:
        """Waits until each overflow so far can be received, or has been given to the callback."""
        self._native.flush()
        if self._caller:
            self._caller.await_calls(self.totals().delivered)

    def totals(self) -> NotifierTotals:
        """What has become of the overflows so far."""
        return NotifierTotals(**(self._outcome or self._native.totals() or self._finish()))

    def stop(self) -> NotifierTotals:
        """Stops, and waits until the callback has had each overflow. Raises what that raised.

        If the callback itself stops it, or Ctrl-C ends the wait, it is not called again.
        """
        totals = NotifierTotals(**self._finish())
        if self._caller:
            try:
                self._caller.await_calls(float("inf"))
            finally:
                self._caller.abandoned = True
        return totals

    def _leave(self, failed: bool) -> None:
        if failed and self._caller:
            self._caller.abandoned = True
        self.stop()


def notify(
    events: Names,
    *,
    period: Ids | None = None,
    callback: Callable[[Overflow], object] | None = None,
    pid: int | None = None,
    tid: Ids | None = None,
    stack: bool = False,
    limit: int | None = None,
    auto_rearm: bool = False,
    inherit: bool | None = None,
    queue_size: int | None = None,
    ring_size: int | None = None,
    paused: bool = False,
) -> Notifier:
    """Starts a group of `events` that overflow each time that they have counted another period.

    The target is the calling thread, unless `pid` is this process or `tid` some of its threads.

    Args:
        period: The events between overflows, or a list with that for each member; 0 only counts.
            The default is 1,000,000 for clocks and hardware events, and 1 for all others.
        callback: Is called for each overflow, in order, on a thread of its own. If it raises,
            it is not called again, and the next `flush` or `stop` raises that.
        stack: Gives each overflow its frames.
        limit: Each member stops after so many overflows, until it is armed anew.
        auto_rearm: Arms it anew when the last of them has been received.
        inherit: Whether the process's new threads inherit the events, where that is possible.
        queue_size: How many overflows may wait. More are lost. The default is 65,536.
        ring_size: The bytes in each of the kernel's rings.
        paused: Counts nothing until `Notifier.resume`.
    """
    if callback is not None and not callable(callback):
        raise TypeError(f"callback cannot be {callback!r}: it is not callable")
    notifier = Notifier(_sampan.Notifier(options(locals() | {"callback": None})))
    if callback is not None:
        notifier._caller = _Caller(notifier, callback)
        notifier._caller.start()
    if not paused:
        notifier.resume()
    return notifier
