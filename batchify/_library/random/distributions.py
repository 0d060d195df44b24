"""The methods of `np.random.Generator` that draw numbers from a named distribution."""

from typing import Any

import numpy as np

from batchify._ir import attainable
from batchify._library.random.rejection import (
    binomial_draws,
    log_gamma_draws,
    poisson_draws,
)
from batchify._library.random.stream import (
    StreamReader,
    floats,
    non_negative,
    positive,
    precision_of,
    shape_of_draws,
    whole_numbers,
)
from batchify._library.scipy.special.elementary import softmax
from batchify._library.textbook import sampling
from batchify._tracing import as_matrix, cast, current_trace, fail_if

_LARGEST_MEAN = 2.0**63 - 10 * 2.0**31.5  # So that a count fits into 64 bits.


class Distributions(StreamReader):
    __slots__ = ()

    def random(self, size: Any = None, dtype: Any = float, out: Any = None) -> Any:
        return floats(self._uniform(shape_of_draws(size, out), dtype), size, out)

    def standard_normal(
        self, size: Any = None, dtype: Any = float, out: Any = None
    ) -> Any:
        return floats(self._normal(shape_of_draws(size, out), dtype), size, out)

    def standard_exponential(
        self, size: Any = None, dtype: Any = float, method: str = "zig", out: Any = None
    ) -> Any:
        return floats(self._exponential(shape_of_draws(size, out), dtype), size, out)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        low = cast(low, float)
        width = cast(high, float) - low
        fail_if(~np.isfinite(width), OverflowError, "high - low exceeds valid bounds")
        width = non_negative(width, "high - low")
        return floats(low + width * self._uniform(shape_of_draws(size, width)), size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        loc, scale = cast(loc, float), non_negative(scale, "scale")
        standard = self._normal(shape_of_draws(size, loc, scale))
        return floats(loc + scale * standard, size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return floats(np.exp(self.normal(mean, sigma, size)), size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        scale = non_negative(scale, "scale")
        return floats(scale * self._exponential(shape_of_draws(size, scale)), size)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        loc, scale = cast(loc, float), non_negative(scale, "scale")
        u, v = self._tries(shape_of_draws(size, loc, scale))(0)
        return floats(loc + scale * np.log(u / v), size)

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        loc, scale = cast(loc, float), non_negative(scale, "scale")
        u, _ = self._tries(shape_of_draws(size, loc, scale))(0)
        return floats(loc + scale * np.log(u / (1 - u)), size)

    def _log_gamma(self, a: Any, shape: tuple[int, ...]) -> Any:
        return log_gamma_draws(a, self._tries(shape))

    def standard_gamma(
        self, shape: Any, size: Any = None, dtype: Any = float, out: Any = None
    ) -> Any:
        a = non_negative(shape, "shape")
        log = self._log_gamma(a, shape_of_draws(size, a, out))
        return floats(cast(np.exp(log), precision_of(dtype)), size, out)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        a, scale = non_negative(shape, "shape"), non_negative(scale, "scale")
        log = self._log_gamma(a, shape_of_draws(size, a, scale))
        return floats(scale * np.exp(log), size)

    def chisquare(self, df: Any, size: Any = None) -> Any:
        return self.gamma(positive(df, "df") / 2, 2.0, size)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        half = positive(df, "df") / 2
        shape = shape_of_draws(size, half)
        spread = np.sqrt(half) * np.exp(-0.5 * self._log_gamma(half, shape))
        return floats(spread * self._normal(shape), size)

    def _log_odds(self, a: Any, b: Any, size: Any) -> Any:
        """The logit of a beta draw."""
        shape = shape_of_draws(size, a, b)
        return self._log_gamma(a, shape) - self._log_gamma(b, shape)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        log_odds = self._log_odds(positive(a, "a"), positive(b, "b"), size)
        return floats(np.exp(-np.logaddexp(0, -log_odds)), size)

    def f(self, dfnum: Any, dfden: Any, size: Any = None) -> Any:
        m, n = positive(dfnum, "dfnum"), positive(dfden, "dfden")
        return floats(n / m * np.exp(self._log_odds(m / 2, n / 2, size)), size)

    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        alpha = non_negative(alpha, "alpha")
        if alpha.ndim != 1:
            raise ValueError("alpha must be a vector")
        shares = softmax(self._log_gamma(alpha, shape_of_draws(size) + alpha.shape), -1)
        return np.where(alpha == 0, 0, shares)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        mean = cast(lam, float)
        fail_if(~(mean >= 0), ValueError, "lam < 0 or lam is NaN")
        fail_if(mean > _LARGEST_MEAN, ValueError, "lam value too large")
        draws = poisson_draws(mean, self._tries(shape_of_draws(size, mean)))
        return whole_numbers(draws, size)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        n, p = _trials(n), _probability(p, "p")
        draws = binomial_draws(n, p, self._tries(shape_of_draws(size, n, p)))
        return whole_numbers(draws, size)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        p = positive(_probability(p, "p"), "p")
        return self.poisson(self.gamma(positive(n, "n"), (1 - p) / p, size), size)

    def geometric(self, p: Any, size: Any = None) -> Any:
        p = positive(_probability(p, "p"), "p")
        waits = self._exponential(shape_of_draws(size, p)) / -np.log1p(-p)
        return whole_numbers(cast(np.minimum(waits, _LARGEST_MEAN), np.int64) + 1, size)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        n, p = _trials(n), _probability(pvals, "pvals")
        if not p.ndim or not p.shape[-1]:
            raise ValueError("pvals must have a last axis that is not empty")
        # As in NumPy, the last probability is what the others leave.
        p = p[..., :-1]
        slack = attainable(1e-12, p.shape[-1])
        fail_if(p.sum(-1) > 1 + slack, ValueError, "sum(pvals[:-1]) > 1.0")
        left = 1 - (np.cumsum(p, -1) - p)
        shares = np.where(p < left, p / left, p > 0)
        shape = shape_of_draws(size, n, p.sum(-1))
        draw = current_trace().enter(sampling.multinomial)
        return draw(self.binomial, np.broadcast_to(n, shape), shares)


def _trials(n: Any) -> Any:
    n = as_matrix(n)
    if n.shape and n.dtype.kind not in "biu":
        raise TypeError(f"Cannot cast the numbers of trials from {n.dtype} to int64")
    fail_if(np.logical_not(n > -1), ValueError, "n < 0")
    return cast(n, np.int64)


def _probability(p: Any, name: str) -> Any:
    p = cast(p, float)
    message = f"{name} < 0, {name} > 1 or {name} is NaN"
    fail_if(~((p >= 0) & (p <= 1)), ValueError, message)
    return p
