"""``read_row`` and ``write_row``: the rows of a ragged array, reached by address."""

import math
from collections.abc import Sequence

import numpy as np

from batchify._ir import ArrayType
from batchify._kernel.indexing import Position, clamp, ravel, to_int64, unravel
from batchify._kernel.scalars import Scalar, make_complex, stored_dtype
from batchify._kernel.tensors import Tensor
from batchify._kernel.workspace import Workspace


class Row:
    """Row `position` of the `length` rows at `address`, or nothing if there is none."""

    def __init__(
        self, w: Workspace, type: ArrayType, operands: Sequence[Tensor]
    ) -> None:
        address, length, position = (x[()] for x in operands)
        self._w, (self._shape, self._dtype) = w, type
        self._exists = (position >= 0) & (position < length)
        self._start = address + position * (math.prod(type.shape) * type.dtype.itemsize)
        self._stored = (
            np.dtype("u1") if type.dtype == bool else stored_dtype(type.dtype)
        )

    def read(self) -> Tensor:
        builder, dtype = self._w.builder, stored_dtype(self._dtype)

        def load(position: Position) -> Scalar:
            parts = [
                Scalar(
                    builder, builder.pure("peek", self._stored, (at, self._exists.re))
                )
                for at in (address.re for address in self._addresses(position))
            ]
            return make_complex(*parts) if parts[1:] else parts[0].astype(dtype)

        return Tensor(
            builder, self._shape, self._dtype, lambda ps: list(map(load, ps)), steps=1
        )

    def write(self, source: Tensor) -> None:
        w = self._w
        source = w.copy(source) if source.sums else source
        with w.operation(source.size * max(1, source.steps)):
            for task, own in w.shares(source.size):
                position = unravel(w.builder, task, self._shape)
                value, wanted = source[position], (own & self._exists).re
                for address, part in zip(
                    self._addresses(position), (value.real, value.imag), strict=False
                ):
                    stored = part.astype(self._stored).re
                    w.builder.pure("poke", self._stored, (address.re, wanted, stored))
        w.barrier()

    def _addresses(self, position: Position) -> list[Scalar]:
        """Of an element's real part and, if it has one, its imaginary part."""
        builder, size = self._w.builder, self._dtype.itemsize
        pairs = zip(position, self._shape, strict=True)
        flat = ravel([clamp(builder, at, 0, n - 1) for at, n in pairs], self._shape)
        first = self._start + to_int64(builder, flat) * size
        return [first, first + size // 2] if self._dtype.kind == "c" else [first]
