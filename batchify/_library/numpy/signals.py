"""Sampled functions: differences, integrals, interpolation, polynomials, transforms."""

import operator
from functools import partial
from typing import Any

import numpy as np

from batchify._ir import float_info, number_kind
from batchify._library.derivatives import differentiate_as, may_be_active
from batchify._library.numpy.define import (
    Array,
    Axes,
    as_array,
    astype,
    axes_of,
    defines,
    from_front,
    to_front,
)
from batchify._library.numpy.shapes import along, reshaped
from batchify._library.numpy.sorting import searchsorted
from batchify._tracing import as_matrix, fail_if, implements, known_value, refuse

_LONGEST_TRANSFORM = 1024  # A transform is a product with an n-by-n matrix.


@defines(np.diff, operands="a prepend append")
def diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None
) -> Array:
    edge = list(a.shape)
    edge[axis] = 1
    parts = [
        p if p.ndim else np.broadcast_to(p, edge)
        for p in (prepend, a, append)
        if p is not None
    ]
    rows = to_front(np.concatenate(parts, axis) if n else a, axis)
    for _ in range(n):
        rows = rows[1:] != rows[:-1] if rows.dtype == bool else rows[1:] - rows[:-1]
    return from_front(rows, axis)


@defines(np.ediff1d, operands="ary to_end to_begin")
def ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Array:
    parts = (to_begin, np.diff(ary.ravel()), to_end)
    return np.concatenate([part for part in parts if part is not None], None)


@defines(np.gradient, operands="f", arrays="*varargs", integers=1)
def gradient(
    f: Array, varargs: Any = (), axis: Axes = None, edge_order: int = 1
) -> Any:
    axes = range(f.ndim) if axis is None else np.atleast_1d(axis).tolist()
    spacings = list(varargs) or [as_array(1.0)]
    if len(spacings) == 1:
        spacings *= len(axes)
    slopes = [
        from_front(_slope(to_front(f, axis), spacing, edge_order), axis)
        for axis, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes if len(slopes) > 1 else slopes[0]


def _slope(rows: Array, spacing: Array, edge_order: int) -> Array:
    spacing = spacing if number_kind(spacing.dtype) == "f" else astype(spacing, float)
    steps = (
        np.diff(spacing) if spacing.ndim else np.broadcast_to(spacing, len(rows) - 1)
    )
    h = astype(steps, rows.real.dtype).reshape(-1, *[1] * (rows.ndim - 1))
    rise = np.diff(rows, axis=0) / h
    bend = np.diff(rise, axis=0) / (h[1:] + h[:-1])
    inner = (rows[2:] - rows[:-2]) / (2 * h[1:])
    if spacing.ndim:  # Even steps leave out the centre, which may be NaN or huge.
        uneven = rise[:-1] + bend * h[:-1]
        even = (
            differentiate_as(inner, lambda: uneven) if may_be_active(spacing) else inner
        )
        inner = np.where(np.all(steps == steps[0]), even, uneven)
    first, last = rise[:1], rise[-1:]
    if edge_order == 2:
        first, last = first - bend[:1] * h[:1], last + bend[-1:] * h[-1:]
    return np.concatenate([first, inner, last])


@defines(np.trapezoid, arrays="y x", weak="dx")
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    if x is not None and x.ndim == 1:
        dx = np.diff(x).reshape(-1, *[1] * (y.ndim - 1 - axis % y.ndim))
    elif x is not None:
        dx = np.diff(x, axis=axis)
    heights = along(y, axis, slice(1, None)) + along(y, axis, slice(-1))
    return (dx * heights / 2.0).sum(axis)


@defines(np.unwrap, operands="p", weak="discont period", integers=1)
def unwrap(
    p: Array, discont: Any = None, axis: int = -1, period: Any = 2 * np.pi
) -> Array:
    rows = to_front(p, axis)
    jumps = np.diff(rows, axis=0)
    half = period / 2 if number_kind(p.dtype) == "f" else period // 2
    wrapped = (jumps + half) % period - half
    on_edge = (wrapped == -half) & (2 * half == period)
    wrapped = np.where(on_edge & (jumps > 0), half, wrapped)
    small = abs(jumps) < (period / 2 if discont is None else discont)
    corrected = rows[1:] + np.where(small, 0, wrapped - jumps).cumsum(0)
    return from_front(np.concatenate([rows[:1], corrected]), axis)


@defines(np.interp, arrays="x xp", operands="fp left right")
def interp(
    x: Array,
    xp: Array,
    fp: Array,
    left: Array = None,
    right: Array = None,
    period: Any = None,
) -> Array:
    x, xp = astype(x, float), astype(xp, float)
    if period is not None:
        period, left, right = abs(period), None, None
        x, order = as_array(x % period), np.argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    after = searchsorted(xp, x, "right")
    x0, x1, y0, y1 = (
        np.take(a, i, mode="clip") for a in (xp, fp) for i in (after - 1, after)
    )
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    y = np.where(np.isnan(y), slope * (x - x1) + y1, y)  # One end may be infinite.
    y = np.where((x == x0) | (np.isnan(y) & (y0 == y1)), y0, y)

    def on_a_segment() -> Array:
        """At a knot, the one that starts there, or else the last."""
        end = np.clip(after, 1, len(xp) - 1)
        a, b, ya, yb = (
            np.take(v, i, mode="clip") for v in (xp, fp) for i in (end - 1, end)
        )
        return np.where(x == x0, ya + (yb - ya) / (b - a) * (x - a), y)

    y = differentiate_as(y, on_a_segment) if len(xp) > 1 else y
    y = np.where(x < xp[0], fp[0] if left is None else left, y)
    y = np.where(x > xp[-1], fp[-1] if right is None else right, y)
    return np.where(np.isnan(x), x, y) if len(xp) > 1 else y


@defines(np.convolve, operands="a v")
def convolve(result: Array, a: Array, v: Array, mode: str = "full") -> Array:
    short, long = sorted((np.atleast_1d(a), np.atleast_1d(v)), key=len)
    # Row k of the products must move k places to the right before the columns are
    # summed. Padded with zeros and read as rows that are one shorter, they all do.
    products = np.pad(short[:, None] * long, ((0, 0), (0, len(short))))
    width = len(long) + len(short) - 1
    full = products.ravel()[: -len(short)].reshape(-1, width).sum(0, a.dtype)
    start = (len(full) - len(result)) // 2
    return full[start : start + len(result)]


@defines(np.correlate, operands="a v")
def correlate(result: Array, a: Array, v: Array, mode: str = "valid") -> Array:
    if len(a) < len(v):
        return correlate(result, v, a)[::-1].conj()
    return convolve(result, a, v[::-1].conj())


@defines(np.polyval, arrays="p x")
def polyval(p: Array, x: Array) -> Array:
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


@implements("numpy.polynomial.polynomial.polyval")
def polyval_lowest_first(x: Any, c: Any) -> Array:
    x, rows = as_matrix(x), np.atleast_1d(as_array(c)) + 0.0
    total = 0 * x
    for coefficient in reshaped(rows, rows.shape + (1,) * x.ndim)[::-1]:
        total = total * x + coefficient
    return total


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: int, *, w: Any = None) -> Array:
    x, y = as_array(x) + 0.0, as_array(y) + 0.0
    if x.ndim != 1 or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError("expected a vector x, and a vector or matrix y of its length")
    weights = 1 if w is None else as_array(w)
    columns = (np.vander(x, operator.index(deg) + 1).T * weights).T
    scale = np.sqrt((columns * columns).sum(0))
    cutoff = len(x) * float(float_info(x.dtype).eps)
    return (np.linalg.lstsq(columns / scale, (y.T * weights).T, cutoff)[0].T / scale).T


@defines(np.polyder, operands="p")
def polyder(p: Array, m: int = 1) -> Array:
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@defines(np.polyint, operands="p")
def polyint(p: Array, m: int = 1) -> Array:
    for _ in range(m):
        p = np.append(p / np.arange(len(p), 0, -1), 0)
    return p


def _combine_polynomials(ufunc: np.ufunc, result: Array, a1: Array, a2: Array) -> Array:
    return ufunc(
        *(np.pad(np.atleast_1d(a), (len(result) - a.size, 0)) for a in (a1, a2))
    )


defines(np.polyadd, operands="a1 a2")(partial(_combine_polynomials, np.add))
defines(np.polysub, operands="a1 a2")(partial(_combine_polynomials, np.subtract))


def _without_leading_zeros(p: Any) -> Array:
    if (known := known_value(p := np.atleast_1d(as_array(p)))) is not None:
        return as_array(np.poly1d(known).coeffs)
    problem = "a leading coefficient of np.polymul is zero: np.convolve keeps it"
    fail_if((p[0] == 0) & (len(p) > 1), ValueError, problem)
    return p


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Array:
    """An item fails where NumPy would drop a leading zero."""
    return np.convolve(_without_leading_zeros(a1), _without_leading_zeros(a2))


def _transform(
    name: str,
    result: Array,
    a: Array,
    n: int | None = None,
    axis: int = -1,
    norm: Any = None,
) -> Array:
    """A direct product with the transform's matrix, for up to 1,024 points."""
    rows = to_front(a, axis)
    if max(len(rows), result.shape[axis]) > _LONGEST_TRANSFORM:
        refuse(
            f"np.fft.{name} is batched for up to {_LONGEST_TRANSFORM} points",
            "Transform the stacked array outside the batched function.",
        )
    if n is not None:  # What is cut off may be NaN, so it must not meet a zero.
        rows = rows[: n // 2 + 1 if name == "irfft" else n]

    def transformed(part: Array, unit: complex) -> Array:
        matrix = getattr(np.fft, name)(unit * np.eye(len(rows)), n, 0, norm)
        return np.tensordot(astype(matrix, result.dtype), astype(part, result.dtype), 1)

    # The parts are taken apart, since irfft is linear only over the real numbers.
    total = transformed(rows.real, 1)
    if a.dtype.kind == "c":
        total = total + transformed(rows.imag, 1j)
    return from_front(total, axis)


for _name in ("fft", "ifft", "rfft", "irfft"):
    defines(getattr(np.fft, _name), arrays="a")(partial(_transform, _name))


def _shift(direction: int, x: Array, axes: Axes = None) -> Array:
    axes = axes_of(axes, x.ndim)
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


defines(np.fft.fftshift, arrays="x")(partial(_shift, 1))
defines(np.fft.ifftshift, arrays="x")(partial(_shift, -1))
