"""Products of vectors, matrices and tensors. Every contraction becomes a ``matmul``."""

import math
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from batchify._ir import arithmetic_dtype
from batchify._library.numpy.define import Array, as_array, astype, defines, zeros
from batchify._library.numpy.shapes import (
    diagonal,
    diagonal_view,
    moveaxis,
    reshaped,
    transposed,
)
from batchify._tracing import bind, is_concrete, static_value


def _multiply_stacks(a: Array, b: Array) -> Array:
    """``a @ b`` for operands of one dtype and at least two axes."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*stack, a.shape[-2], b.shape[-1])
    if not a.size or not b.size:
        return zeros(shape, a.dtype)
    if is_concrete(a) and is_concrete(b):
        return a @ b
    if a.dtype == bool:
        return _multiply_stacks(astype(a, np.int32), astype(b, np.int32)) != 0
    if b.ndim == 2:
        a = reshaped(a, (a.size // a.shape[-1], a.shape[-1]))
    else:
        a, b = (np.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    return reshaped(bind("matmul", a, b), shape)


@defines(np.matmul, np.linalg.matmul, operands="x1 x2")
def matmul(x1: Array, x2: Array, out: None = None) -> Array:
    a = reshaped(x1, (1, x1.size)) if x1.ndim == 1 else x1
    b = reshaped(x2, (x2.size, 1)) if x2.ndim == 1 else x2
    return _multiply_stacks(a, b)


@defines(np.vecdot, np.linalg.vecdot, operands="x1 x2")
def vecdot(x1: Array, x2: Array, axis: int = -1) -> Array:
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    return _multiply_stacks(a.conj()[..., None, :], b[..., None])


if hasattr(np, "matvec"):

    @defines(np.matvec, operands="x1 x2")
    def matvec(x1: Array, x2: Array) -> Array:
        return _multiply_stacks(x1, x2[..., None])

    @defines(np.vecmat, operands="x1 x2")
    def vecmat(x1: Array, x2: Array) -> Array:
        return _multiply_stacks(x1.conj()[..., None, :], x2)


@defines(np.tensordot, operands="a b")
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    if not np.iterable(axes):
        axes = range(-axes, 0), range(axes)
    of_a, of_b = (
        normalize_axis_tuple(axes[0], a.ndim),
        normalize_axis_tuple(axes[1], b.ndim),
    )
    first = _Term(a, list(range(a.ndim)))
    labels: list[Hashable] = [-1 - axis for axis in range(b.ndim)]
    for axis_of_a, axis_of_b in zip(of_a, of_b, strict=True):
        labels[axis_of_b] = axis_of_a
    return _contract(first, _Term(b, labels), set(first.labels) ^ set(labels)).array


@defines(np.linalg.tensordot, operands="x1 x2")
def linalg_tensordot(x1: Array, x2: Array, axes: Any = 2) -> Array:
    return tensordot(x1, x2, axes)


@defines(np.dot, operands="a b")
def dot(a: Array, b: Array, out: None = None) -> Array:
    return tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


@defines(np.inner, operands="a b")
def inner(a: Array, b: Array) -> Array:
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@defines(np.vdot, operands="a b")
def vdot(a: Array, b: Array) -> Array:
    return matmul(astype(a.ravel().conj(), a.dtype), b.ravel())


@defines(np.outer, operands="a b")
def outer(a: Array, b: Array) -> Array:
    return reshaped(a, (a.size, 1)) * reshaped(b, (b.size,))


defines(np.linalg.outer, operands="x1 x2")(lambda x1, x2: outer(x1, x2))


@defines(np.kron, operands="a b")
def kron(result: Array, a: Array, b: Array) -> Array:
    of_a, of_b = ((1,) * (result.ndim - x.ndim) + x.shape for x in (a, b))
    a = reshaped(a, tuple(n for length in of_a for n in (length, 1)))
    return a * reshaped(b, tuple(n for length in of_b for n in (1, length)))


@defines(np.cross, operands="a b")
def cross(
    a: Array,
    b: Array,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = list(moveaxis(a, axisa, 0)), list(moveaxis(b, axisb, 0))

    def component(i: int, j: int) -> Array:
        """``u[i] * v[j] - u[j] * v[i]``, where a missing third element is zero."""
        if max(i, j) < min(len(u), len(v)):
            return u[i] * v[j] - u[j] * v[i]
        return u[i] * v[j] if i < len(u) and j < len(v) else -(u[j] * v[i])

    if len(u) == len(v) == 2:
        return component(0, 1)
    return np.stack([component(1, 2), component(2, 0), component(0, 1)], axisc)


@defines(np.linalg.cross, operands="x1 x2")
def linalg_cross(x1: Array, x2: Array, axis: int = -1) -> Array:
    return cross(x1, x2, axis=axis)


@defines(np.trace, operands="a")
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return diagonal(a, offset, axis1, axis2).sum(-1, a.dtype)


@defines(np.linalg.trace, operands="x")
def last_trace(x: Array, offset: int = 0) -> Array:
    return trace(x, offset, -2, -1)


class _Term(NamedTuple):
    """An operand of ``einsum``, with a label for each axis."""

    array: Array
    labels: Sequence[Hashable]

    @property
    def lengths(self) -> dict[Hashable, int]:
        return dict(zip(self.labels, self.array.shape, strict=True))

    def grouped(self, *groups: Sequence[Hashable]) -> Array:
        """The array with one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        shape = tuple(math.prod(map(self.lengths.__getitem__, g)) for g in groups)
        return reshaped(transposed(self.array, order), shape)


def _contract(a: _Term, b: _Term, kept: set[Hashable]) -> _Term:
    """Multiply two terms, and sum over the shared labels that are not `kept`."""
    shared = [label for label in a.labels if label in b.labels]
    stack = [[label] for label in shared if label in kept]
    summed = [label for label in shared if label not in kept]
    rows, columns = ([x for x in t.labels if x not in shared] for t in (a, b))
    left, right = a.grouped(*stack, rows, summed), b.grouped(*stack, summed, columns)
    product = _multiply_stacks(left, right) if summed else left * right
    labels = [*(label for (label,) in stack), *rows, *columns]
    return _Term(
        reshaped(product, tuple(map((a.lengths | b.lengths).__getitem__, labels))),
        labels,
    )


@defines(np.einsum, nested="operands", ignore="optimize order", views=True)
def einsum(result: Array, operands: tuple[Any, ...]) -> Array:
    terms, output = parse_subscripts(operands, result.dtype)
    terms = list(map(_without_repeats, terms))
    lengths: dict[Hashable, int] = {}
    for term in terms:
        lengths |= {k: n for k, n in term.lengths.items() if n != 1 or k not in lengths}
    if len(terms) > 1:
        dtype = arithmetic_dtype(result.dtype)
        terms = [
            _Term(
                np.broadcast_to(astype(x, dtype), [lengths[k] for k in labels]), labels
            )
            for x, labels in terms
        ]

    def needed_beyond(*chosen: int) -> set[Hashable]:
        rest = (t.labels for i, t in enumerate(terms) if i not in chosen)
        return set(output).union(*rest)

    def cost(pair: tuple[int, int]) -> int:
        return math.prod(lengths[k] for k in {k for i in pair for k in terms[i].labels})

    for i, (array, labels) in enumerate(terms):
        kept = needed_beyond(i)
        if axes := tuple(axis for axis, k in enumerate(labels) if k not in kept):
            total = as_array(array.sum(axes, array.dtype))
            terms[i] = _Term(total, [k for k in labels if k in kept])
    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=cost)
        terms[i] = _contract(terms[i], terms[j], needed_beyond(i, j))
        del terms[j]
    return transposed(terms[0].array, [terms[0].labels.index(k) for k in output])


def _without_repeats(term: _Term) -> _Term:
    array, labels = term.array, list(term.labels)
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            first, second = [i for i, k in enumerate(labels) if k == label][:2]
            array = diagonal_view(array, 0, first, second, writeable=True)
            labels = [k for i, k in enumerate(labels) if i not in (first, second)] + [
                label
            ]
    return _Term(array, labels)


def parse_subscripts(
    operands: tuple[Any, ...], dtype: Any
) -> tuple[list[_Term], list[Hashable]]:
    """The terms and the labels of the result. An ellipsis counts from the last axis."""
    if isinstance(operands[0], str):
        left, arrow, right = operands[0].replace(" ", "").partition("->")
        arrays, subscripts = operands[1:], left.split(",")
    else:
        letters = string.ascii_uppercase + string.ascii_lowercase
        arrays, arrow = operands[:-1:2], "->" * (len(operands) % 2)
        lists = static_value(
            [*operands[1::2], operands[-1] if arrow else []], "a subscript"
        )
        *subscripts, right = (
            "".join("..." if i is ... else letters[i] for i in axes) for axes in lists
        )

    def labels_of(subscript: str, ndim: int) -> list[Hashable]:
        before, _, after = subscript.partition("...")
        return [*before, *range(len(before) + len(after) - ndim, 0), *after]

    terms = [
        _Term(array, labels_of(subscript, array.ndim))
        for array, subscript in zip(
            (astype(x, dtype) for x in arrays), subscripts, strict=True
        )
    ]
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        once = (k for k, n in counts.items() if isinstance(k, str) and n == 1)
        right = "..." + "".join(sorted(once))
    unnamed = sum(isinstance(label, int) for label in counts)
    return terms, labels_of(right, len(right.replace("...", "")) + unnamed)
