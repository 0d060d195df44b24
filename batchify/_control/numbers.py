"""Which numbers and arrays one select can join, and in what dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchify._control.variables import UNSET
from batchify._ir import Shape, Value, is_supported, number_kind
from batchify._library.numpy.selection import Selection
from batchify._tracing import (
    BatchedMatrix,
    Data,
    Kind,
    as_matrix,
    data,
    is_concrete,
    kind_of,
    known_value,
)
from batchify._tracing.ragged import RaggedArray


class UnmergeableError(Exception):
    """The paths differ in more than values. The message says how."""


def is_numeric(obj: object) -> bool:
    if isinstance(obj, np.generic) or type(obj) is np.ndarray:
        return is_supported(obj.dtype)
    if type(obj) is int:
        return -(2**63) <= obj < 2**63
    if isinstance(obj, BatchedMatrix):
        return not isinstance(obj, Selection)
    return type(obj) in (bool, float, complex)


def is_number(obj: object) -> bool:
    """Whether it is numeric, and no array."""
    if isinstance(obj, BatchedMatrix):
        return obj._kind != "array"
    return is_numeric(obj) and not isinstance(obj, np.ndarray)


def select(flags: Sequence[Value], choices: Sequence[Data]) -> Data:
    """The choice whose flag is true, else the last."""
    contents = {c if isinstance(c, Value) else c.tobytes() for c in choices}
    if len(contents) == 1:
        return choices[0]
    default = result = data.to_value(choices[-1])
    for flag, choice in zip(flags[:-1], choices, strict=False):
        if (value := data.to_value(choice)) is not default:
            result = _select(flag, value, result)
    return result


def _select(flag: Value, yes: Value, no: Value) -> Value:
    """A choice of truth values stays logic, so that later branches can see into it."""
    if yes.type == flag.type:
        fixed = [
            x.node.attrs["value"].item() if x.node and not x.node.inputs else None
            for x in (yes, no)
        ]
        match fixed:
            case True, False:
                return flag
            case False, True:
                return data.emit("invert", flag)
            case True, None:
                return data.emit("bitwise_or", flag, no)
            case None, False:
                return data.emit("bitwise_and", flag, yes)
    return data.to_value(data.select(flag, yes, no))


def padded(x: Data, shape: Shape, dtype: np.dtype[Any]) -> Data:
    """`x` at the front of each axis of an array of zeros."""
    if not x.size:
        return np.zeros(shape, dtype)
    for axis, length in enumerate(shape):
        gap = (*x.shape[:axis], length - x.shape[axis], *x.shape[axis + 1 :])
        x = data.concatenate([x, np.zeros(gap, dtype)], axis)
    return x


def _is_small_int(x: BatchedMatrix) -> bool:
    """Such as the 0 of ``x if x > 0 else 0``."""
    return (
        x.dtype.kind in "iu"
        and is_concrete(x)
        and np.all(abs(known_value(x)) < 2**24).item()
    )


def describe(value: Any) -> str:
    if isinstance(value, RaggedArray | Selection):
        return "an array whose length differs from item to item"
    if is_numeric(value):
        x = as_matrix(value)
        return f"{x.dtype} of shape {x.shape}"
    if isinstance(value, np.ndarray):
        return f"an array of dtype {value.dtype}"
    if value is None or type(value) is str:
        return repr(value)
    if type(value) in (list, tuple, dict):
        return f"a {type(value).__name__} of length {len(value)}"
    return "unset" if value is UNSET else f"a {value.__class__.__name__}"


def common_dtype(matrices: Sequence[BatchedMatrix], *, final: bool) -> np.dtype[Any]:
    """A Python number takes the others' dtype if that leaves it as it is."""
    exact = np.result_type(*(x.dtype for x in matrices))
    weak = [x for x in matrices if kind_of(x) == "python"]
    if len(weak) == len(matrices) or not all(map(is_concrete, weak)):
        return exact
    numbers = list(map(known_value, weak))
    narrow = np.result_type(
        *numbers, *(x.dtype for x in matrices if kind_of(x) != "python")
    )
    with np.errstate(all="ignore"):
        kept = [np.array(n).astype(narrow).item() for n in numbers]
    unchanged = all(a == b or a != a for a, b in zip(numbers, kept, strict=True))
    return narrow if unchanged or (final and number_kind(narrow) in "fc") else exact


def acts_alike(
    matrices: Sequence[BatchedMatrix], kinds: set[Kind], dtype: np.dtype[Any]
) -> bool:
    """Whether later code gives the same numbers for the merged value."""
    if "array" in kinds and len(kinds) > 1:
        return False
    if dtype.kind in "biu":
        return all(x.dtype == dtype for x in matrices)
    return all(
        number_kind(x.dtype) == number_kind(dtype)
        or (number_kind(dtype) == "f" and _is_small_int(x))
        for x in matrices
    )
