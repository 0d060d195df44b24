"""The gamma, beta, t and F distributions: tails, densities and quantiles.

The derivative of a distribution function by its point is the density. That by a shape
has no closed form, and comes from the algorithm, in forward mode.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from batchify._ir import keeping_doubles
from batchify._library.derivatives import (
    derivative_order,
    partial_derivative,
    stopped,
    with_rule,
)
from batchify._library.numpy.linalg.operands import Matrix
from batchify._library.scipy.special.fractions import beta_tail, gamma_tail
from batchify._library.scipy.special.gamma import betaln
from batchify._library.scipy.special.normal import ndtr, ndtri
from batchify._library.scipy.special.quantiles import (
    log_gamma_quantile,
    logit_beta_quantile,
)
from batchify._library.scipy.special.stirling import (
    log_beta_kernel,
    log_gamma,
    log_gamma_kernel,
    log_rising,
)
from batchify._tracing import Function, cast


class Law(NamedTuple):
    """Functions of the shapes, and then of a point or of both tails' probabilities."""

    tails: Function  # The lower and the upper one.
    density: Function
    quantile: Function

    @keeping_doubles()
    def probability(self, shapes: Sequence[Matrix], x: Matrix, upper: bool) -> Matrix:
        def rule(_: Matrix, dx: Matrix, *tangents: Matrix) -> Matrix:
            along = self.density(*shapes, x) * dx
            by_shapes = self.change(shapes, tangents, x, upper)
            return by_shapes - along if upper else by_shapes + along

        return with_rule(self.tails(*shapes, x)[upper], [x, *shapes], rule)

    @keeping_doubles()
    def inverse(self, shapes: Sequence[Matrix], p: Matrix, upper: bool) -> Matrix:
        def rule(x: Matrix, dp: Matrix, *tangents: Matrix) -> Matrix:
            rest = dp - self.change(shapes, tangents, x, upper)
            return (-rest if upper else rest) / self.density(*shapes, x)

        value = self.quantile(*shapes, *((1 - p, p) if upper else (p, 1 - p)))
        return with_rule(value, [p, *shapes], rule)

    @keeping_doubles()
    def change(
        self,
        shapes: Sequence[Matrix],
        tangents: Sequence[Matrix],
        x: Matrix,
        upper: bool,
    ) -> Matrix:
        """Of a tail's probability at `x`, for these tangents of the shapes."""
        slope = partial(
            partial_derivative, lambda *a: self.tails(*a)[upper], [*shapes, x]
        )
        # Outside the range of the shapes the tails are constants, with no true slope.
        one = np.where(_are_usual(*shapes), 1, np.nan)
        cusp: Matrix = 0
        if derivative_order():
            # Where the support ends with a jump, the slope's own slope by `x` is
            # infinite. This root is 0, and says so.
            is_at_an_end = np.minimum(*self.tails(*shapes, x)) == 0
            jumps = is_at_an_end & (self.density(*shapes, x) > 1e-200)
            cusp = np.where(jumps, np.sqrt(x - stopped(x)), 0)
        return sum(
            (one * found + cusp) * tangent
            for i, tangent in enumerate(tangents)
            if (found := slope(i)) is not None
        )


def _are_usual(*shapes: Matrix) -> Matrix:
    return math.prod((x > 0) & (x < np.inf) for x in shapes) != 0


def _both_tails(
    algorithm: Function,
    operands: Sequence[Matrix],
    *,
    is_none: Matrix,
    is_all: Matrix,
    is_valid: Matrix,
) -> tuple[Matrix, Matrix]:
    """`is_none` and `is_all` say where the lower tail is 0 and 1 without any work."""
    *others, last = operands
    # With a NaN, the algorithm takes no steps.
    needed = np.where(is_valid & ~(is_none | is_all), last, np.nan)
    log_tail, is_lower = algorithm(*others, needed)
    log_tail = np.where(is_none | is_all, -np.inf, np.minimum(log_tail, 0))
    log_tail = np.where(is_valid & ~(is_none & is_all), log_tail, np.nan)
    is_lower = is_none | (is_lower & ~is_all)
    near, far = np.exp(log_tail), 0 - np.expm1(log_tail)
    return np.where(is_lower, near, far), np.where(is_lower, far, near)


def _log_quantile(
    algorithm: Function, shapes: Sequence[Matrix], p: Matrix, q: Matrix
) -> Matrix:
    is_valid = _are_usual(*shapes) & (p >= 0) & (q >= 0)
    inner = np.where(is_valid & (p > 0) & (q > 0), p, np.nan)
    u = algorithm(*shapes, inner, q)
    u = np.where(p == 0, -np.inf, np.where(q == 0, np.inf, u))
    return np.where(is_valid, u, np.nan)


def _gamma_tails(a: Matrix, x: Matrix) -> tuple[Matrix, Matrix]:
    return _both_tails(
        gamma_tail,
        [a, x],
        is_none=(x == 0) | (a == np.inf),
        is_all=(a == 0) | (x == np.inf),
        is_valid=(a >= 0) & (x >= 0),
    )


def _gamma_density(a: Matrix, x: Matrix) -> Matrix:
    inner = np.exp(log_gamma_kernel(a, x) - np.log(x))
    at_zero = x ** (a - 1) * np.exp(-x - log_gamma(a))
    return np.where(x == 0, at_zero, np.where(x == np.inf, 0, inner))


def _beta_tails(a: Matrix, b: Matrix, x: Matrix, y: Matrix) -> tuple[Matrix, Matrix]:
    is_inner = (x > 0) & (y > 0)
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (y >= 0)
    return _both_tails(
        beta_tail,
        [a, b, x, y],
        is_none=(x == 0) | (is_inner & ((b == 0) | (a == np.inf))),
        is_all=(y == 0) | (is_inner & ((a == 0) | (b == np.inf))),
        is_valid=is_valid & (a + b > 0) & (np.minimum(a, b) < np.inf),
    )


@keeping_doubles()
def beta_density(a: Matrix, b: Matrix, x: Matrix) -> Matrix:
    inner = np.exp(log_beta_kernel(a, b, x, 1 - x) - np.log(x * (1 - x)))
    at_an_end = x ** (a - 1) * (1 - x) ** (b - 1)
    at_an_end = at_an_end * np.exp(np.minimum(-betaln(a, b), 700))  # Not 0 * inf.
    return np.where((x == 0) | (x == 1), at_an_end, inner)


def _beta_quantile(a: Matrix, b: Matrix, p: Matrix, q: Matrix) -> Matrix:
    u = _log_quantile(logit_beta_quantile, [a, b], p, q)
    odds = np.exp(-abs(u))
    return np.where(u < 0, odds, 1) / (1 + odds)


def _shares(odds: Matrix) -> tuple[Matrix, Matrix]:
    """The probability with those odds and its complement, each with all its digits."""
    return np.where(odds > 1, 1 / (1 + 1 / odds), odds / (1 + odds)), 1 / (1 + odds)


def _t_tails(df: Matrix, t: Matrix) -> tuple[Matrix, Matrix]:
    """``t² / (df + t²)`` has the beta distribution."""
    half = np.where(df > 0, df / 2, np.nan)
    inside, outside = _beta_tails(cast(0.5, float), half, *_shares(t * t / df))
    lower, upper = (
        np.where(side < 0, outside / 2, 0.5 + inside / 2) for side in (t, -t)
    )
    if derivative_order() > 1:  # The square has hidden the slope at 0.
        rise = t * _t_density(df, 0.0)
        lower = np.where(t * t == 0, 0.5 + rise, lower)
        upper = np.where(t * t == 0, 0.5 - rise, upper)
    is_normal = df == np.inf
    return np.where(is_normal, ndtr(t), lower), np.where(is_normal, ndtr(-t), upper)


def _t_density(df: Matrix, t: Matrix) -> Matrix:
    log = log_rising(df / 2, 0.5) - (df + 1) / 2 * np.log1p(t * t / df)
    normal = np.exp(-t * t / 2) / math.sqrt(2 * math.pi)
    return np.where(df == np.inf, normal, np.exp(log) / np.sqrt(math.pi * df))


def _t_quantile(df: Matrix, p: Matrix, q: Matrix) -> Matrix:
    outside, shapes = 2 * np.minimum(p, q), [cast(0.5, float), df / 2]
    u = _log_quantile(logit_beta_quantile, shapes, 1 - outside, outside)
    size = np.where(df == np.inf, -ndtri(outside / 2), np.sqrt(df) * np.exp(u / 2))
    return np.where(p < q, -size, size)


def _f_tails(m: Matrix, n: Matrix, x: Matrix) -> tuple[Matrix, Matrix]:
    odds = np.where(_are_usual(m, n) & (x >= 0), m * x / n, np.nan)
    return _beta_tails(m / 2, n / 2, *_shares(odds))


def _f_density(m: Matrix, n: Matrix, x: Matrix) -> Matrix:
    share, rest = _shares(m * x / n)
    inner = np.exp(log_beta_kernel(m / 2, n / 2, share, rest) - np.log(x))
    at_zero = beta_density(m / 2, n / 2, share) * rest * rest * m / n
    return np.where(x == 0, at_zero, np.where(x == np.inf, 0, inner))


def _f_quantile(m: Matrix, n: Matrix, p: Matrix, q: Matrix) -> Matrix:
    u = _log_quantile(logit_beta_quantile, [m / 2, n / 2], p, q)
    return n / m * np.exp(u)


GAMMA = Law(
    _gamma_tails,
    _gamma_density,
    lambda a, p, q: np.exp(_log_quantile(log_gamma_quantile, [a], p, q)),
)
BETA = Law(lambda a, b, x: _beta_tails(a, b, x, 1 - x), beta_density, _beta_quantile)
STUDENT = Law(_t_tails, _t_density, _t_quantile)
FISHER = Law(_f_tails, _f_density, _f_quantile)
