"""Means, spreads, quantiles and histograms."""

import operator
from functools import partial, wraps
from typing import Any

import numpy as np

from batchify._ir import number_kind
from batchify._library.numpy.define import (
    Array,
    Axes,
    as_array,
    astype,
    axes_of,
    defines,
)
from batchify._library.numpy.reductions import merge_axes
from batchify._library.numpy.shapes import reshaped, transposed
from batchify._tracing import (
    fail_if,
    implements,
    known_value,
    map_matrices,
    refuse,
    refuse_argument,
    stand_in,
)

# Hyndman and Fan's alpha and beta, for the methods that interpolate.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_NO_WEIGHT = "Weights sum to zero, can't be normalized"
_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _counted(a: Array, where: Array, skip_nan: bool) -> Array:
    """The mask of the elements that count, or None for all."""
    if skip_nan and a.dtype.kind in "fc":  # Not bfloat16, as in NumPy.
        return ~np.isnan(a) if where is None else ~np.isnan(a) & where
    return None if where is None else np.broadcast_to(where, a.shape)


def _average(a: Array, axis: Axes, mask: Array, ddof: Any = 0) -> Array:
    axes = axes_of(axis, a.ndim)
    if mask is None:
        count = np.prod([a.shape[axis] for axis in axes])
    else:
        a, count = np.where(mask, a, a.dtype.type(0)), mask.sum(axes, keepdims=True)
    total = a.sum(axes, a.dtype, keepdims=True)
    divisor = np.maximum(count - ddof, 0)
    return total / (
        astype(divisor, total.real.dtype) if number_kind(a.dtype) in "fc" else divisor
    )


def _mean(
    skip_nan: bool, result: Array, a: Array, axis: Axes = None, where: Array = None
) -> Array:
    return _average(astype(a, result.dtype), axis, _counted(a, where, skip_nan))


def _variance(
    skip_nan: bool,
    result: Array,
    a: Array,
    axis: Axes = None,
    ddof: Any = 0,
    where: Array = None,
    mean: Array = None,
    correction: Any = None,
) -> Array:
    ddof = ddof if correction is None else correction
    mask = _counted(a, where, skip_nan)
    a = astype(a, np.result_type(a, result.dtype))
    spread = a - (_average(a, axis, mask) if mean is None else mean)
    squares = spread.real**2 + spread.imag**2 if a.dtype.kind == "c" else spread**2
    variance = _average(squares, axis, mask, ddof)
    if skip_nan and mask is not None:
        return np.where(mask.sum(axis, keepdims=True) > ddof, variance, np.nan)
    return variance


@wraps(_variance)
def _deviation(*args: Any, **kwargs: Any) -> Array:
    return np.sqrt(_variance(*args, **kwargs))


@defines(np.average, operands="a weights", integers=1)
def average(
    a: Array,
    axis: Axes = None,
    weights: Array = None,
    returned: bool = False,
) -> Any:
    if weights is None:
        mean = a.mean(axis)
        return (
            (mean, np.full(np.shape(mean), a.size / np.size(mean)))
            if returned
            else mean
        )
    if weights.shape != a.shape:
        given = np.atleast_1d(np.asarray(axis)) % a.ndim
        shape = tuple(n if i in given else 1 for i, n in enumerate(a.shape))
        weights = reshaped(transposed(weights, np.argsort(given).tolist()), shape)
    total = np.broadcast_to(weights, a.shape).sum(axis)
    fail_if(total == 0, ZeroDivisionError, _NO_WEIGHT)
    mean = (a * weights).sum(axis) / total
    return (mean, total) if returned else mean


@defines(np.cov, operands="m y", arrays="fweights aweights", integers=1)
def cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Array = None,
    aweights: Array = None,
    result: Array = None,
) -> Array:
    parts = [np.atleast_2d(x) for x in (m, y) if x is not None]
    if not rowvar:
        # Versions of NumPy differ on whether they transpose a single row.
        if np.size(result) > 1 or y is not None or m.shape[0] > 1:
            parts[0] = parts[0].T if m.ndim > 1 else parts[0]
        parts[1:] = [x.T if len(x) > 1 else x for x in parts[1:]]
    rows = np.concatenate(parts)
    ddof = int(not bias) if ddof is None else ddof
    real = rows.real.dtype
    weights = np.ones(rows.shape[1], real)
    for name, given in (("fweights", fweights), ("aweights", aweights)):
        if given is not None:
            if name == "fweights":
                fail_if(given != np.round(given), TypeError, "fweights must be integer")
            fail_if(given < 0, ValueError, f"{name} cannot be negative")
            weights = weights * astype(given, real)
    total = weights.sum()
    if fweights is not None or aweights is not None:
        fail_if(total == 0, ZeroDivisionError, _NO_WEIGHT)
    lost_freedom = (
        ddof if aweights is None else ddof * (weights * aweights).sum() / total
    )
    rows = rows - (rows * weights).sum(1, keepdims=True) / total
    return rows @ (rows * weights).T.conj() / np.maximum(total - lost_freedom, 0)


@defines(np.corrcoef, operands="x y")
def corrcoef(result: Array, x: Array, y: Array = None, rowvar: bool = True) -> Array:
    c = cov(x, y, rowvar, result=result)
    spread = np.sqrt(np.diag(c).real)
    c = c / spread[:, None] / spread
    c.real = np.clip(c.real, -1, 1)
    if c.dtype.kind == "c":
        c.imag = np.clip(c.imag, -1, 1)
    return c


def _sorted_rows(a: Array, axis: Axes, skip_nan: bool) -> tuple[Array, Array]:
    """The values in order along the first axis, and how many of them count."""
    rows = np.sort(merge_axes(a, axis), 0)
    if number_kind(a.dtype) not in "fc":
        return rows, np.int64(len(rows))
    if skip_nan:
        return rows, (~np.isnan(rows)).sum(0)
    return np.where(np.isnan(rows[-1]), np.nan, rows), np.int64(len(rows))


def _pick(rows: Array, position: Array) -> Array:
    """Rows by position, which has axes of its own and then those of one row."""
    position = np.clip(astype(position, np.int64), 0, len(rows) - 1)
    width = rows.size // len(rows)
    within = np.arange(width).reshape(rows.shape[1:])
    return np.take(rows, position * width + within, mode="clip")


def _median(skip_nan: bool, a: Array, axis: Axes = None) -> Array:
    if not a.size:
        return np.mean(a, axis)
    rows, count = _sorted_rows(a, axis, skip_nan)
    below, above = _pick(rows, (count - 1) // 2), _pick(rows, count // 2)
    return np.where(count % 2 == 1, below, (below + above) / 2)


def _quantile(
    skip_nan: bool,
    largest_q: int,
    result: Array,
    a: Array,
    q: Array,
    axis: Axes = None,
    method: str = "linear",
) -> Array:
    """Methods: all but inverted_cdf, averaged_inverted_cdf and closest_observation."""
    name = "Quantiles" if largest_q == 1 else "Percentiles"
    fail_if(
        ~((q >= 0) & (q <= largest_q)),
        ValueError,
        f"{name} must be in the range [0, {largest_q}]",
    )
    rows, count = _sorted_rows(
        astype(a, np.result_type(a, result.dtype)), axis, skip_nan
    )
    q = reshaped(astype(q, float), q.shape + (1,) * (rows.ndim - 1)) / largest_q
    position = (count - 1) * q
    if method in _ROUNDINGS:
        return _pick(rows, _ROUNDINGS[method](position))
    if method == "midpoint":
        position = (np.floor(position) + np.ceil(position)) / 2
    elif method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        position = np.clip(
            count * q + (alpha + q * (1 - alpha - beta)) - 1, 0, count - 1
        )
    elif method != "linear":
        refuse_argument(np.quantile, f"method={method!r}")
    start = np.floor(position)
    below, above = _pick(rows, start), _pick(rows, np.minimum(start + 1, count - 1))
    t = position - start
    t = astype(t, rows.dtype) if number_kind(rows.dtype) == "f" else t
    gap = above - below
    return np.where(t >= 0.5, above - gap * (1 - t), below + gap * t)


for _prefix in ("", "nan"):
    for _name, _definition in (
        ("mean", _mean),
        ("var", _variance),
        ("std", _deviation),
    ):
        defines(
            getattr(np, _prefix + _name), arrays="a where mean", weak="ddof correction"
        )(partial(_definition, bool(_prefix)))
    defines(getattr(np, f"{_prefix}median"), operands="a", ignore="overwrite_input")(
        partial(_median, bool(_prefix))
    )
    for _name, _largest_q in (("quantile", 1), ("percentile", 100)):
        defines(getattr(np, _prefix + _name), arrays="a q", ignore="overwrite_input")(
            partial(_quantile, bool(_prefix), _largest_q)
        )


@defines(np.histogram, arrays="a weights")
def histogram(
    result: Any,
    a: Array,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Array = None,
) -> tuple[Array, Array]:
    """The edges must be fixed: give them as ``bins``, or give ``range``."""
    if isinstance(bins, str) or (not np.ndim(bins) and range is None):
        refuse(
            "np.histogram cannot be batched with edges that depend on the data",
            "Give the edges as bins=, or a number of bins and range=(low, high). For "
            "each item's own range, scale it first: (a - a.min()) / np.ptp(a).",
        )
    edges, values = result[1], a.ravel()[:, None]
    inside = (values >= edges[:-1]) & (values < edges[1:])
    inside[:, -1:] |= values == edges[-1]
    counts = (
        inside if weights is None else np.where(inside, weights.reshape(-1, 1), 0)
    ).sum(0)
    return counts / np.diff(edges) / counts.sum() if density else counts, edges


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Array:
    """Needs ``minlength``. An item with a value that reaches it fails."""
    x, length = as_array(x), operator.index(minlength)
    if (known := known_value(x)) is not None:
        length = len(np.bincount(known, minlength=length))
    elif not length:
        refuse(
            "the length of what np.bincount returns differs from item to item",
            "Give a minlength that is above every value.",
        )
    model = np.bincount(stand_in(x), map_matrices(stand_in, weights))
    fail_if(x < 0, ValueError, "np.bincount takes no negative values")
    fail_if(x >= length, ValueError, "np.bincount needs values below minlength here")
    counted = 1 if weights is None else astype(weights, model.dtype)[:, None]
    return np.where(x[:, None] == np.arange(length), counted, 0).sum(0)
