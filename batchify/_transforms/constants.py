"""Computes nodes whose operands are all known at trace time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._ir import SCALAR_OPS, as_slices

# A folded table may always be this long. Past it, no longer than its sources together.
_SMALL_TABLE = 1024


_NUMPY: dict[str, Callable[..., Any]] = {
    **{op: getattr(np, op) for op in SCALAR_OPS if op in vars(np)},
    "cast": lambda x, dtype: x.astype(dtype),
    "select": np.where,
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": np.transpose,
    "broadcast": np.broadcast_to,
    "slice": lambda x, ranges: x[(*as_slices(ranges), ...)],
    "concatenate": lambda *parts, axis: np.concatenate(parts, axis),
    "gather": lambda x, indices: x[np.clip(indices, 0, len(x) - 1)],
    "matmul": np.matmul,
    "reduce": lambda x, kind, axes: getattr(np, kind)(
        x, axes[0] if kind.startswith("arg") else axes
    ),
    "complex": lambda re, im: np.stack([re, im], -1).view(np.result_type(re, 1j))[
        ..., 0
    ],
}


def fold(
    op: str, operands: Sequence[NDArray[Any]], attrs: Mapping[str, Any], size: int
) -> NDArray[Any] | None:
    """The result, of `size` elements, or None if it is better computed at run time."""
    if op not in _NUMPY:
        return None
    grows = op not in ("transpose", "broadcast", "slice") and size > _SMALL_TABLE
    if grows and size > sum(compact(x).size for x in operands):
        return None
    if op == "power" and operands[1].dtype.kind == "i" and (operands[1] < 0).any():
        return None
    with np.errstate(all="ignore"):
        return np.asarray(_NUMPY[op](*operands, **attrs))


def compact(array: NDArray[Any]) -> NDArray[Any]:
    """The smallest part of `array` that broadcasts back to the same bits."""
    if array.size < 2:
        return array
    array = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    bits = array[..., None].view(np.uint8)
    for axis in range(array.ndim):
        first = (*[slice(None)] * axis, slice(1))
        if array.shape[axis] > 1 and (bits == bits[first]).all():
            array, bits = array[first], bits[first]
    return array.reshape(()) if array.size == 1 else array
