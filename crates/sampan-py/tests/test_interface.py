"""Every line of interface.txt stays true, and all that is public has a line there."""

import dataclasses
import inspect
from pathlib import Path

import sampan

PROTOCOLS = ["__enter__", "__getitem__", "__iter__", "__len__", "__next__", "__sub__"]
PROTOCOLS += ["__array__", "__arrow_c_array__", "_repr_html_", "_repr_svg_"]


def parameters(name, function):
    yield f"{name}()"
    found = [it for it in inspect.signature(function).parameters.values() if it.name != "self"]
    for place, it in enumerate(found):
        default = "" if it.default is it.empty else f"={it.default!r}"
        if it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
            yield f"{name}({it.replace(annotation=it.empty)})"
        else:
            yield f"{name}({'*' if it.kind is it.KEYWORD_ONLY else place}, {it.name}{default})"


def members(name, kind):
    yield name
    if issubclass(kind, Exception):
        yield from (f"{name} is a {base.__name__}" for base in kind.__bases__)
        return
    if kind in (sampan.Command, sampan.Writer):
        yield from parameters(name, kind)
    if dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind))
    for member, value in inspect.getmembers(kind):
        if member in PROTOCOLS or (isinstance(value, property) and not member.startswith("_")):
            yield f"{name}.{member}"
        elif inspect.isfunction(value) and not member.startswith("_"):
            yield from parameters(f"{name}.{member}", value)


def interface():
    for name in sampan.__all__:
        value = getattr(sampan, name)
        yield from (members if inspect.isclass(value) else parameters)(name, value)
    yield from (f"Profile.samples()[{name!r}]" for name in sampan.record().stop().samples())
    yield from (f"report({name})" for name in sampan._reports.ReportOptions.__annotations__)


def test_the_interface_is_the_one_that_was_promised():
    promised = set(Path(__file__).with_name("interface.txt").read_text().splitlines())
    actual = set(interface())
    assert not promised - actual, "these no longer hold:\n" + "\n".join(sorted(promised - actual))
    assert not actual - promised, "add to interface.txt:\n" + "\n".join(sorted(actual - promised))
