"""Products and diagonals. What a mask leaves out becomes zero, and so adds nothing."""

from collections.abc import Hashable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from batchify._library.masks.aligning import Labels, align, from_the_end, operand
from batchify._library.masks.rules import delegate, instead_of_a_view, rule
from batchify._library.numpy.define import Array
from batchify._library.numpy.products import parse_subscripts
from batchify._library.numpy.selection import (
    filled,
    masks_of,
    numbers_under,
    selected,
    whole_of,
)
from batchify._tracing import Function, call_numpy

rule("numpy.ndarray", "dot trace")(delegate)


def _contract(
    function: Function,
    arrays: Sequence[Array],
    labels: Sequence[Labels],
    result: Labels,
    broadcasting: Sequence[Hashable] = (),
) -> Array:
    arrays, masks = align(arrays, labels, broadcasting=broadcasting)
    whole = function(*(filled(x, 0) for x in arrays))
    return selected(whole, [masks[label] for label in result])


@rule("numpy", "matmul linalg.matmul")
def matmul(_: Function, a: Any, b: Any, /, *, out: Any = None) -> Any:
    a, b = operand(a), operand(b)
    if not a.ndim or not b.ndim:
        raise ValueError("matmul: an operand does not have enough dimensions")
    rows, columns = ["row"] * (a.ndim > 1), ["column"] * (b.ndim > 1)
    stack = from_the_end(max(a.ndim, b.ndim) - 2)
    labels = [
        [*from_the_end(a.ndim - 2), *rows, "sum"],
        [*from_the_end(b.ndim - 2), "sum", *columns],
    ]
    result = _contract(np.matmul, [a, b], labels, [*stack, *rows, *columns], stack)
    if out is None:
        return result
    (out,) = out if isinstance(out, tuple) else (out,)
    out[...] = result.astype(out.dtype, casting="same_kind")
    return out


@rule("numpy", "tensordot linalg.tensordot")
def tensordot(_: Function, a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = operand(a), operand(b)
    pairs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = list(range(a.ndim)), list(from_the_end(b.ndim))
    for i, j in zip(*map(np.atleast_1d, pairs), strict=True):
        of_b[j] = of_a[i]
    kept = [k for k in (*of_a, *of_b) if (k in of_a) != (k in of_b)]
    return _contract(partial(np.tensordot, axes=axes), [a, b], [of_a, of_b], kept)


@rule("numpy", "dot inner")
def dot(function: Function, a: Any, b: Any, /) -> Array:
    if not operand(a).ndim or not operand(b).ndim:
        return operand(a) * operand(b)
    last = -1 if function is np.inner else max(operand(b).ndim - 2, 0)
    result = tensordot(function, a, b, (-1, last))
    return result if result.ndim else result[()]


@rule("numpy", "vdot")
def vdot(_: Function, a: Any, b: Any, /) -> Array:
    return np.dot(operand(a).flatten().conj(), operand(b).flatten())


@rule("numpy", "vecdot linalg.vecdot")
def vecdot(_: Function, a: Any, b: Any, /, *, axis: int = -1) -> Array:
    a, b = (np.moveaxis(operand(x), axis, -1) for x in (a, b))
    return (a.conj()[..., None, :] @ b[..., None])[..., 0, 0][()]


@rule("numpy", "outer linalg.outer")
def outer(_: Function, a: Any, b: Any, /) -> Array:
    return operand(a).flatten()[:, None] * operand(b).flatten()


@rule("numpy", "add.outer subtract.outer multiply.outer")
def outer_of_ufunc(function: Any, a: Any, b: Any, /) -> Array:
    a, b = operand(a), operand(b)
    return call_numpy(function.__self__, a[(..., *[None] * b.ndim)], b)


@rule("numpy.linalg", "multi_dot")
def multi_dot(_: Function, arrays: Any) -> Array:
    return reduce(partial(call_numpy, np.dot), arrays)


@rule("numpy", "einsum")
def einsum(
    function: Function, text: Any, /, *operands: Any, optimize: Any = False
) -> Any:
    if not isinstance(text, str):
        return NotImplemented
    arrays = list(map(operand, operands))
    terms, result = parse_subscripts((text, *map(whole_of, arrays)), arrays[0].dtype)
    labels = [term.labels for term in terms]
    if len(arrays) == 1 and set(result) == set(labels[0]):
        return NotImplemented  # That is a view.
    every = [label for each in labels for label in each]
    return _contract(partial(call_numpy, function, text), arrays, labels, result, every)


@rule("numpy", "cross")
def cross(function: Function, a: Any, b: Any) -> Any:
    a, b = operand(a), operand(b)
    if any(masks_of(x)[-1] or x.shape[-1] != 3 for x in (a, b)):
        return NotImplemented
    every = from_the_end(max(a.ndim, b.ndim))
    labels = [from_the_end(x.ndim) for x in (a, b)]
    return _contract(function, [a, b], labels, every, every)


def _is_square(a: Array) -> bool:
    return a.ndim == 2 and masks_of(a)[0] is masks_of(a)[1]


@rule("numpy", "diag diagonal linalg.diagonal")
def diagonal(function: Function, a: Any, /) -> Any:
    a = operand(a)
    if a.ndim == 1 and function is np.diag:
        return selected(np.diag(whole_of(a)), masks_of(a) * 2)
    if _is_square(a):
        return selected(function(whole_of(a)), masks_of(a)[:1])
    if a.ndim != 2:
        return NotImplemented
    return instead_of_a_view(function, _diagonal_copy(a), a)


def _diagonal_copy(a: Array) -> Array:
    rows, columns = (call_numpy(np.arange, n) for n in a.shape)
    return a[rows[: columns.shape[0]], columns[: rows.shape[0]]]


@rule("numpy", "trace linalg.trace")
def trace(_: Function, a: Any, /) -> Any:
    if (a := operand(a)).ndim != 2:
        return NotImplemented
    return np.sum(np.diagonal(a) if _is_square(a) else _diagonal_copy(a))


def _from_diagonal(a: Array) -> Array:
    """For each element of a matrix, its column less its row."""
    rows, columns = (
        numbers_under(mask, bound)
        for mask, bound in zip(masks_of(a)[-2:], whole_of(a).shape[-2:], strict=True)
    )
    return selected(columns - rows[:, None], masks_of(a)[-2:])


@rule("numpy", "tril triu")
def triangle(function: Function, m: Any, k: Any = 0) -> Any:
    if (m := operand(m)).ndim == 1:
        m = np.broadcast_to(m, m.shape * 2)
    offsets = _from_diagonal(m)
    return np.where(
        offsets <= k if function is np.tril else offsets >= k, m, m.dtype.type(0)
    )


@rule("numpy", "fill_diagonal")
def fill_diagonal(_: Function, a: Array, val: Any) -> Any:
    if a.ndim != 2 or operand(val).ndim:
        return NotImplemented
    a[_from_diagonal(a) == 0] = val
    return None
