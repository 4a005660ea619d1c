"""Small programs to be profiled, one for each function that the first argument may name."""

import asyncio
import os
import sys
import threading
import time


def spin(milliseconds):
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        for _ in range(20000):  # hot line
            pass


def produce():
    spin(300)
    yield


async def leaf_coroutine():
    spin(300)


async def outer_coroutine():
    await leaf_coroutine()


def compare(_):
    spin(300)
    return 0


def callbacks():
    list(produce())
    asyncio.run(outer_coroutine())
    sorted([0], key=compare)


def recurse(levels):
    return spin(500) if levels == 0 else list(map(recurse, [levels - 1]))


def deep():
    recurse(300)


def generated():
    """Each function is freed before the next is made, which then gets its addresses."""
    end = time.process_time() + 0.6
    while time.process_time() < end:
        for letter in "ab":
            text = f"def made_{letter}():\n    return only_{letter}()\nmade_{letter}()"
            exec(text, {"only_a": only_a, "only_b": only_b})


def only_a():
    sum(range(20000))


def only_b():
    sum(range(20000))


def in_child():
    spin(400)


def forks():
    if os.fork() == 0:
        in_child()
        os._exit(0)
    os.wait()


def contend():
    spin(400)


def threads():
    names = ["a worker with a long name", "another"]
    workers = [threading.Thread(target=contend, name=name) for name in names]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def nap():
    time.sleep(0.3)


def naps():
    spin(200)
    nap()


def take(first, second, barrier):
    with first:
        barrier.wait()
        second.acquire()  # deadlock line


async def wait_for_ever():
    await asyncio.Event().wait()  # task line


async def serve():
    task = asyncio.create_task(wait_for_ever(), name="listener")
    await asyncio.sleep(0)
    print("ready", flush=True)
    await task


def hangs():
    one, other, barrier = threading.Lock(), threading.Lock(), threading.Barrier(2)
    for name, locks in {"left": (one, other), "right": (other, one)}.items():
        threading.Thread(target=take, args=(*locks, barrier), name=name, daemon=True).start()
    asyncio.run(serve())


def runs_on():
    print("ready", flush=True)
    spin(600_000)


globals()[sys.argv[1]]()
