"""Applies a linear map to every unit vector of some arrays, and stacks the results."""

import itertools
import math
from collections.abc import Callable, Sequence

from batchify._ir import INT64, ArrayType
from batchify._transforms.derivatives import masked, regions
from batchify._transforms.derivatives.expressions import Builder, Expr
from batchify._transforms.derivatives.masked import Derivative
from batchify._transforms.derivatives.regions import Bundle, Step

Directions = Sequence[Sequence[Derivative]]
"""For each direction, a derivative for each of some arrays."""


def over_basis(
    g: Builder,
    types: Sequence[ArrayType],
    results: Sequence[ArrayType],
    apply: Callable[[Directions], Directions],
    *,
    in_loop: bool,
) -> list[list[Expr]]:
    """For each of `types`, each of the `results` with that type's axes in front.

    A complex array has unit vectors for 1 and for i, whose results join as ``a + i b``.

    Args:
        apply: The linear map, from arrays of the `types` to arrays like the `results`.
        in_loop: Whether it is built once, as a loop's body, or for each unit vector.
    """
    # The unit vectors are numbered group by group: an array, times 1 or times i.
    groups = [(i, unit) for i, type in enumerate(types) for unit in _units(type)]
    starts = [0, *itertools.accumulate(math.prod(types[i].shape) for i, _ in groups)]
    count = starts[-1]

    def unit_vector(number: Expr) -> list[Derivative]:
        parts: list[Derivative] = [None] * len(types)
        for (i, unit), start in zip(groups, starts, strict=False):
            one = masked.one_hot(g, types[i], number - start, unit)
            parts[i] = masked.add(parts[i], one)
        return parts

    def step(number: Expr, state: Bundle) -> Step:
        (found,) = apply([unit_vector(number)])
        return Step(g.constant(True), state, Bundle(all_dense(g, found, results)))

    if in_loop:
        stacks = regions.loop(g.constant(True), Bundle(), step, steps=count).rows.values
    else:
        found = apply([unit_vector(g.constant(n, INT64)) for n in range(count)])
        stacks = [
            _stacked(g, [direction[k] for direction in found], type)
            for k, type in enumerate(results)
        ]
    blocks: list[list[Expr]] = [[] for _ in types]
    for (i, unit), span in zip(groups, itertools.pairwise(starts), strict=True):
        cuts = (stack.take(0, range(*span)) for stack in stacks)
        parts = [cut.reshape(types[i].shape + cut.shape[1:]) for cut in cuts]
        if unit == 1j:
            pairs = zip(blocks[i], parts, strict=True)
            parts = [real.apply("complex", imag) for real, imag in pairs]
        blocks[i] = parts
    return blocks


def _units(type: ArrayType) -> tuple[complex, ...]:
    return (1, 1j) if type.dtype.kind == "c" else (1,)


def dimension(types: Sequence[ArrayType]) -> int:
    """In real numbers."""
    return sum(math.prod(type.shape) * len(_units(type)) for type in types)


def all_dense(
    g: Builder, derivatives: Sequence[Derivative], types: Sequence[ArrayType]
) -> list[Expr]:
    return [masked.dense(g, *pair) for pair in zip(derivatives, types, strict=True)]


def _stacked(g: Builder, derivatives: Sequence[Derivative], type: ArrayType) -> Expr:
    parts = [masked.dense(g, x, type).expand(0) for x in derivatives]
    if not parts:
        return g.full(type._replace(shape=(0, *type.shape)))
    return g.emit("concatenate", *parts, axis=0) if parts[1:] else parts[0]
