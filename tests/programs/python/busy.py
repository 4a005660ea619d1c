"""Makes short calls of every kind without end. A comment names all that its line may call."""

# mypy: ignore-errors
import os


def plain():
    return leaf()  # leaf


def leaf():
    return 1


def key(item):
    return leaf()  # leaf


def other_key(item):
    return item


def numbers(_=None):
    yield leaf()  # leaf
    yield 2


def delegate():
    yield from numbers()  # numbers


def catcher():
    try:
        yield
    except KeyError:
        yield leaf()  # leaf


def relay():
    yield from catcher()  # catcher


async def inner():
    return leaf()  # leaf


async def outer():
    return await inner()  # inner


def fails():
    raise KeyError


class Point:
    def __init__(self):
        self.x = leaf()  # leaf

    def __add__(self, other):
        return plain()  # plain

    def __del__(self):
        pass


def holder():
    _point = Point()  # Point.__init__ Point.__del__


def main():
    waiting = numbers()  # numbers
    while True:
        plain()  # plain
        max((1, 2), key=key)  # key
        waiting = numbers()  # numbers
        max((1,), key=other_key)  # other_key
        next(waiting)  # numbers
        max((1,), key=numbers)  # numbers
        max((1,), key=key)  # key
        sum(waiting)  # numbers
        for _ in delegate():  # delegate
            pass
        next(outer().__await__(), None)  # outer
        thrown = relay()  # relay
        next(thrown)  # relay
        thrown.throw(KeyError)  # relay
        next(thrown, None)  # relay
        Point() + 1  # Point.__init__ Point.__add__ Point.__del__
        holder()  # holder Point.__del__
        try:  # noqa: SIM105
            fails()  # fails
        except KeyError:
            pass


os.write(1, b"ready\n")
main()  # main
