"""How the threads of one item divide a result, and how its arrays suit them.

The figures are those of NVIDIA's shared memory. In a cycle it hands each thread of a
warp one 4-byte word, or two if threads ask for the same addresses in pairs, while the
multiprocessor starts four warps' instructions.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from batchify._ir import Shape, ceil_div, real_parts
from batchify._kernel.builder import KernelBuilder
from batchify._kernel.indexing import At, divide
from batchify._kernel.ir import ROWS_PER_BAND, Layout

VECTOR_BYTES = 16  # The widest load or store of a GPU thread.

_ACCUMULATOR_BYTES = 256
_LONGEST_SIDE = 12


class Tiling(NamedTuple):
    rows: int
    columns: int
    cycles: float  # Per term of the sums.


def vector_length(itemsize: int) -> int:
    return min(4, max(1, VECTOR_BYTES // itemsize))


def dense_layout(shape: Shape, dtype: np.dtype[Any]) -> Layout:
    *leading, columns = [length for length in shape if length != 1] or [1]
    columns *= real_parts(dtype)
    return Layout(math.prod(leading), columns, columns)


def pad(dense: Layout, itemsize: int, skew: int) -> Layout:
    """Rows of whole vectors, spread over the banks. `skew` is as in `Schedule`."""
    rows, columns, vector = dense.rows, dense.columns, vector_length(itemsize)
    if columns <= vector // 2:
        return dense
    vectors = ceil_div(columns, vector)
    if rows <= ROWS_PER_BAND:
        return Layout(rows, columns, vectors * vector)
    if not skew and vectors % 2 == 0:  # An odd length spreads the rows without a shift.
        vectors += 1
    return Layout(rows, columns, vectors * vector, skew * vector)


@functools.lru_cache(maxsize=1024)
def tile_product(stack: int, m: int, n: int, itemsize: int, team_size: int) -> Tiling:
    """The block of a ``(stack, m, n)`` product that each thread should accumulate.

    Large blocks load least per multiply-add; small ones leave fewer threads idle.
    """
    vector, words = vector_length(itemsize), max(1, itemsize // 4)
    tilings = []
    sides = (range(1, min(length, _LONGEST_SIDE) + 1) for length in (m, n))
    for rows, columns in itertools.product(*sides):
        if rows * columns * itemsize > _ACCUMULATOR_BYTES:
            continue
        down, across = ceil_div(m, rows), ceil_div(n, columns)
        # The right operand loads in vectors only as far as they divide the block.
        width = math.gcd(columns, vector)
        left_paired = across % 2 == 0 or down == 1
        right_paired = (down % 2 == 0 or across == 1) and width * words > 1
        loads = words * (rows / (1 + left_paired) + columns / (1 + right_paired))
        instructions = words * rows * columns + rows / vector + columns / width + 1
        turns = ceil_div(stack * down * across, team_size)
        tilings.append(
            Tiling(rows, columns, turns * math.hypot(loads, instructions / 4))
        )
    return min(tilings, key=lambda tiling: (tiling.cycles, -tiling.columns))


def paired_position(
    builder: KernelBuilder, tile: At, down: int, across: int
) -> tuple[At, At]:
    """The row and column of a tile, numbered so that neighbours load the same data."""
    if down % 2:
        return divide(builder, tile, across)
    if across % 2:
        return divide(builder, tile, down)[::-1]
    square, corner = divide(builder, tile, 4)
    i, j = divide(builder, square, across // 2)
    lower, right = divide(builder, corner, 2)
    return i * 2 + lower, j * 2 + right
