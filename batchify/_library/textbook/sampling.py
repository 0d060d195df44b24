"""The steps of a sample that depend on the steps before."""

import math
from typing import Any

import numpy as np


def distinct(ranks: Any) -> Any:
    """Pick i is the member with the rank ``ranks[i]`` among those not yet picked.

    So the ranks ``[2, 2, 0]`` pick the members ``[2, 3, 0]``.
    """
    positions = np.arange(len(ranks))
    for i in range(len(ranks) - 2, -1, -1):
        ranks = ranks + ((positions > i) & (ranks >= ranks[i]))
    return ranks


def least(values: Any, count: int) -> Any:
    """``np.argsort(values)[:count]``, if so many are finite."""
    values, found = values.copy(), np.zeros(count, np.int64)
    for i in range(count):
        found[i] = np.argmin(values)
        values[found[i]] = np.inf
    return found


def least_of_many(values: Any, count: int) -> Any:
    """The same, with the values laid out as a square whose rows' minima are kept.

    To take out the least then reads only those minima and one row.
    """
    side = math.isqrt(len(values) - 1) + 1
    padding = np.full(-len(values) % side, np.inf)
    rows = np.concatenate([values, padding]).reshape(-1, side)
    minima, found = rows.min(axis=1), np.zeros(count, np.int64)
    for i in range(count):
        row = np.argmin(minima)
        column = np.argmin(rows[row])
        found[i], rows[row, column] = row * side + column, np.inf
        minima[row] = rows[row].min()
    return found


def multinomial(binomial: Any, n: Any, shares: Any) -> Any:
    """`shares` are the probabilities of each outcome but the last, given no earlier."""
    counts = np.zeros((*n.shape, shares.shape[-1] + 1), np.int64)
    for i in range(shares.shape[-1]):
        counts[..., i] = binomial(n, shares[..., i])
        n = n - counts[..., i]
    counts[..., -1] = n
    return counts
