"""``x[mask]`` for a mask that differs between items, as far as assignment needs it.

Its length is unknown, so the whole of ``x`` is kept beside the mask. That is enough for
``x[mask] += 1`` and ``y[mask] = np.sqrt(x[mask])``. Any other use is refused.
"""

from functools import partial
from typing import Any, NoReturn

import numpy as np

from batchify._ir import Source, Value
from batchify._library.numpy.define import Array, as_array, astype
from batchify._tracing import (
    BatchedMatrix,
    Function,
    as_matrix,
    call_concretely,
    implements,
    is_concrete,
    known_value,
    lookup,
    refuse,
    user_source,
    value_of,
    wrap,
)
from batchify._tracing.matrix import TracedArray
from batchify._tracing.registry import makes_views


def refuse_mask(source: Source | None = None) -> NoReturn:
    refuse(
        "the length of x[mask] differs from item to item",
        "Keep the shape and select instead: np.where(mask, x, 0.0).",
        source,
    )


class Selection(TracedArray):
    """`mask` covers the axes of `whole` that come just before its last `trailing`."""

    __slots__ = ("_mask", "_source", "_trailing", "_whole")

    def __init__(
        self, whole: Array, mask: Value, trailing: int, source: Source | None
    ) -> None:
        super().__init__(whole._view, whole.shape, whole.dtype)
        self._whole, self._mask, self._trailing = whole, mask, trailing
        self._source = source

    def _read(self) -> NoReturn:
        refuse_mask(self._source)

    shape = property(lambda self: self._read())

    def __getitem__(self, key: Any) -> "Selection":
        """Only ``x[mask][:, None]``, to broadcast against rows."""
        keeps_all = isinstance(key, tuple) and len(key) == 2 and key[1] is None
        if not keeps_all or self._whole.ndim > self._mask.ndim:
            self._read()
        if key[0] is not ... and not (
            isinstance(key[0], slice) and key[0] == slice(None)
        ):
            self._read()
        return Selection(self._whole[..., None], self._mask, 1, self._source)

    def _like(self, whole: Array) -> "Selection":
        whole = as_array(value_of(whole)) if is_concrete(whole) else whole
        return Selection(whole, self._mask, self._trailing, self._source)

    def _spread_mask(self) -> Array:
        """The mask, shaped to broadcast against the whole."""
        return as_matrix(self._mask).reshape(self._mask.shape + (1,) * self._trailing)

    def _align(self, operand: Any) -> Array:
        """An operand that would broadcast against the selection, for the whole."""
        x = as_matrix(operand)
        if isinstance(x, Selection):
            if x._trailing != self._trailing or x._mask is not self._mask:
                x._read()
            return x._whole
        split = x.ndim - self._trailing
        if split <= 0:
            return x
        if x.shape[split - 1] != 1:
            self._read()
        ones = (1,) * self._mask.ndim
        return x.reshape(x.shape[: split - 1] + ones + x.shape[split:])


class TruePositions(Selection):
    """One array of ``np.nonzero(mask)``. Together they index as the mask does."""

    __slots__ = ("_axis",)

    def __init__(self, mask: Value, axis: int) -> None:
        positions = value_of(np.indices(mask.shape)[axis])
        whole = wrap(positions, "array", frozen="the positions that np.nonzero gave")
        super().__init__(whole, mask, 0, user_source())
        self._axis = axis

    def _read(self) -> NoReturn:
        refuse(
            "the number of true elements differs from item to item",
            "Keep the mask and select with np.where(mask, a, b), or take its first "
            "true position with np.argmax(mask).",
            self._source,
        )


@implements(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Any) -> tuple[Array, ...]:
    """Where the mask differs between items, only to index with in an assignment."""
    mask = astype(a, bool)
    if not mask.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    if known_value(mask) is not None:
        return tuple(call_concretely(np.nonzero, mask))
    value = value_of(mask)
    return tuple(TruePositions(value, axis) for axis in range(mask.ndim))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Array:
    """Where the mask differs between items, only to index with in an assignment."""
    return nonzero(as_array(a).ravel())[0]


def allow_selections(*functions: Function) -> None:
    """Let registered functions that work element by element take selections too."""
    for function in functions:
        plain = lookup(function)
        assert plain is not None
        implements(function, views=makes_views(plain))(partial(_elementwise, plain))


def _elementwise(plain: Function, /, *args: Any, **kwargs: Any) -> Array:
    selections = [x for x in (*args, *kwargs.values()) if isinstance(x, Selection)]
    if not selections:
        return plain(*args, **kwargs)

    def whole(x: Any) -> Any:
        is_array = isinstance(x, BatchedMatrix | np.ndarray | list | tuple)
        return selections[0]._align(x) if is_array else x

    result = plain(*map(whole, args), **{k: whole(x) for k, x in kwargs.items()})
    if not isinstance(result, BatchedMatrix):
        selections[0]._read()
    return selections[0]._like(result)
