"""Blocks at known places, and prints there what Python itself says of its frames.

Usage: places.py SCENE. At each place it prints its lines and `ready`, and waits for a line.
"""

# mypy: ignore-errors
import functools
import gc
import os
import sys
import types


def qualified_name(frame):
    code = frame.f_code
    if hasattr(code, "co_qualname"):
        return code.co_qualname
    if "__qualname__" in frame.f_locals:
        return frame.f_locals["__qualname__"]
    kinds = (types.FunctionType, types.GeneratorType)
    owners = [] if code.co_filename.startswith("<") else gc.get_referrers(code)
    return next((it.__qualname__ for it in owners if isinstance(it, kinds)), code.co_name)


def describe(frames):
    distinct = {id(frame.f_code): frame for frame in frames}
    names = {key: qualified_name(frame) for key, frame in distinct.items()}
    text = ""
    for frame in frames:
        code = frame.f_code
        text += f"{names[id(code)]}|{code.co_filename}|{code.co_firstlineno}|{frame.f_lineno}\n"
    return text


def callers(frame):
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def pause(before=""):
    os.write(1, report(before, sys._getframe())) and os.read(0, 1) or os._exit(0)


def report(before, frame):
    text = before + describe(callers(frame)) + "ready\n"
    return "".join("\ufffd" if "\ud800" <= it <= "\udfff" else it for it in text).encode()


def decorated(function):
    @functools.wraps(function, assigned=())
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


class Parser:
    """A string can look like code:
    def feed(self):
    """

    class Token:
        def __init__(self):
            pause()

    @decorated
    # A comment, with a bracket: (
    @decorated
    def feed(
        self,
        unused="def x(): '\"(",
    ):
        def nested():
            return (lambda: Parser.Token())()

        return nested()

    @property
    def size(self):
        return [pause() for _ in range(1)]

    def __getitem__(self, index):
        global promoted

        def promoted():
            pause()

        promoted()


def calls():
    for _ in range(3):
        Parser().feed()
    _ = Parser().size
    Parser()[0]

    class Local:
        pause()


def warm():
    """The specialised call of a class puts a trampoline under `__init__`."""

    class Point:
        def __init__(self, is_last):
            if is_last:
                pause()

    for index in range(200):
        Point(index == 199)


def callbacks():
    def inner():
        pause()

    def key(_):
        inner()

    sorted([1], key=key)


def generators():
    def leaf():
        yield
        pause()
        yield

    def delegate():
        yield from leaf()

    async def waits():
        sum(1 for _ in delegate())

    async def outer():
        await waits()

    for _ in delegate():
        pass
    next(outer().__await__(), None)


def throws():
    def leaf():
        try:
            yield
        except KeyError:
            pause()
        yield

    def delegate():
        yield from leaf()

    generator = delegate()
    next(generator)
    generator.throw(KeyError)


def größe():
    def 関数():
        def 𠮷():
            pause()

        𠮷()

    関数()


def strings():
    class Path(str):
        pass

    größe()
    for file in [
        "<é>",
        "<関>",
        "<😀>",
        "<\ud800>",
        Path("<sub>"),
        Path("<súb関>"),
        "<" + "x" * 900,
    ]:
        exec(compile("pause()", "", "exec").replace(co_filename=file))


def lines():
    long_line = "x = [" + "len(''), " * 200 + "]\n"
    exec(compile("\n" * 700 + long_line + "pause()\n" + "\n" * 300 + "pause()", "<far>", "exec"))
    exec(compile("max(" + "\n" * 200 + "[0],\nkey=lambda _: pause())", "<back>", "exec"))


def recursion(depth=900):
    return recursion(depth - 1) if depth else pause()


def generated():
    """Each function is freed before the next is made, which differs in only one respect."""

    def run(name, file, gap):
        scope = {"pause": pause}
        source = f"def {name}():\n x = 1\n" + "\n" * gap + " pause()\n"
        exec(compile(source, file, "exec"), scope)
        function = scope.pop(name)
        if hasattr(function.__code__, "co_qualname"):
            function.__code__ = function.__code__.replace(co_qualname="".join(list(name)))
        function()

    for index in range(10, 30):
        run(f"a_long_name_with_{index}_in_the_middle_of_it", "<made>", 0)
    for index in range(10, 30):
        run("same", f"<a/long/path/that/has/a/number/{index}/in/the/middle>", 0)
    for index in range(20):
        run("same", "<made>", index)


def page_ends():
    """Each file's name takes the place of the one before, near the end of a page."""

    def name(index):
        return f"<a/path/that/has/a/number/{index}/in/the/middle>"

    code, names = compile("pause()", "", "exec"), [name(10) for _ in range(1000)]
    place = next(at for at, it in enumerate(names) if 3840 < id(it) % 4096 <= 3936)
    for index in range(11, 21):
        exec(code.replace(co_filename=names[place]))
        names[place] = None
        names[place] = name(index)


def threads():
    import threading
    import time

    class Worker(threading.Thread):
        def run(self):
            self.work()

        def work(self):
            arrived.append(self) or gate.acquire()

    gate, arrived = threading.Lock(), []
    gate.acquire()
    workers = [Worker(name=f"wörker {index}", daemon=True) for index in range(int(sys.argv[2]))]
    vars(workers[0])
    for index in range(40):
        setattr(workers[1], f"attribute{index}", index)
    for worker in workers:
        worker.start()
    workers[2].name = "renamed"
    while len(arrived) < len(workers):
        time.sleep(0.001)
    frames, text = sys._current_frames(), ""
    for worker in workers:
        text += f"# {worker.native_id}|{worker.ident}|{worker.name}\n"
        text += describe(callers(frames[worker.ident])) if worker in workers[:4] else ""
    pause(text + f"# {os.getpid()}\n")


def forks():
    import threading
    import warnings

    def in_thread():
        if os.fork() == 0:
            pause(f"# {os.getpid()}\n")
        os.wait()

    warnings.simplefilter("ignore")
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()


def gil():
    """A call through `PyDLL` keeps the GIL, for which the other thread then waits."""
    import ctypes
    import threading
    import time

    def waiter():
        while True:
            time.sleep(0.001)

    thread = threading.Thread(target=waiter, daemon=True)
    thread.start()
    sys.setswitchinterval(1000)
    os.write(1, f"{thread.native_id}\nready\n".encode())
    ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)


def tasks():
    import asyncio

    class Awaitable:
        def __await__(self):
            yield from asyncio.sleep(1000).__await__()

    class Subclass(asyncio.Task):
        pass

    async def leaf():
        await asyncio.Event().wait()

    async def middle():
        await leaf()

    async def custom():
        await Awaitable()

    async def stream():
        await leaf()
        yield

    async def consume():
        async for _ in stream():
            pass

    async def done():
        pass

    def awaited_frames(it):
        frames = []
        while it is not None:
            prefix = next((p for p in ["cr", "gi", "ag"] if hasattr(it, p + "_frame")), None)
            if prefix:
                frames.insert(0, getattr(it, prefix + "_frame"))
                it = getattr(it, "gi_yieldfrom" if prefix == "gi" else prefix + "_await")
            elif type(it).__name__ in ["coroutine_wrapper", "async_generator_asend"]:
                it = gc.get_referents(it)[0]
            else:
                break
        return frames

    async def main():
        kept = [
            asyncio.create_task(middle(), name="nämed"),
            asyncio.create_task(custom()),
            asyncio.create_task(consume()),
            asyncio.create_task(done()),
            Subclass(middle(), name="subclass"),
            asyncio.tasks._PyTask(middle(), name="in Python"),
        ]
        await asyncio.sleep(0)
        kept += [asyncio.create_task(leaf(), name="not begun"), asyncio.create_task(leaf())]
        kept.append(asyncio.create_task(leaf()))
        # Asking a task for its name would replace its number with a string.
        unasked = f"Task-{int(kept[-2].get_name()[5:]) + 1}"
        text = ""
        # From 3.14, all_tasks() does not know the task that is written in Python.
        for task in (asyncio.all_tasks() | {kept[5]}) - {asyncio.current_task()}:
            name = task.get_name() if task is not kept[-1] else unasked
            text += f"# {name}\n" + describe(awaited_frames(task.get_coro()))
        pause(text + "# running\n")

    asyncio.run(main())


globals()[sys.argv[1]]()
os.write(1, b"end\nready\n")
