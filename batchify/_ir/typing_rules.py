"""Every primitive: what it means, what it accepts and what it returns.

A rule takes the operands' types, then the node's attributes by keyword. Primitives are
total. Whatever the data, none raises, warns or reads outside an array, so both sides of
a branch can be computed for every item. Only ``check`` fails an item.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._ir.dtypes import BOOL, INT64, is_supported, number_kind, real_dtype
from batchify._ir.graph import (
    FLAG_TYPE,
    INDEX_TYPE,
    ArrayType,
    Failure,
    Graph,
    Reservation,
)
from batchify._ir.markers import CustomRule
from batchify._ir.scalar_ops import SCALAR_OPS
from batchify._ir.sizes import Shape
from batchify._ir.updates import Path, follow

Results = list[ArrayType]

_REDUCTION_KINDS = {
    **dict.fromkeys(("sum", "prod"), "iufc"),
    **dict.fromkeys(("max", "min", "argmax", "argmin"), "iuf"),
    **dict.fromkeys(("any", "all"), "b"),
}
_SCATTER_KINDS = {"add": "iufc", "maximum": "iuf", "minimum": "iuf"}
_RULES: dict[str, Callable[..., Results]] = {}


class InvalidGraphError(Exception):
    """A graph breaks its own rules. This is a fault in batchify, never the user's."""


def result_types(
    op: str, operands: Sequence[ArrayType], attrs: Mapping[str, Any]
) -> Results:
    """The types that `op` returns, or `InvalidGraphError` if it does not apply."""
    try:
        if op in SCALAR_OPS:
            results = _elementwise(op, *operands, **attrs)
        else:
            _require(op in _RULES, "no such primitive")
            results = _RULES[op](*operands, **attrs)
        _require(all(is_supported(r.dtype) for r in results), "unsupported dtype")
    except (InvalidGraphError, TypeError) as error:
        shown = ", ".join(map(str, operands))
        raise InvalidGraphError(f"{op}({shown}): {error}") from None
    return results


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise InvalidGraphError(problem)


def _primitive(rule: Callable[..., Results]) -> Callable[..., Results]:
    _RULES[rule.__name__.lstrip("_")] = rule
    return rule


def _matrices(a: ArrayType, *, square: bool) -> tuple[Shape, int, int]:
    _require(
        len(a.shape) >= 2 and number_kind(a.dtype) in "fc", "needs inexact matrices"
    )
    rows, columns = a.shape[-2:]
    _require(rows == columns or not square, "needs square matrices")
    return a.shape[:-2], rows, columns


def _elementwise(op: str, *operands: ArrayType) -> Results:
    arity, kinds, result = SCALAR_OPS[op]
    _require(len(operands) == arity, f"takes {arity} operands")
    _require(len(set(operands)) == 1, "operands differ")
    shape, dtype = operands[0]
    _require(number_kind(dtype) in kinds, f"takes the kinds {kinds!r}")
    if result == "bool":
        dtype = BOOL
    elif result == "real":
        dtype = real_dtype(dtype)
    elif result == "complex":
        dtype = np.promote_types(dtype, np.complex64)
    return [ArrayType(shape, dtype)]


@_primitive
def _constant(*, value: NDArray[Any]) -> Results:
    """An array fixed at trace time."""
    return [ArrayType(value.shape, value.dtype)]


@_primitive
def _cast(x: ArrayType, *, dtype: np.dtype[Any]) -> Results:
    """``x.astype(dtype)``. A float that the integer cannot hold gives any integer."""
    _require(x.dtype.kind != "c" or dtype.kind == "c", "would drop the imaginary part")
    return [ArrayType(x.shape, dtype)]


@_primitive
def _select(condition: ArrayType, yes: ArrayType, no: ArrayType) -> Results:
    """``np.where(condition, yes, no)``."""
    _require(yes == no and condition == (yes.shape, BOOL), "operands differ")
    return [yes]


@_primitive
def _reshape(x: ArrayType, *, shape: Shape) -> Results:
    """``x.reshape(shape)``, in C order."""
    _require(min(shape, default=0) >= 0, "negative length")
    _require(math.prod(shape) == math.prod(x.shape), f"cannot become {shape}")
    return [ArrayType(shape, x.dtype)]


@_primitive
def _transpose(x: ArrayType, *, axes: Shape) -> Results:
    """``x.transpose(axes)``."""
    _require(sorted(axes) == list(range(len(x.shape))), f"{axes} is no permutation")
    return [ArrayType(tuple(x.shape[axis] for axis in axes), x.dtype)]


@_primitive
def _broadcast(x: ArrayType, *, shape: Shape) -> Results:
    """``np.broadcast_to(x, shape)``."""
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    fits = len(shape) >= len(x.shape) and all(old in (1, new) for old, new in pairs)
    _require(fits, f"cannot become {shape}")
    return [ArrayType(shape, x.dtype)]


@_primitive
def _slice(x: ArrayType, *, ranges: tuple[range, ...]) -> Results:
    """``x[np.ix_(*ranges)]``: one range of valid positions per axis, with any step."""
    _require(len(ranges) == len(x.shape), "needs one range per axis")
    for taken, length in zip(ranges, x.shape, strict=True):
        inside = not taken or (0 <= taken[0] < length and 0 <= taken[-1] < length)
        _require(inside, f"{taken} is out of bounds")
    return [ArrayType(tuple(map(len, ranges)), x.dtype)]


@_primitive
def _concatenate(first: ArrayType, *rest: ArrayType, axis: int) -> Results:
    """``np.concatenate(operands, axis)``."""
    _require(0 <= axis < len(first.shape), f"no axis {axis}")
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for x in rest:
        like = ((*before, *x.shape[axis : axis + 1], *after), first.dtype)
        _require(x == like and len(x.shape) == len(first.shape), "operands differ")
    length = sum(x.shape[axis] for x in (first, *rest))
    return [ArrayType((*before, length, *after), first.dtype)]


@_primitive
def _gather(x: ArrayType, indices: ArrayType) -> Results:
    """``x[np.clip(indices, 0, len(x) - 1)]``."""
    _require(bool(x.shape) and x.shape[0] > 0, "nothing to take")
    _require(indices.dtype == INT64, "indices must be int64")
    return [ArrayType(indices.shape + x.shape[1:], x.dtype)]


@_primitive
def _update(x: ArrayType, part: ArrayType, *indices: ArrayType, path: Path) -> Results:
    """A copy of `x` with `part` in the place of what `path` reads from it.

    ``x[2:, k] = part`` has the path slice, transpose, gather, and the index ``k``. Only
    a last step may gather several rows; where it names one twice, the last write wins.
    """
    gathers = [i for i, step in enumerate(path) if step.op == "gather"]
    _require(len(gathers) == len(indices), "needs indices for each gather")
    for i, index in zip(gathers, indices, strict=True):
        _require(len(index.shape) <= (i == len(path) - 1), "too many indices")
    found = follow(path, lambda op, *xs, **kw: _RULES[op](*xs, **kw)[0], x, indices)
    _require(found == part, f"the path leads to {found}")
    return [x]


@_primitive
def _reduce(x: ArrayType, *, kind: str, axes: Shape) -> Results:
    """``getattr(np, kind)(x, axes)`` in the dtype of `x`; arg* take one axis."""
    accepted = _REDUCTION_KINDS.get(kind, "")
    _require(number_kind(x.dtype) in accepted, f"no {kind} of this dtype")
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    _require(len(kept) + len(axes) == len(x.shape), f"bad axes {axes}")
    _require(list(axes) == sorted(axes), "axes must ascend")
    if kind.endswith(("max", "min")):
        _require(all(x.shape[axis] for axis in axes), f"{kind} of nothing")
    positions = kind.startswith("arg")
    _require(len(axes) == 1 or not positions, "takes one axis")
    shape = tuple(x.shape[axis] for axis in kept)
    return [ArrayType(shape, INT64 if positions else x.dtype)]


@_primitive
def _matmul(a: ArrayType, b: ArrayType) -> Results:
    """``a @ b`` for two matrices, or two stacks of the same length."""
    _require(len(a.shape) == len(b.shape) >= 2, "needs matrices of one rank")
    _require(a.dtype == b.dtype and a.dtype.kind != "b", "needs one numeric dtype")
    _require((*a.shape[:-2], a.shape[-1]) == b.shape[:-1], "shapes do not match")
    return [ArrayType(a.shape[:-1] + b.shape[-1:], a.dtype)]


@_primitive
def _cholesky(a: ArrayType) -> Results:
    """The lower factor, from the lower triangle, and whether some pivot was <= 0."""
    stack, _, _ = _matrices(a, square=True)
    return [a, ArrayType(stack, BOOL)]


@_primitive
def _lu(a: ArrayType) -> Results:
    """LAPACK's ``getrf``: packed factors, ``order`` and zero-based row ``swaps``.

    ``a[order] == L @ U``. A zero pivot leaves its column unscaled, so no NaN appears.
    """
    stack, n, _ = _matrices(a, square=True)
    return [a, *[ArrayType((*stack, n), INT64)] * 2]


@_primitive
def _triangular_solve(
    a: ArrayType, b: ArrayType, *, lower: bool, unit_diagonal: bool
) -> Results:
    """The ``x`` of ``a @ x == b``. Only the named triangle of `a` is read."""
    _matrices(a, square=True)
    return _matmul(a, b)


@_primitive
def _qr(a: ArrayType, *, complete: bool) -> Results:
    """``np.linalg.qr``, reduced or complete, with LAPACK's signs."""
    stack, m, n = _matrices(a, square=False)
    k = m if complete else min(m, n)
    return [ArrayType((*stack, m, k), a.dtype), ArrayType((*stack, k, n), a.dtype)]


@_primitive
def _eigh(a: ArrayType, *, vectors: bool) -> Results:
    """Ascending eigenvalues, from the lower triangle; then the vectors, if asked for.

    Input that is not finite gives NaN.
    """
    stack, n, _ = _matrices(a, square=True)
    return [ArrayType((*stack, n), real_dtype(a.dtype)), *[a] * vectors]


@_primitive
def _svd(a: ArrayType, *, vectors: bool, complete: bool) -> Results:
    """Descending singular values; then ``U`` and ``Vh``, if asked for.

    Input that is not finite gives NaN.
    """
    stack, m, n = _matrices(a, square=False)
    k = min(m, n)
    u = ArrayType((*stack, m, m if complete else k), a.dtype)
    vh = ArrayType((*stack, n if complete else k, n), a.dtype)
    return [ArrayType((*stack, k), real_dtype(a.dtype)), *[u, vh] * vectors]


@_primitive
def _eig(a: ArrayType, *, vectors: bool) -> Results:
    """Complex eigenvalues, by falling real part; then unit vectors, if asked for.

    Of a conjugate pair, the one above the real axis is first. The largest element of a
    vector is positive. Where input is not finite or QR does not converge, all is NaN.
    """
    stack, n, _ = _matrices(a, square=True)
    dtype = np.promote_types(a.dtype, np.complex64)
    return [ArrayType((*stack, n), dtype), *[a._replace(dtype=dtype)] * vectors]


@_primitive
def _schur(a: ArrayType, *, vectors: bool, triangular: bool, permute: bool) -> Results:
    """``T``; then ``Z``, if asked for. Both are NaN where ``eig`` would be.

    They are complex if T must be `triangular`. Without `permute`, the diagonal blocks
    of a block triangular matrix keep their places.
    """
    _matrices(a, square=True)
    dtype = np.promote_types(a.dtype, np.complex64) if triangular else a.dtype
    return [a._replace(dtype=dtype)] * (1 + vectors)


@_primitive
def _loop(
    *operands: ArrayType,
    regions: tuple[Graph],
    carried: int,
    steps: int,
    reverse: bool,
    reserved: Sequence[Reservation] = (),
) -> Results:
    """``(running, *state, *captured) -> (running, *state, *stacked)``.

    The body maps ``(step, *state, *captured)`` to ``(running, *state, *rows)``. It runs
    for an item while that item's flag is true, and a ``check`` in it counts only then.
    ``step`` is a shared int64 that goes through ``range(steps)``, backwards if
    `reverse`. Each of the rows becomes row ``step`` of one of ``stacked``, whose other
    rows are unspecified. The first pass resolves what is `reserved`.
    """
    ((takes, gives),) = map(_signature, regions)
    _require(operands[:1] == (FLAG_TYPE,) and carried > 0, "needs a flag")
    _require(takes == [INDEX_TYPE, *operands[1:]], "the body takes other types")
    _require(gives[:carried] == list(operands[:carried]), "the state changes type")
    stacked = [ArrayType((steps, *row.shape), row.dtype) for row in gives[carried:]]
    return gives[:carried] + stacked


@_primitive
def _cond(*operands: ArrayType, regions: tuple[Graph, Graph], carried: int) -> Results:
    """``(flag, *captured) -> results``: the first side's if the flag, else the other's.

    A ``check`` counts only on the side that the item takes.
    """
    (takes, gives), otherwise = map(_signature, regions)
    _require(operands[:1] == (FLAG_TYPE,) and not carried, "needs a flag")
    _require(takes == list(operands), "the sides take other types")
    _require((takes, gives) == otherwise, "the sides differ in type")
    return gives


def _signature(region: Graph) -> tuple[Results, Results]:
    return [v.type for v in region.inputs], [v.type for v in region.outputs]


@_primitive
def _read_row(*place: ArrayType, type: ArrayType) -> Results:
    """``(address, length, position) -> row``, or zeros outside ``range(length)``.

    A ragged array is no value of the graph. It is `length` rows of `type`, end to end
    in the device's memory at `address`, and the caller vouches for both numbers.
    """
    _require(place == (INDEX_TYPE,) * 3, "needs three int64")
    return [type]


@_primitive
def _write_row(
    address: ArrayType, length: ArrayType, position: ArrayType, row: ArrayType
) -> Results:
    """Store the row where ``read_row`` finds it, if anywhere, and return `address`.

    Whoever needs the row uses that result, which orders the two and keeps this alive.
    """
    _read_row(address, length, position, type=row)
    return [address]


@_primitive
def _scatter(
    wanted: ArrayType,
    handle: ArrayType,
    starts: ArrayType,
    runs: ArrayType,
    *,
    kind: str,
    size: int,
) -> Results:
    """If the flag is true, combine each run into the target from its start onward.

    The target is `size` elements that all items add into, and no value of the graph.
    Only the engine knows what its `handle` means. A run that does not fit is dropped.
    """
    _require((wanted, handle) == (FLAG_TYPE, INDEX_TYPE), "needs a flag and a handle")
    _require(starts == (runs.shape[:-1], INT64) and len(runs.shape) == 2, "bad runs")
    _require(
        runs.dtype.kind in _SCATTER_KINDS.get(kind, ""), f"no {kind} of this dtype"
    )
    return []


@_primitive
def _target(handle: ArrayType, *, type: ArrayType, version: int) -> Results:
    """What a target holds at one moment. Tracing refuses a function that needs it."""
    return [type]


@_primitive
def _check(failed: ArrayType, *, failure: Failure) -> Results:
    """Fail the item if the flag is true. The first in program order is reported.

    A pass turns these into ordinary values, so no engine sees one.
    """
    _require(failed == FLAG_TYPE, "needs one bool")
    return []


@_primitive
def _alarm(raised: ArrayType) -> Results:
    """Tell the caller whether the flag is true for any item. Not in regions."""
    _require(raised == FLAG_TYPE, "needs one bool")
    return []


# The markers: see `markers.py`.


@_primitive
def _stop_gradient(x: ArrayType) -> Results:
    """`x`, as a constant."""
    return [x]


@_primitive
def _differentiate_as(x: ArrayType, model: ArrayType) -> Results:
    """`x`, with the derivative of `model`."""
    _require(x == model, "operands differ")
    return [x]


@_primitive
def _root_of_squares(x: ArrayType, squares: ArrayType) -> Results:
    """`x`, which is the root of `squares`, and has the derivative 0 where it is 0."""
    _require(x == squares, "operands differ")
    return [x]


@_primitive
def _may_fail(x: ArrayType, *, failure: Failure) -> Results:
    """`x`. If a derivative that uses it comes out as NaN, the item fails."""
    return [x]


@_primitive
def _custom_jvp(*operands: ArrayType, rule: CustomRule) -> Results:
    """``(*results, *arguments, *captured) -> results``, differentiated by the rule."""
    takes, gives = _signature(rule.graph)
    _require(takes == list(operands), "the rule takes other types")
    _require(gives == takes[: len(gives)], "the rule gives other types")
    return gives
