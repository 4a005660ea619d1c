"""Overflow notifications."""

import asyncio
import os
import threading
import time

import pytest

import sampan
from conftest import until


def test_an_iterator_gives_each_overflow_in_order(watched):
    start = time.monotonic_ns()
    with sampan.notify(watched.event, period=10, stack=True) as notifier:
        assert notifier.receive(timeout=0) is None
        watched.write(55)
    overflows = list(notifier)
    assert [it.counts[watched.event] for it in overflows] == [10, 20, 30, 40, 50]
    first = overflows[0]
    assert (first.tid, first.address) == (threading.get_native_id(), watched.address)
    assert start < first.time < time.monotonic_ns()
    assert "_PyEval_EvalFrameDefault" in [frame.function for frame in first.frames]
    assert (notifier.totals().delivered, notifier.totals().lost) == (5, 0)


def test_a_callback_has_had_everything_after_flush_and_after_stop(watched):
    seen = []
    with sampan.notify([watched.event, "page-faults"], period=[1, 0], callback=seen.append) as it:
        watched.write(100)
        it.flush()
        assert len(seen) == 100
        it.pause()
        watched.write(3)
        it.set_period(5)
        it.resume()
        watched.write(50)
        with pytest.raises(ValueError, match="callback"):
            it.receive()
    assert len(seen) == 110 and {overflow.member for overflow in seen} == {0}
    assert seen[-1].counts["page-faults"] is not None


def test_a_limit_holds_until_it_is_armed_anew(watched):
    with sampan.notify(watched.event, limit=2) as notifier:
        watched.write(10)
        first, second = next(notifier), next(notifier)
        assert (first.last, second.last) == (False, True)
        second.rearm()
        watched.write(10)
        notifier.flush()
        notifier.rearm()
        watched.write(10)
    assert notifier.totals().delivered == 6


def test_the_whole_process_has_its_new_threads(watched):
    with sampan.notify(watched.event, pid=os.getpid()) as notifier:
        thread = threading.Thread(target=watched.write, args=[9])
        thread.start()
        thread.join()
    assert [overflow.tid for overflow in notifier] == [thread.native_id] * 9


def test_asyncio_can_wait_on_it(watched):
    async def first(notifier):
        ready = asyncio.Event()
        asyncio.get_running_loop().add_reader(notifier, ready.set)
        watched.write(1)
        await ready.wait()
        return notifier.receive(0)

    with sampan.notify(watched.event) as notifier:
        assert asyncio.run(first(notifier)).address == watched.address


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit])
def test_a_callback_that_raises_is_called_once_and_its_error_comes_out(watched, error):
    calls = []

    def callback(overflow):
        calls.append(overflow)
        raise error

    with pytest.raises(error), sampan.notify(watched.event, callback=callback) as notifier:
        watched.write(20)
    assert len(calls) == 1 and notifier.stop().lost == 0


def test_a_callback_may_use_and_stop_its_own_notifier(watched):
    calls = []

    def callback(overflow):
        notifier.flush()
        notifier.totals()
        calls.append(notifier.stop())

    with sampan.notify(watched.event, callback=callback) as notifier:
        watched.write(20)
        until(lambda: calls)
    assert len(calls) == 1


def test_stopping_ends_another_threads_iteration(watched):
    seen = []
    with sampan.notify(watched.event) as notifier:
        thread = threading.Thread(target=seen.extend, args=[notifier])
        thread.start()
        watched.write(4)
    thread.join()
    assert len(seen) == 4
