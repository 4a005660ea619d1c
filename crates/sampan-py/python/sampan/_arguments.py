"""The kinds of argument that the package takes, and their form for the native module."""

import io
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, TypeAlias

Duration: TypeAlias = float | timedelta | str
Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Ids: TypeAlias = int | Iterable[int]
Names: TypeAlias = str | Iterable[str]
Row: TypeAlias = dict[str, Any]


def plain(value: object) -> object:
    """Any path as a `str`, and any collection as a list."""
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    # An open file is iterable too, but given by mistake, and must not be read.
    if isinstance(value, Iterable) and not isinstance(value, io.IOBase):
        return [plain(item) for item in value]
    return value


def options(arguments: Mapping[str, object]) -> Row:
    """A function's arguments, usually its `locals()`, for the native module."""
    return {
        name: plain(value) for name, value in arguments.items() if name not in ("self", "__class__")
    }


def listed(value: Any) -> list[Any]:
    """The items of an option that takes one or several."""
    return [] if value is None else value if isinstance(value, list) else [value]


def mark_own(given: Row) -> Row:
    """Notes whether the target is this process."""
    others = ("pid", "tid", "cgroup", "cpus", "command")
    is_default = all(given.get(name) is None for name in others) and not given.get("whole_machine")
    given["own"] = is_default or os.getpid() in listed(given.get("pid"))
    return given
