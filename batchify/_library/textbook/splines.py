"""The twins of ``CubicSpline`` and of SciPy's other piecewise polynomials."""

import math
from typing import Any

import numpy as np

from batchify._ir import attainable
from batchify._library.numpy.ragged_rows import elementwise_by_row
from batchify._library.scipy.options import is_ragged, refuse_option
from batchify._library.twins import Fields, Twin, twin_of, with_fields


@twin_of("scipy.interpolate.PPoly")
class PPoly(Twin):
    """``c[k, i]`` is for the interval from ``x[i]``, with the highest power first."""

    _static_fields = ("extrapolate", "axis")
    _advice = (
        "Of values that differ between items, make a CubicSpline. It can be called, "
        "and has derivative, antiderivative and integrate. For a root, use brentq."
    )
    c: Any
    x: Any
    extrapolate: Any
    axis: int

    @staticmethod
    def _fields_of(real: Any) -> Fields:
        return {name: getattr(real, name) for name in ("c", "x", "extrapolate", "axis")}

    @staticmethod
    def _real_from(real_class: Any, fields: Fields) -> Any:
        c = np.array(fields["c"], np.result_type(fields["c"], float), order="C")
        x = np.array(fields["x"], float)
        return real_class.construct_fast(c, x, fields["extrapolate"], fields["axis"])

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        if is_ragged(x) and self.axis == 0:
            return elementwise_by_row(lambda row: self(row, nu, extrapolate), x)
        if nu < 0:
            raise ValueError("Order of derivative cannot be negative")
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        x, first, last = np.array(x, float), self.x[0], self.x[-1]
        if extrapolate == "periodic":
            x = first + (x - first) % (last - first)
        sign = 1.0 if first < last else -1.0
        piece = np.searchsorted(sign * self.x, sign * x, side="right") - 1
        piece = np.clip(piece, 0, len(self.x) - 2)
        spread = x.shape + (1,) * (self.c.ndim - 2)
        offset = np.reshape(x - self.x[piece], spread)
        y = _horner(_derived(self.c[:, piece], nu), offset)
        is_defined = x == x
        if not extrapolate:
            is_defined = (sign * first <= sign * x) & (sign * x <= sign * last)
        y = np.where(np.reshape(is_defined, spread), y, np.nan)
        axes = np.arange(x.ndim)
        return np.moveaxis(y, axes.tolist(), (axes + self.axis).tolist())

    def _with(self, c: Any, extrapolate: Any) -> Any:
        fields = {**vars(self), "c": c, "extrapolate": extrapolate}
        return with_fields(type(self), fields)

    def derivative(self, nu: int = 1) -> Any:
        if nu < 0:
            return self.antiderivative(-nu)
        return self._with(_derived(self.c, nu), self.extrapolate)

    def antiderivative(self, nu: int = 1) -> Any:
        if nu <= 0:
            return self.derivative(-nu)
        c, widths = self.c, _column(np.diff(self.x), self.c[0])
        for _ in range(int(nu)):
            c = c / _column(np.arange(len(c), 0, -1), c)
            areas = _horner(c, widths) * widths
            before = np.concatenate([np.zeros_like(areas[:1]), areas[:-1].cumsum(0)])
            c = np.concatenate([c, before[None]])
        return self._with(c, self.extrapolate != "periodic" and self.extrapolate)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        area, first, last = self.antiderivative(), self.x[0], self.x[-1]
        if extrapolate != "periodic":
            return np.array(area(b, 0, extrapolate) - area(a, 0, extrapolate))
        laps, rests = np.divmod(np.array([a, b]) - first, last - first)
        rest = area(first + rests[1], 0, True) - area(first + rests[0], 0, True)
        return np.array((laps[1] - laps[0]) * area(last) + rest)


def _column(vector: Any, like: Any) -> Any:
    """`vector`, to be broadcast along the first axis of `like`."""
    return vector.reshape(-1, *[1] * (like.ndim - 1))


def _horner(c: Any, x: Any) -> Any:
    total = c[0] * np.ones_like(x)
    for coefficient in c[1:]:
        total = total * x + coefficient
    return total


def _derived(c: Any, nu: int) -> Any:
    if nu >= len(c):
        return np.zeros_like(c[:1])
    factors = [math.perm(power, int(nu)) for power in range(len(c) - 1, nu - 1, -1)]
    return c[: len(c) - nu] * _column(np.array(factors, float), c)


@twin_of("scipy.interpolate.CubicHermiteSpline")
class CubicHermiteSpline(PPoly):
    def __init__(
        self, x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None
    ) -> None:
        if np.shape(y) != np.shape(dydx):
            raise ValueError("The shapes of `y` and `dydx` must be identical.")
        slopes = _samples(x, dydx, axis)[1]
        self._fit(*_samples(x, y, axis), slopes, axis, extrapolate)

    def _fit(self, x: Any, y: Any, slopes: Any, axis: int, extrapolate: Any) -> None:
        widths = _column(np.diff(x), y)
        chords = np.diff(y, axis=0) / widths
        bend = (slopes[:-1] + slopes[1:] - 2 * chords) / widths
        square = (chords - slopes[:-1]) / widths - bend
        self.c, self.x = np.stack([bend / widths, square, slopes[:-1], y[:-1]]), x
        if extrapolate != "periodic":
            extrapolate = extrapolate is None or bool(extrapolate)
        self.extrapolate, self.axis = extrapolate, axis % y.ndim


@twin_of("scipy.interpolate.PchipInterpolator")
class PchipInterpolator(CubicHermiteSpline):
    __init__ = None  # Only SciPy's own can make one.


@twin_of("scipy.interpolate.Akima1DInterpolator")
class Akima1DInterpolator(CubicHermiteSpline):
    __init__ = None


@twin_of("scipy.interpolate.CubicSpline")
class CubicSpline(CubicHermiteSpline):
    def __init__(
        self,
        x: Any,
        y: Any,
        axis: int = 0,
        bc_type: Any = "not-a-knot",
        extrapolate: Any = None,
    ) -> None:
        x, y = _samples(x, y, axis)
        widths = np.diff(x)
        chords = np.diff(y, axis=0) / _column(widths, y)
        if isinstance(bc_type, str) and bc_type == "periodic":
            slack = attainable(1e-15, 4)
            if not np.allclose(y[0], y[-1], rtol=slack, atol=slack):
                raise ValueError("The first and last `y` must be identical.")
            slopes = _periodic_slopes(widths, chords)
            extrapolate = "periodic" if extrapolate is None else extrapolate
        else:
            ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
            if len(ends) != 2:
                raise ValueError("`bc_type` must contain 2 elements.")
            slopes = _slopes(widths, chords, *ends)
        self._fit(x, y, slopes, axis, extrapolate)


def _samples(x: Any, y: Any, axis: int) -> tuple[Any, Any]:
    """Both in double precision, with the samples of `y` along its first axis."""
    if is_ragged(x) or is_ragged(y):
        fix = "Give all items the same number of knots."
        refuse_option("scipy.interpolate.CubicSpline", "ragged data", fix)
    if np.iscomplexobj(x):
        raise ValueError("`x` must contain real values.")
    x, y = np.array(x, float), np.array(y, complex if np.iscomplexobj(y) else float)
    y = np.moveaxis(y, axis % y.ndim, 0)
    if x.ndim != 1 or len(x) < 2 or len(x) != len(y):
        raise ValueError("`x` must be a vector of at least 2, one for each `y`.")
    if not (np.isfinite(x).all() & np.isfinite(y).all()):
        raise ValueError("`x` and `y` must contain only finite values.")
    if (np.diff(x) <= 0).any():
        raise ValueError("`x` must be strictly increasing sequence.")
    return x, y


def _inner_rows(before: Any, after: Any, left: Any, right: Any) -> list[Any]:
    """The equations that make the second derivative continuous at knots.

    Each lies between intervals of the widths `before` and `after`, whose chords have
    the slopes `left` and `right`. The unknowns are the slopes at the knots.
    """
    known = 3 * (_column(after, left) * left + _column(before, left) * right)
    return [after, 2 * (before + after), before, known]


def _end_row(end: Any, widths: Any, chords: Any, way: int, is_alone: bool) -> list[Any]:
    """The factors of the slopes at an end and next to it, and what they add up to.

    `widths` and `chords` start at that end, and `way` is the direction from it.
    """
    if isinstance(end, str):
        if end == "not-a-knot":
            if len(widths) == 1:
                return [1.0, 0.0, chords[0]]
            if is_alone:  # Both ends would give one equation, so it is a parabola.
                return [1.0, 1.0, 2 * chords[0]]
            near, far = widths[0], widths[1]
            known = (3 * near + 2 * far) * far * chords[0] + near**2 * chords[1]
            return [far, near + far, known / (near + far)]
        if end not in ("clamped", "natural"):
            raise ValueError(f"bc_type={end} is not allowed.")
        end = 1 if end == "clamped" else 2, np.zeros(chords.shape[1:])
    order, value = end
    if order not in (1, 2) or np.shape(value) != chords.shape[1:]:
        raise ValueError(
            "An end needs the order 1 or 2, and a value shaped as one `y`."
        )
    if order == 1:
        return [1.0, 0.0, np.asarray(value)]
    return [2.0, 1.0, 3 * chords[0] - way * np.asarray(value) * widths[0] / 2]


def _slopes(widths: Any, chords: Any, start: Any, end: Any) -> Any:
    are_free = [isinstance(each, str) and each == "not-a-knot" for each in (start, end)]
    is_alone = len(widths) == 2 and all(are_free)
    own, next_, known = _end_row(start, widths, chords, 1, is_alone)
    first = [0.0, own, next_, known]
    own, next_, known = _end_row(end, widths[::-1], chords[::-1], -1, is_alone)
    last = [next_, own, 0.0, known]
    inner = _inner_rows(widths[:-1], widths[1:], chords[:-1], chords[1:])
    rows = zip(first, inner, last, strict=True)
    return _tridiagonal(*[np.concatenate([[a], b, [c]]) for a, b, c in rows])


def _periodic_slopes(widths: Any, chords: Any) -> Any:
    """The slope at the ends stays an unknown, until its own equation gives it."""
    if len(widths) == 1:
        return np.concatenate([chords, chords])
    zero = np.zeros(chords.shape[1:])
    fixed = _slopes(widths, chords, (1, zero), (1, zero))
    response = _slopes(widths, np.zeros(len(widths)), (1, 1.0), (1, 1.0))
    below, middle, above, known = [
        row[0] for row in _inner_rows(widths[-1:], widths[:1], chords[-1:], chords[:1])
    ]
    slope = (known - below * fixed[-2] - above * fixed[1]) / (
        middle + below * response[-2] + above * response[1]
    )
    return fixed + _column(response, fixed) * slope


def _tridiagonal(below: Any, middle: Any, above: Any, known: Any) -> Any:
    """Thomas's algorithm. A spline's equations need no pivoting."""
    n = len(middle)
    pivots, x = middle.copy(), known.copy()
    for i in range(1, n):
        pivots[i] = middle[i] - below[i] * above[i - 1] / pivots[i - 1]
    for i in range(1, n):
        x[i] = known[i] - below[i] / pivots[i - 1] * x[i - 1]
    slopes = x / _column(pivots, x)
    for i in range(n - 2, -1, -1):
        slopes[i] = (x[i] - above[i] * slopes[i + 1]) / pivots[i]
    return slopes
