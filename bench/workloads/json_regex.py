"""Work for CPython: JSON, regular expressions and recursion."""

import json
import random
import re


def tree(depth: int) -> object:
    if depth == 0:
        return [random.random(), f"user{random.randrange(9999)}@example.com", None]
    return {f"k{i}": tree(depth - 1) for i in range(3)}


def fib(n: int) -> int:
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def via_c(n: int) -> int:
    """Recurses through sum and map, so that the interpreter's own stack grows."""
    return 1 if n == 0 else sum(map(via_c, [n - 1])) + (fib(15) if n % 8 == 0 else 0)


random.seed(1)
DOCUMENT = tree(8)
ADDRESS = re.compile(r"(\w+)@(\w+)\.(com|org)")
for _ in range(55):
    text = json.dumps(DOCUMENT)
    json.loads(text)
    ADDRESS.findall(text)
    re.sub(r"\d+", lambda digits: digits.group()[::-1], text)
    fib(25)
    for _ in range(20):
        via_c(40)
