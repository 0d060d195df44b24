"""The steps of a sample that depend on the steps before."""

from typing import Any

import numpy as np


def distinct(ranks: Any) -> Any:
    """Number i is the one with that rank among those that the first i have left."""
    positions = np.arange(len(ranks))
    for i in range(len(ranks) - 2, -1, -1):
        ranks = ranks + ((positions > i) & (ranks >= ranks[i]))
    return ranks


def least(values: Any, count: int) -> Any:
    """``np.argsort(values)[:count]``, for a small count of finite values."""
    values, found = values.copy(), np.zeros(count, np.int64)
    for i in range(count):
        found[i] = np.argmin(values)
        values[found[i]] = np.inf
    return found


def multinomial(binomial: Any, n: Any, shares: Any) -> Any:
    """`shares` are the probabilities of each outcome but the last, given no earlier."""
    counts = np.zeros((*n.shape, shares.shape[-1] + 1), np.int64)
    for i in range(shares.shape[-1]):
        counts[..., i] = binomial(n, shares[..., i])
        n = n - counts[..., i]
    counts[..., -1] = n
    return counts
