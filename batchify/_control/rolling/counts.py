"""Arithmetic on the positions and lengths of loops, which may be traced or not."""

import operator
from typing import Any

import numpy as np

from batchify._ir import INT64, Value, fixed_difference
from batchify._tracing import Data, contents_of, data, known_value, wrap

Count = int | Value


def integer(op: str, *operands: Any) -> Data:
    """The ufunc of that name. Counts cannot overflow, so it adds no checks."""
    arrays = [data.cast(contents_of(x), INT64) for x in operands]
    if any(isinstance(x, Value) for x in arrays):
        return data.emit(op, *arrays)
    return np.asarray(getattr(np, op)(*arrays))


def affine(start: Any, stride: Any, position: Any) -> Data:
    """``start + stride * position``."""
    if type(stride) is not int or stride != 1:
        position = integer("multiply", position, stride)
    is_zero = type(start) is int and start == 0
    return contents_of(position) if is_zero else integer("add", position, start)


def as_count(x: Any) -> Count:
    contents = data.cast(contents_of(x), INT64)
    return contents if isinstance(contents, Value) else int(contents)


def as_python_int(x: Count | Data) -> Any:
    """What the user's code gets for it."""
    return wrap(x, "python") if isinstance(x, Value) else int(x)


def known_count(count: Count) -> int | None:
    """Its value, if all items share it. The trace then depends on that."""
    known = count if isinstance(count, int) else known_value(wrap(count))
    return None if known is None else operator.index(known)


def constant_difference(a: Value, b: Value) -> int | None:
    """``a - b`` if that is always the same, as for ``i + 2`` and ``i``."""

    def constant(x: Value) -> int | None:
        node = x.made_by("constant")
        return int(node.attrs["value"]) if node else None

    return fixed_difference(a, b, constant)
