"""Writing perf.data files."""

from collections.abc import Iterable

from . import _sampan
from ._arguments import Names, Path, options
from ._measurement import Resource
from ._record import Batch


class Writer(Resource[_sampan.Writer]):
    """Writes a perf.data from a recording's batches, or from samples of your own.

    The file has mode 0600, and is valid at every moment. An existing one becomes `PATH.old`.

    Args:
        events: The events of your own samples, one name each. Batches bring theirs.
        call_chains: Whether those samples have callers.
        branches: Which branches they have, as for `record`.
        for_optimisers: Leaves out what BOLT, llvm-profgen or AutoFDO would reject.
    """

    def __init__(
        self,
        path: Path,
        events: Names | None = None,
        *,
        call_chains: bool = False,
        branches: str | None = None,
        title: str | None = None,
        compress: bool = False,
        for_optimisers: bool = False,
    ) -> None:
        given = options(locals())
        self._call_chains = call_chains
        super().__init__(_sampan.Writer(given))

    def add_batch(self, batch: Batch) -> None:
        """Adds a recording's batch, and flushes."""
        if not isinstance(batch, Batch):
            raise TypeError("this takes one of the batches of record(stream=True)")
        self._native.add_batch(batch._native)

    def add_process(self, pid: int) -> None:
        """Adds the threads, mappings and build ids of a running process, as of time 0."""
        self._native.add_process(options(locals()))

    def add_thread(self, name: str, *, pid: int, tid: int | None = None) -> None:
        """Names a thread, by default the process's first."""
        self._native.add_thread(options(locals()))

    def add_mapping(
        self, path: Path, *, pid: int, start: int, length: int, offset: int = 0
    ) -> None:
        """Says that the process had a file's code, from `offset` on, at the address `start`."""
        self._native.add_mapping(options(locals()))

    def add_sample(
        self,
        ip: int,
        *,
        pid: int,
        time: int,
        tid: int | None = None,
        cpu: int | None = None,
        period: int = 1,
        event: int = 0,
        callers: Iterable[int] = (),
        branches: Iterable[tuple[int, int]] = (),
    ) -> None:
        """Adds a sample of user code. Samples may come in any order.

        Args:
            time: Nanoseconds.
            event: An index into the writer's events.
            callers: Return addresses, innermost first.
            branches: Pairs of source and target, newest first.
        """
        given = options(locals())
        given["branches"] = [tuple(branch) for branch in given["branches"]]
        self._native.add_sample(given | {"call_chains": self._call_chains})

    def flush(self) -> None:
        """Makes every record so far a part of the file."""
        self._native.flush()

    def close(self) -> None:
        """Completes the file."""
        self._finish()

    def _leave(self, failed: bool) -> None:
        try:
            self.close()
        except Exception:
            # A writer that never got an event fails here, which must not hide why it got none.
            if not failed:
                raise
