"""Sorting and searching. Every sort is stable, and puts NaN last."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._library.numpy.define import (
    Array,
    as_array,
    astype,
    defines,
    from_front,
    to_front,
)
from batchify._library.numpy.reductions import without_nan
from batchify._library.numpy.shapes import reshaped
from batchify._tracing import bind, fail_if

_LONGEST_LINEAR_SEARCH = 16


def precedes(a: Array, b: Array) -> Array:
    """Whether `a` sorts strictly before `b`."""
    if np.iscomplexobj(a) or np.iscomplexobj(b):
        ranks = [2 * np.isnan(x.real) + np.isnan(x.imag) for x in (a, b)]
        return _first_difference([ranks, (a.real, b.real), (a.imag, b.imag)])
    return (a < b) | (np.isnan(b) & ~np.isnan(a))


def _first_difference(pairs: list[Any]) -> Array:
    """Lexicographic order: the first pair decides, and later ones break ties."""
    before = precedes(*pairs[-1])
    for a, b in pairs[-2::-1]:
        before = precedes(a, b) | (~precedes(b, a) & before)
    return before


def _network(length: int) -> Iterator[NDArray[np.intp]]:
    """For each round of a sorting network, whom each position is compared with.

    It is Batcher's merge exchange, with the letters of Knuth's Algorithm 5.2.2M.
    """
    positions = np.arange(length)
    p = top = 1 << (max(length - 1, 1).bit_length() - 1)
    while p:
        q, r, distance = top, 0, p
        while distance:
            low = positions[(positions & p == r) & (positions + distance < length)]
            partners = positions.copy()
            partners[low], partners[low + distance] = low + distance, low
            if low.size:
                yield partners
            distance, q, r = q - p, q // 2, p
        p //= 2


def _sorted_by(keys: list[Array]) -> list[Array]:
    """Sort the rows of all keys together. The first key counts most."""
    positions = np.arange(len(keys[0]))
    for partners in _network(len(positions)):
        low, high = np.minimum(positions, partners), np.maximum(positions, partners)
        swap = _first_difference([(key[high], key[low]) for key in keys])
        keys = [np.where(swap, key[partners], key) for key in keys]
    return keys


def _order_of(keys: list[Array], axis: int | None) -> Array:
    rows = [to_front(key, axis) for key in keys]
    shape = rows[0].shape
    positions = as_array(np.indices(shape, sparse=True)[0])
    return from_front(_sorted_by([*rows, np.broadcast_to(positions, shape)])[-1], axis)


@defines(np.sort, np.partition, arrays="a", ignore="kind stable kth")
def sort(a: Array, axis: int | None = -1) -> Array:
    """``partition`` sorts fully."""
    return from_front(_sorted_by([to_front(a, axis)])[0], axis)


@defines(np.sort_complex, arrays="a")
def sort_complex(a: Array) -> Array:
    return sort(a)


@defines(np.argsort, np.argpartition, arrays="a", ignore="kind stable kth")
def argsort(a: Array, axis: int | None = -1) -> Array:
    """Always stable; ``argpartition`` sorts fully."""
    return _order_of([a], axis)


@defines(np.lexsort, arrays="*keys")
def lexsort(keys: list[Array], axis: int = -1) -> Array:
    return _order_of(keys[::-1], axis)


def _position_of(kind: str, a: Array, axis: int | None = None) -> Array:
    if axis is None or not a.ndim:
        a, axis = a.ravel(), 0
    if a.dtype.kind == "c":
        best = (np.max if kind == "argmax" else np.min)(a, axis, keepdims=True)
        kind, a = "argmax", (a == best) | np.isnan(a)
    a = astype(a, np.uint8) if a.dtype == bool else a
    return bind("reduce", a, kind=kind, axes=(axis % a.ndim,))


def _position_skipping_nan(kind: str, a: Array, axis: int | None = None) -> Array:
    fail_if(np.isnan(a).all(axis), ValueError, "All-NaN slice encountered")
    return _position_of(
        kind, without_nan(a, -np.inf if kind == "argmax" else np.inf), axis
    )


for _kind in ("argmax", "argmin"):
    defines(getattr(np, _kind), arrays="a")(partial(_position_of, _kind))
    defines(getattr(np, f"nan{_kind}"), arrays="a")(
        partial(_position_skipping_nan, _kind)
    )


@defines(np.searchsorted, arrays="a v sorter")
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Array = None) -> Array:
    dtype = np.result_type(a, v)
    a, v = astype(a if sorter is None else a[sorter], dtype), astype(v, dtype)

    def goes_after(element: Array) -> Array:
        return precedes(element, v) if side == "left" else ~precedes(v, element)

    if len(a) <= _LONGEST_LINEAR_SEARCH:
        return goes_after(reshaped(a, a.shape + (1,) * v.ndim)).sum(0)
    found = np.zeros(v.shape, np.int64)  # A bisection, which sets one bit in each step.
    for bit in reversed(range(len(a).bit_length())):
        trial = found + (1 << bit)
        element = np.take(a, trial - 1, mode="clip")
        found = np.where((trial <= len(a)) & goes_after(element), trial, found)
    return found


@defines(np.digitize, arrays="x bins")
def digitize(x: Array, bins: Array, right: bool = False) -> Array:
    rising, falling = np.all(bins[1:] >= bins[:-1]), np.all(bins[1:] <= bins[:-1])
    problem = "bins must be monotonically increasing or decreasing"
    fail_if(~(rising | falling), ValueError, problem)
    found = searchsorted(
        np.where(rising, bins, bins[::-1]), x, "left" if right else "right"
    )
    return np.where(rising, found, len(bins) - found)


@defines(np.isin, arrays="element test_elements", ignore="assume_unique kind")
def isin(element: Array, test_elements: Array, invert: bool = False) -> Array:
    return (element[..., None] == test_elements.ravel()).any(-1) ^ bool(invert)
