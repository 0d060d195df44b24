"""The public methods of a distribution of one variable.

SciPy's public methods pick out the elements with good parameters that lie in the
support, and hand those to formulas such as ``_pdf``. We trace the same formulas on all
elements, and select afterwards.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from batchify._library.numpy.linalg.operands import Matrix
from batchify._library.random.generator import TracedGenerator
from batchify._library.random.stream import shape_of_draws
from batchify._tracing import as_matrix, cast, fail_if, refuse


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _Law(NamedTuple):
    """Parameters, whether they are allowed, and the support before it is shifted."""

    shapes: list[Matrix]
    loc: Matrix
    scale: Matrix
    is_valid: Matrix
    low: Any
    high: Any


class Univariate:
    """What continuous and discrete distributions share.

    Args:
        dist: SciPy's distribution, with private methods that take traced values.
    """

    def __init__(self, dist: Any) -> None:
        self._dist = dist

    def _freeze(self, *args: Any, **kwds: Any) -> tuple[Arguments, dict[str, Any]]:
        """What a frozen distribution passes to each method, and its attributes."""
        self._dist._parse_args(*args, **kwds)
        return Arguments(args, kwds), {"args": args, "kwds": kwds, "dist": self._dist}

    def _law(self, args: tuple[Any, ...], kwds: dict[str, Any]) -> _Law:
        shapes, loc, scale = self._dist._parse_args(*args, **kwds)
        *shapes, loc, scale = map(self._array, (*shapes, loc, scale))
        is_valid = np.logical_and(self._dist._argcheck(*shapes), scale > 0)
        return _Law(shapes, loc, scale, is_valid, *self._dist._get_support(*shapes))

    def _array(self, obj: Any) -> Matrix:
        """As `np.asarray`, after which a Python number is no longer weak."""
        x = as_matrix(obj)
        if x.dtype.kind == "c":
            refuse("its arguments must be real", "Pass the real part.")
        return cast(x, x.dtype)

    def _within(
        self, formula: Callable[..., Any], x: Matrix, is_inside: Matrix, law: _Law
    ) -> Matrix:
        """Elsewhere the formula gets NaN, which ends any iteration at once."""
        x = np.where(is_inside & law.is_valid, x, np.nan)
        return formula(x, *law.shapes)

    def _result(self, value: Matrix, is_valid: Matrix) -> Matrix:
        return cast(np.where(is_valid, value, np.nan), np.float64)[()]

    def _probability(
        self, name: str, x: Any, law: _Law, below: float, above: float
    ) -> Matrix:
        """A cumulative function, given its values on either side of the support."""
        raise NotImplementedError

    def _quantile(self, name: str, q: Any, law: _Law, ends: tuple[Any, Any]) -> Matrix:
        """`ends` are the standard quantiles for 0 and for 1."""
        q = self._array(q)
        inner = self._within(getattr(self._dist, name), q, (q > 0) & (q < 1), law)
        x = np.where(q == 0, ends[0], np.where(q == 1, ends[1], cast(inner, float)))
        return self._result(x * law.scale + law.loc, law.is_valid & (q >= 0) & (q <= 1))

    def _ends(self, law: _Law) -> tuple[Any, Any]:
        return law.low, law.high

    def cdf(self, x: Any, /, *args: Any, **kwds: Any) -> Matrix:
        return self._probability("_cdf", x, self._law(args, kwds), 0, 1)

    def logcdf(self, x: Any, /, *args: Any, **kwds: Any) -> Matrix:
        return self._probability("_logcdf", x, self._law(args, kwds), -np.inf, 0)

    def sf(self, x: Any, /, *args: Any, **kwds: Any) -> Matrix:
        return self._probability("_sf", x, self._law(args, kwds), 1, 0)

    def logsf(self, x: Any, /, *args: Any, **kwds: Any) -> Matrix:
        return self._probability("_logsf", x, self._law(args, kwds), 0, -np.inf)

    def ppf(self, q: Any, /, *args: Any, **kwds: Any) -> Matrix:
        law = self._law(args, kwds)
        return self._quantile("_ppf", q, law, self._ends(law))

    def isf(self, q: Any, /, *args: Any, **kwds: Any) -> Matrix:
        law = self._law(args, kwds)
        return self._quantile("_isf", q, law, self._ends(law)[::-1])

    def median(self, *args: Any, **kwds: Any) -> Matrix:
        return self.ppf(0.5, *args, **kwds)

    def interval(self, confidence: Any, /, *args: Any, **kwds: Any) -> Any:
        mass = self._array(confidence)
        message = "alpha must be between 0 and 1 inclusive"
        fail_if((mass < 0) | (mass > 1), ValueError, message)
        return tuple(self.ppf(q / 2, *args, **kwds) for q in (1.0 - mass, 1.0 + mass))

    def _moment(self, name: str, law: _Law) -> Any:
        """The mean, "m", or the variance, "v", before it is shifted and scaled."""
        options = {"moments": name} if self._dist._stats_has_moments else {}
        moment = self._dist._stats(*law.shapes, **options)["mv".index(name)]
        if moment is not None:
            return moment
        if name == "m":
            return self._dist._munp(1, *law.shapes)
        mean = self._moment("m", law)
        variance = self._dist._munp(2, *law.shapes) - mean**2
        return np.where(np.isinf(mean), np.inf, variance)

    def mean(self, *args: Any, **kwds: Any) -> Matrix:
        law = self._law(args, kwds)
        return self._result(self._moment("m", law) * law.scale + law.loc, law.is_valid)

    def var(self, *args: Any, **kwds: Any) -> Matrix:
        law = self._law(args, kwds)
        variance = self._moment("v", law) * law.scale * law.scale
        return self._result(variance, law.is_valid & (law.loc == law.loc))

    def std(self, *args: Any, **kwds: Any) -> Matrix:
        return np.sqrt(self.var(*args, **kwds))

    def _draw(self, args: tuple[Any, ...], kwds: dict[str, Any], count: int) -> Any:
        """`count` parameters may come by position, and then the size."""
        rng, size = kwds.pop("random_state"), kwds.pop("size", None)
        args, size = args[:count], args[count] if len(args) > count else size
        if not isinstance(rng, TracedGenerator):
            refuse("random_state must be a Generator argument of the function", "")
        law = self._law(args, kwds)
        is_valid = np.logical_and(self._dist._argcheck(*law.shapes), law.scale >= 0)
        fail_if(~is_valid, ValueError, "Domain error in arguments.")
        shape = shape_of_draws(size, *law.shapes, law.loc, law.scale)
        draws = self._dist._rvs(*law.shapes, size=shape, random_state=rng)
        return draws * law.scale + law.loc


class Continuous(Univariate):
    def _standard(self, x: Any, law: _Law) -> Matrix:
        return cast((self._array(x) - law.loc) / law.scale, np.float64)

    def _probability(
        self, name: str, x: Any, law: _Law, below: float, above: float
    ) -> Matrix:
        z = self._standard(x, law)
        is_below, is_above = z <= law.low, z >= law.high
        inner = self._within(getattr(self._dist, name), z, ~(is_below | is_above), law)
        value = np.where(is_below, below, np.where(is_above, above, inner))
        return self._result(value, law.is_valid & (z == z))

    def pdf(self, x: Any, /, *args: Any, **kwds: Any) -> Matrix:
        law = self._law(args, kwds)
        z = self._standard(x, law)
        is_inside = self._dist._support_mask(z, *law.shapes)
        inner = self._within(self._dist._pdf, z, is_inside, law) / law.scale
        return self._result(np.where(is_inside, inner, 0), law.is_valid & (z == z))

    def logpdf(self, x: Any, /, *args: Any, **kwds: Any) -> Matrix:
        law = self._law(args, kwds)
        z = self._standard(x, law)
        is_inside = self._dist._support_mask(z, *law.shapes)
        inner = self._within(self._dist._logpdf, z, is_inside, law) - np.log(law.scale)
        value = np.where(is_inside, inner, -np.inf)
        return self._result(value, law.is_valid & (z == z))

    def support(self, *args: Any, **kwds: Any) -> Any:
        law = self._law(args, kwds)
        ends = (end * law.scale + law.loc for end in (law.low, law.high))
        return tuple(self._result(end, law.is_valid) for end in ends)

    def rvs(self, *args: Any, **kwds: Any) -> Matrix:
        return self._draw(args, kwds, self._dist.numargs + 2)


class Discrete(Univariate):
    def _ends(self, law: _Law) -> tuple[Any, Any]:
        return law.low - 1, law.high

    def _probability(
        self, name: str, x: Any, law: _Law, below: float, above: float
    ) -> Matrix:
        k = self._array(x) - law.loc
        is_below, is_above = (k < law.low) | (k == -np.inf), k >= law.high
        inner = self._within(getattr(self._dist, name), k, ~(is_below | is_above), law)
        inner = inner if name.startswith("_log") else np.clip(inner, 0, 1)
        value = np.where(is_below, below, np.where(is_above, above, inner))
        # SciPy's logcdf alone is 0 above the support for any parameters.
        is_valid = law.is_valid | (is_above & (name == "_logcdf"))
        return self._result(value, is_valid & (k == k))

    def _mass(self, formula: Any, x: Any, law: _Law, outside: float) -> Matrix:
        k = self._array(x) - law.loc
        is_inside = (k >= law.low) & (k <= law.high) & (np.floor(k) == k)
        value = np.where(is_inside, self._within(formula, k, is_inside, law), outside)
        return self._result(value, law.is_valid & (k == k))

    def pmf(self, k: Any, /, *args: Any, **kwds: Any) -> Matrix:
        return np.clip(self._mass(self._dist._pmf, k, self._law(args, kwds), 0), 0, 1)

    def logpmf(self, k: Any, /, *args: Any, **kwds: Any) -> Matrix:
        return self._mass(self._dist._logpmf, k, self._law(args, kwds), -np.inf)

    def rvs(self, *args: Any, **kwds: Any) -> Matrix:
        draws = cast(self._draw(args, kwds, self._dist.numargs + 1), np.int64)
        return draws if draws.shape else draws.item()
