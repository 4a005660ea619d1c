"""Recording samples."""

import math
import pathlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from . import _sampan
from ._arguments import Duration, Ids, Names, Path
from ._command import CommandLike
from ._measurement import Measurement
from ._profile import Profile
from ._samples import Sample, sample

_EXIT_POLL = 0.05


@dataclass(frozen=True, kw_only=True)
class Progress:
    """The totals of a recording so far. They lag by up to a fifth of a second."""

    elapsed: float
    samples: int
    truncated: int
    lost: int
    bytes_written: int


class Batch:
    """Some records of a live recording, in order of time. A `Writer` takes it whole."""

    def __init__(self, native: _sampan.Batch) -> None:
        self._native = native

    def samples(self) -> list[Sample]:
        """Its samples, whose stacks and branches have addresses but no names."""
        return [sample(row) for row in self._native.samples()]


class Recording(Measurement[_sampan.Recorder, Profile]):
    """What `record` and `watch` give."""

    @property
    def profile(self) -> Profile:
        """The profile so far, and after the end the final one."""
        live = self._native.profile() if self._outcome is None else None
        return Profile(live or self._finish()["profile"])

    def take_profile(self) -> Profile:
        """The profile so far, which then starts afresh."""
        return Profile(self._native.take_profile())

    def progress(self) -> Progress:
        """The totals so far, while it runs."""
        return Progress(**self._native.progress())

    def pause(self) -> None:
        """Takes no samples until `resume`."""
        self._native.pause()

    def resume(self) -> None:
        """Takes samples again."""
        self._native.resume()

    def reset(self) -> None:
        """Forgets the samples so far. An output file keeps them."""
        self._native.reset()

    def save_output(self) -> pathlib.Path:
        """With `switch_output` or `keep_last`, completes a file now and gives its name."""
        return pathlib.Path(self._native.save())

    def batches(self, timeout: Duration | None = None) -> Iterator[Batch]:
        """With `stream=True`, the records as they come.

        It ends after the recording has, or when none has come for `timeout`. It stops the recording
        once the command or the target's processes have exited.
        """
        patience = math.inf if timeout is None else _sampan.seconds("timeout", timeout)
        deadline = time.monotonic() + patience
        while True:
            if self._outcome is None and self._target_has_ended():
                self._finish()
            ended = self._outcome is not None
            if batch := self._native.next_batch({"timeout": min(patience, _EXIT_POLL)}):
                yield Batch(batch)
                deadline = time.monotonic() + patience
            elif ended or time.monotonic() >= deadline:
                return

    def stop(self) -> Profile:
        """Ends the recording and any command, completes the file, and gives the profile.

        If the file could not be written, that is raised once, and `profile` still has everything.
        """
        outcome = self._finish()
        if error := outcome.pop("error", None):
            raise error
        return Profile(outcome["profile"])


def record(
    events: Names | None = None,
    *,
    pid: Ids | None = None,
    tid: Ids | None = None,
    cgroup: Path | None = None,
    cpus: Ids | None = None,
    whole_machine: bool = False,
    command: CommandLike | None = None,
    frequency: int | None = None,
    period: int | None = None,
    call_graph: str | None = None,
    infer_stacks: bool = False,
    runtimes: bool = True,
    off_cpu: bool = False,
    filter: str | None = None,
    branches: str | None = None,
    data: bool = False,
    weights: bool = False,
    for_optimisers: bool = False,
    idle: bool = False,
    output: Path | None = None,
    compress: bool = False,
    switch_output: bool = False,
    switch_output_after: Duration | None = None,
    switch_output_at_size: int | None = None,
    max_files: int | None = None,
    keep_last: Duration | None = None,
    keep_samples: bool = True,
    stream: bool = False,
    stack_copy_size: int | None = None,
    ring_size: int | None = None,
    title: str | None = None,
    paused: bool = False,
) -> Recording:
    """Starts to sample `events` with whole stacks. The default is `cycles`, or else `cpu-clock`.

    The target is this process with all its threads, unless `pid`, `tid`, `cgroup`, `cpus` or
    `whole_machine` names another. A `command` is started, and is the target if none is named.

    Args:
        frequency: Samples in a second of CPU time. The default is 999.
        period: Events between samples, in place of a frequency. The clocks count nanoseconds.
        call_graph: `auto`, `dwarf`, `fp`, `lbr` or `none`.
        infer_stacks: Guesses the callers beyond a sample's copy of the stack, above `[inferred]`.
        runtimes: Whether stacks have the functions of Python, Java and other runtimes.
        off_cpu: Adds the time that threads wait for a CPU or sleep.
        filter: Keeps only the hits of tracepoints where this holds, such as `fd == 1`.
        branches: Adds the last branches, chosen as for perf's `-j`: `any`, or `any_call,u`.
        data, weights: Add the address and source of each sample's data, and its latency.
        for_optimisers: Records what BOLT, llvm-profgen and AutoFDO need.
        idle: Keeps the samples of idle CPUs.
        output: Also writes a perf.data file, which `compress` packs with zstd.
        switch_output: Makes the output a series of files. One ends at each `save_output`.
        switch_output_after, switch_output_at_size: The same, and a file also ends by itself.
        max_files: Keeps only so many files of the series.
        keep_last: Keeps only this much of the end, and writes it at `save_output` and `stop`.
        keep_samples: Keeps each sample, in 24 bytes. Otherwise memory follows distinct stacks.
        stream: Queues the records for `Recording.batches`.
        stack_copy_size, ring_size: The bytes of stack in a sample, and of each CPU's ring.
        title: What reports call the recording.
        paused: Takes no sample until `Recording.resume`.
    """
    return Recording(_sampan.Recorder, locals())


def watch(
    variable: str,
    *,
    pid: int,
    reads: bool = False,
    size: int | None = None,
    output: Path | None = None,
) -> Recording:
    """Starts to take a sample each time that a process writes a variable, or also `reads` it.

    The variable is `NAME`, `LIBRARY:NAME`, either with `+OFFSET`, or `0xADDRESS`. Its `size` is 1,
    2, 4 or 8 bytes, and by default the symbol's.
    """
    return Recording(_sampan.Recorder, {**locals(), "keep_samples": True})
