"""How the lanes of one item divide a result among them."""

import functools
from typing import NamedTuple

VECTOR_BYTES = 16  # The widest load or store of a GPU thread.

_ACCUMULATOR_BYTES = 256
# A multiprocessor starts four warps' multiply-adds per cycle, but its shared memory
# hands one warp two 4-byte words per lane, and only if lanes share their addresses.
_LOAD_COST = 2


class Tiling(NamedTuple):
    rows: int
    columns: int
    cost: float  # Per term of the sums, in multiply-adds.


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def vector_length(itemsize: int) -> int:
    return min(4, max(1, VECTOR_BYTES // itemsize))


@functools.lru_cache(maxsize=1024)
def tile_product(stack: int, m: int, n: int, itemsize: int, lanes: int) -> Tiling:
    """The block of a ``(stack, m, n)`` product that each lane should accumulate.

    Large blocks load least per multiply-add; small ones leave fewer lanes idle.
    """
    vector = vector_length(itemsize)
    tilings = []
    for rows in range(1, min(m, 8) + 1):
        for columns in (1, 2, 4, 8):
            if rows * columns * itemsize > _ACCUMULATOR_BYTES or columns >= 2 * n:
                continue
            tasks = stack * ceil_div(m, rows) * ceil_div(n, columns)
            # A side that is no whole number of vectors may load word by word.
            loads = sum(
                side * (1.5 if side % vector else 1) for side in (rows, columns)
            )
            work = rows * columns + loads * _LOAD_COST
            tilings.append(Tiling(rows, columns, ceil_div(tasks, lanes) * work))
    return min(tilings, key=lambda tiling: (tiling.cost, -tiling.columns))
