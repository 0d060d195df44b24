"""``x[mask]`` for a mask that differs between items, as far as assignment needs it.

Its length is unknown, so the whole of ``x`` is kept beside the mask. That is enough for
``x[mask] += 1`` and ``y[mask] = np.sqrt(x[mask])``. Any other use is refused.
"""

from typing import Any, NoReturn

import numpy as np

from batchify._ir import Source, Value
from batchify._numpy_api.define import Array
from batchify._tracing import as_matrix, refuse
from batchify._tracing.matrix import TracedArray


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
        refuse(
            "the length of x[mask] differs from item to item",
            "Keep the shape and select instead: np.where(mask, x, 0.0).",
            self._source,
        )

    shape = property(_read)

    def _like(self, whole: Array) -> "Selection":
        return Selection(whole, self._mask, self._trailing, self._source)

    def _spread_mask(self) -> Array:
        """The mask, shaped to broadcast against the whole."""
        return as_matrix(self._mask).reshape(self._mask.shape + (1,) * self._trailing)

    def _align(self, operand: Any) -> Array:
        """An operand that would broadcast against the selection, for the whole."""
        x = as_matrix(operand)
        if isinstance(x, Selection):
            if x._trailing != self._trailing or not _same(x._mask, self._mask):
                x._read()
            return x._whole
        split = x.ndim - self._trailing
        if split <= 0:
            return x
        if x.shape[split - 1] != 1:
            self._read()
        ones = (1,) * self._mask.ndim
        return x.reshape(x.shape[: split - 1] + ones + x.shape[split:])


def _same(a: Value, b: Value, depth: int = 8) -> bool:
    """Whether two values are computed alike, as in ``x[x < 0] = -x[x < 0]``."""
    first, second = a.node, b.node
    if a is b or first is None or second is None or not depth:
        return a is b
    if (first.op, a.type, len(first.inputs)) != (second.op, b.type, len(second.inputs)):
        return False
    if first.op == "constant":
        return np.array_equal(first.attrs["value"], second.attrs["value"])
    return (
        first.attrs == second.attrs
        and first.outputs.index(a) == second.outputs.index(b)
        and all(
            _same(p, q, depth - 1)
            for p, q in zip(first.inputs, second.inputs, strict=True)
        )
    )
