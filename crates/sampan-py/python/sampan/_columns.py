"""Samples as columns, which data frames take whole."""

import importlib
import operator
from collections.abc import Iterator
from typing import Any, SupportsIndex, overload

from . import _sampan


# Not a `Sequence`, which polars would walk item by item.
class Column:
    """One field of all samples: whole numbers or text, and `None` where there is no value.

    It reads like a list, and numpy and Arrow take it whole.
    """

    def __init__(self, native: _sampan.Column) -> None:
        self._native = native

    def __len__(self) -> int:
        return len(self._native)

    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return [self._native.get(row) for row in range(len(self))[index]]
        return self._native.get(range(len(self))[operator.index(index)])

    def __iter__(self) -> Iterator[Any]:
        data, texts, has_missing = self._native.parts()
        numbers = memoryview(data).cast("q")
        if texts is not None:
            return map([*texts, None].__getitem__, numbers)
        return (None if it == -1 else it for it in numbers) if has_missing else iter(numbers)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """Numbers as `int64`, or as `float64` with NaN if some are missing; text as objects."""
        if copy is False:
            raise ValueError("a column cannot become an array without a copy")
        numpy = importlib.import_module("numpy")
        data, texts, has_missing = self._native.parts()
        values = numpy.frombuffer(data, numpy.int64)
        if texts is not None:
            values = numpy.array([*texts, None], object)[values]
        elif has_missing:
            values = numpy.where(values == -1, numpy.nan, values)
        return values if dtype is None else values.astype(dtype, copy=False)

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        """Numbers as `int64`, and text as `string_view`."""
        schema, array = self._native.arrow()
        return schema, array

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        shown = [*map(repr, self[:3]), *["..."] * (len(self) > 3)]
        return f"<Column of {len(self)}: {', '.join(shown)}>"
