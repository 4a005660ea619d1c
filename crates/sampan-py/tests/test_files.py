"""Writing perf.data, and reading it sample by sample."""

import ctypes
import os
import subprocess
import warnings

import pytest

import sampan
from conftest import corpus, tool


def address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def test_own_samples_come_back_with_named_stacks_and_branches():
    source, target = address(ctypes.pythonapi.PyList_New), address(ctypes.pythonapi.PyDict_New)
    with sampan.Writer("own.data", "cycles:u", call_chains=True, branches="any") as writer:
        writer.add_process(os.getpid())
        for time in (3000, 1000, 2000):
            writer.add_sample(
                target,
                pid=os.getpid(),
                time=time,
                period=7,
                cpu=1,
                callers=[source + 1],
                branches=[(source, target)],
            )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = list(sampan.read_samples("own.data"))
    assert [(it.time, it.period, it.cpu) for it in samples] == [(n, 7, 1) for n in (1e3, 2e3, 3e3)]
    assert [place.function for place in samples[0].stack] == ["PyDict_New", "PyList_New"]
    [branch] = samples[0].branches
    assert (branch.source.address, branch.target.function) == (source, "PyDict_New")
    [counted] = sampan.read_branches("own.data")
    assert (counted.source.function, counted.count) == ("PyList_New", 3)
    assert sampan.open("own.data").facts.branch_entries == 3


def test_perf_reads_a_file_of_made_up_samples():
    with sampan.Writer("own.data", ["cpu-clock", "page-faults"]) as writer:
        writer.add_thread("made-up", pid=7)
        writer.add_mapping("/no/such.so", pid=7, start=0x1000, length=0x1000)
        writer.add_sample(0x1040, pid=7, time=1, event=1)
        with pytest.raises(ValueError, match="call_chains=True"):
            writer.add_sample(0x1040, pid=7, time=2, callers=[1])
        with pytest.raises(ValueError, match="event index 2"):
            writer.add_sample(0x1040, pid=7, time=2, event=2)
    words = [tool("perf"), "script", "-i", "own.data", "-F", "comm,event,ip,dso"]
    printed = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["made-up", "page-faults:", "1040", "(/no/such.so)"]
    with pytest.raises(ValueError, match="has ended"):
        writer.flush()


def test_samples_script_and_conversion_agree_with_the_profile(spin, spin_file):
    samples = list(sampan.read_samples(spin_file))
    assert [sample.time for sample in samples] == list(spin.samples()["time"])
    assert list(sampan.read_samples(spin_file, pid=1)) == []
    words = ["sampan", "script", "-i", spin_file]
    assert sampan.script(spin_file) == subprocess.check_output(words, text=True)
    assert sampan.convert(spin_file, "small.data", compress=True) == len(samples)
    assert sampan.open("small.data").report("folded") == spin.report("folded")


def test_a_file_that_is_cut_short_gives_its_samples_and_a_warning(spin_file, tmp_path):
    whole = spin_file.read_bytes()
    (tmp_path / "cut.data").write_bytes(whole[: len(whole) // 2])
    assert not sampan.open("cut.data").facts.finished
    with pytest.warns(RuntimeWarning):
        assert len(list(sampan.read_samples("cut.data"))) > 0


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_branches_from_real_hardware_are_all_there():
    path = corpus("quipper-branch-4.14.data")
    entries = sum(len(sample.branches) for sample in sampan.read_samples(path))
    assert entries == sampan.open(path).facts.branch_entries > 0
    assert sampan.read_branches(path)[0].mispredicted is not None


def test_memory_accesses_from_real_hardware_sum_alike_both_ways():
    path = corpus("quipper-weight_struct.data")
    sources, functions = sampan.read_memory(path), sampan.read_memory(path, by_function=True)
    assert sum(it.latency for it in sources) == sum(it.latency for it in functions) > 0
