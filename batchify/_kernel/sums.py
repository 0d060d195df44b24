"""Products and reductions: tensors whose elements each fold a run of terms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchify._ir import INT64, Shape, neutral_of
from batchify._kernel.indexing import At, Position, to_int64
from batchify._kernel.scalars import Scalar, apply, fma, select
from batchify._kernel.tensors import Tensor
from batchify._kernel.workspace import Workspace

Step = Callable[[Position, list[Scalar]], list[Scalar]]

# Longer sums are added up in groups, and groups of groups, to stay as accurate as
# NumPy's pairwise summation.
_LONGEST_RUN = 128
_GROUPS = 16

_COMBINE: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "sum": Scalar.__add__,
    "prod": Scalar.__mul__,
    "any": Scalar.__or__,
    "all": Scalar.__and__,
    "max": lambda a, b: apply("maximum", a, b),
    "min": lambda a, b: apply("minimum", a, b),
}


def fold(
    w: Workspace, shape: Shape, start: list[Scalar], step: Step, *, adds: bool = False
) -> list[Scalar]:
    """``state = step(position, state)`` over `shape`, in C order.

    `adds` says that the state is a running sum from zero, which may be regrouped.
    """

    def run(
        outer: Position, first: At, count: int, state: list[Scalar]
    ) -> list[Scalar]:
        inner = math.prod(shape[len(outer) + 1 :])
        if adds and count > 1 and count * inner > _LONGEST_RUN:
            span = max(1, _LONGEST_RUN // inner)
            while count > span * _GROUPS:
                span *= _GROUPS

            def add_group(at: At, length: int, totals: list[Scalar]) -> list[Scalar]:
                group = run(outer, first + at, length, start)
                return [a + b for a, b in zip(totals, group, strict=True)]

            return _carry(w, count, span, state, add_group)

        def take_terms(at: At, length: int, state: list[Scalar]) -> list[Scalar]:
            for i in range(length):
                state = descend((*outer, first + at + i), state)
            return state

        innermost = len(outer) == len(shape) - 1
        return _carry(
            w, count, w.schedule.loop_unroll if innermost else 1, state, take_terms
        )

    def descend(outer: Position, state: list[Scalar]) -> list[Scalar]:
        if len(outer) == len(shape):
            return step(outer, state)
        return run(outer, 0, shape[len(outer)], state)

    return descend((), start) if math.prod(shape) else start


def _carry(
    w: Workspace,
    count: int,
    size: int,
    state: list[Scalar],
    advance: Callable[[At, int, list[Scalar]], list[Scalar]],
) -> list[Scalar]:
    """Pass the state through each block of ``range(count)``."""
    if w.unrolled or count < 2 * size:
        for at in range(0, count, size):
            state = advance(at, min(size, count - at), state)
        return state
    variables = [w.variable(value) for value in state]
    for first, length in w.blocks(count, size):
        state = advance(first, length, [variable[()] for variable in variables])
        for variable, value in zip(variables, state, strict=True):
            variable[()] = value
    return [variable[()] for variable in variables]


def matmul(w: Workspace, a: Tensor, b: Tensor) -> Tensor:
    terms, dtype = a.shape[-1], a.dtype

    def read(positions: Sequence[Position]) -> list[Scalar]:
        rows: dict[Position, int] = {}
        columns: dict[Position, int] = {}
        pairs = [
            (
                rows.setdefault(p[:-1], len(rows)),
                columns.setdefault((*p[:-2], p[-1]), len(columns)),
            )
            for p in positions
        ]

        def step(term: Position, totals: list[Scalar]) -> list[Scalar]:
            left = a.read([row + term for row in rows])
            right = b.read([(*c[:-1], *term, c[-1]) for c in columns])
            work = zip(pairs, totals, strict=True)
            return [fma(left[i], right[j], total) for (i, j), total in work]

        # From +0, as BLAS does: a product of -0 would otherwise turn arctan2 around.
        zeros = [w.constant(0, dtype)] * len(positions)
        return fold(w, (terms,), zeros, step, adds=True)

    shape = a.shape[:-1] + b.shape[-1:]
    steps = terms * (1 + a.steps + b.steps)
    return Tensor(w.builder, shape, dtype, read, (a, b), steps=steps, sums=True)


def reduce(w: Workspace, x: Tensor, kind: str, axes: Shape) -> Tensor:
    kept = tuple(axis for axis in range(len(x.shape)) if axis not in axes)
    x = x.transpose(kept + axes)
    shape, folded = x.shape[: len(kept)], x.shape[len(kept) :]
    if kind.startswith("arg"):
        return _extreme_position(w, x, kind.removeprefix("arg"))
    long_axes = [axis for axis, length in enumerate(folded) if length > 1]
    if w.team_size > 1 and math.prod(shape) == 1 and len(long_axes) > 1:
        # Every thread would fold it all. Let them first take a column each.
        x = x.reshape(tuple(folded[axis] for axis in long_axes))
        columns = w.copy(reduce(w, x, kind, tuple(range(len(long_axes) - 1))))
        return reduce(w, columns, kind, (0,)).reshape(shape)
    combine = _COMBINE[kind]

    def read(positions: Sequence[Position]) -> list[Scalar]:
        def step(term: Position, totals: list[Scalar]) -> list[Scalar]:
            return list(map(combine, totals, x.read([p + term for p in positions])))

        start = [w.constant(_identity(kind, x.dtype), x.dtype)] * len(positions)
        return fold(w, folded, start, step, adds=kind == "sum")

    steps = math.prod(folded) * (1 + x.steps)
    return Tensor(w.builder, shape, x.dtype, read, (x,), steps=steps, sums=True)


def _extreme_position(w: Workspace, x: Tensor, kind: str) -> Tensor:
    """``argmax`` or ``argmin`` of the last axis: the first extreme or NaN."""
    dtype = INT64

    def search(position: Position) -> Scalar:
        def step(term: Position, state: list[Scalar]) -> list[Scalar]:
            (best, where), value = state, x[position + term]
            no_better = value <= best if kind == "max" else value >= best
            better = ~no_better & best.equals(best)
            here = to_int64(w.builder, term[0])
            return [select(better, value, best), select(better, here, where)]

        start = [w.constant(_identity(kind, x.dtype), x.dtype), w.constant(0, dtype)]
        return fold(w, x.shape[-1:], start, step)[1]

    def read(positions: Sequence[Position]) -> list[Scalar]:
        return [search(position) for position in positions]

    steps = x.shape[-1] * (4 + x.steps)
    return Tensor(w.builder, x.shape[:-1], dtype, read, (x,), steps=steps, sums=True)


def _identity(kind: str, dtype: np.dtype[Any]) -> Any:
    if kind not in ("max", "min"):
        return kind in ("prod", "all")
    return neutral_of("maximum" if kind == "max" else "minimum", dtype)
