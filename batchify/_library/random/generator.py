"""What a function sees for a `np.random.Generator` argument."""

import math
import operator
from typing import Any

import numpy as np

from batchify._ir import ceil_div
from batchify._library.random.distributions import Distributions
from batchify._library.random.philox import joined, multiply_high
from batchify._library.random.stream import (
    array,
    non_negative,
    shape_of_draws,
    whole_numbers,
)
from batchify._library.textbook import sampling
from batchify._tracing import as_matrix, cast, current_trace, fail_if, refuse, wrap

_SMALL_POPULATION = 256  # A longer sort takes seconds to compile.
_STEPS_TO_DRAW_A_TIME = 100


class TracedGenerator(Distributions):
    """Has the methods of `np.random.Generator`."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.random.Generator, name):
            raise AttributeError(f"'Generator' object has no attribute {name!r}")
        methods = {*dir(TracedGenerator)} & {*dir(np.random.Generator)}
        public = sorted(each for each in methods if not each.startswith("_"))
        refuse(
            f"Generator.{name} cannot be batched",
            f"Build it from {', '.join(public)}, "
            "or draw outside the function and pass a batch in.",
        )

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        """Scales 128 bits to the range, so the bias is below 2**-64."""
        dtype = np.dtype(dtype)
        if dtype.kind not in "biu":
            raise TypeError(f"Unsupported dtype {dtype!r} for integers")
        low, high = (0, low) if high is None else (low, high)
        low, high = (x if type(x) is int else _whole(x) for x in (low, high))
        empty = low > high if endpoint else low >= high
        fail_if(empty, ValueError, "low > high" if endpoint else "low >= high")
        least, most = (
            (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        last = high if endpoint else high - 1
        fail_if(low < least, ValueError, f"low is out of bounds for {dtype}")
        fail_if(last > most, ValueError, f"high is out of bounds for {dtype}")
        first = cast(low, np.uint64)
        span = cast(last, np.uint64) - first + np.uint64(1)
        shape = shape_of_draws(size, span)
        a, b, c, d = self._blocks(math.prod(shape))
        top, bottom = joined(a, b).reshape(shape), joined(c, d).reshape(shape)
        # The offset is the highest word of the product ``(top, bottom) * span``. A span
        # of 0 stands for 2**64.
        middle = top * span
        carry = middle + multiply_high(bottom, span) < middle
        offset = np.where(span == 0, top, multiply_high(top, span) + carry)
        draws = (first + offset).astype(dtype)
        return draws[()] if size is None and not shape else array(draws)

    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: Any = 1e-8,
        *,
        method: str = "svd",
    ) -> Any:
        mean, cov = cast(mean, float), cast(cov, float)
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ValueError(
                "mean must be a vector, and cov a square matrix of its size"
            )
        if method not in ("svd", "eigh", "cholesky"):
            raise ValueError("method must be one of 'svd', 'eigh' and 'cholesky'")
        if method == "cholesky":
            root = np.linalg.cholesky(cov)
        else:  # The symmetric root, which no engine's choice of signs can change.
            fail_if(np.isnan(cov), np.linalg.LinAlgError, "the covariance holds NaN")
            variances, axes = np.linalg.eigh(cov)
            if check_valid == "raise":
                invalid = np.any(variances < -tol) | ~np.allclose(cov, cov.T, tol, tol)
                message = "covariance is not symmetric positive-semidefinite."
                fail_if(invalid, ValueError, message)
            root = (axes * np.sqrt(abs(variances))) @ axes.T
        return mean + self._normal(shape_of_draws(size) + mean.shape) @ root.T

    def permutation(self, x: Any, axis: int = 0) -> Any:
        values = _population(x)
        order = np.argsort(self._uniform((values.shape[axis],)))
        return np.take(values, order, axis)

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,  # Without it any order will do, so a random one does.
    ) -> Any:
        a, shape = as_matrix(a), shape_of_draws(size)
        count = a.shape[axis] if a.shape else operator.index(a)
        if count <= 0 < math.prod(shape):
            raise ValueError("a must be positive or not empty, unless none are taken")
        if p is not None:
            precision = np.float32 if as_matrix(p).dtype == np.float32 else float
            p = non_negative(p, "a probability")
            if p.shape != (count,):
                raise ValueError("a and p must have same size")
            sums_to_one = abs(p.sum() - 1) <= math.sqrt(np.finfo(precision).eps)
            fail_if(~sums_to_one, ValueError, "probabilities do not sum to 1")
        if not replace:
            possible = count if p is None else np.count_nonzero(p)
            message = "too few to choose from without replacement"
            fail_if(possible < math.prod(shape), ValueError, message)
            chosen = self._distinct(count, math.prod(shape), p).reshape(shape)
        elif p is None:
            chosen = self.integers(count, size=shape)
        else:
            edges = np.cumsum(p)
            points = edges[-1] * self._uniform(shape)
            chosen = np.searchsorted(edges[:-1], points, "right")
        return np.take(a, chosen, axis) if a.shape else whole_numbers(chosen, size)

    def _distinct(self, count: int, size: int, p: Any) -> Any:
        """Each member waits for a random time, and the first to come are taken.

        A few of many equally likely members are picked directly, in ``size**2`` steps.
        """
        is_few = size**2 <= _STEPS_TO_DRAW_A_TIME * count
        if p is None and count > _SMALL_POPULATION and is_few:
            ranks = self.integers(count - np.arange(size))
            # Later draws go on from where the times would have ended.
            self.position += np.uint64(max(ceil_div(count, 2) - size, 0))
            return current_trace().enter(sampling.distinct)(ranks)
        if p is None:  # Exponential times would come in the same order.
            waits = self._uniform((count,))
        else:
            waits = self._exponential((count,)) / p
        if count > _SMALL_POPULATION:
            return current_trace().enter(sampling.least_of_many)(waits, size)
        if size <= count // 8:
            return current_trace().enter(sampling.least)(waits, size)
        return np.argsort(waits)[:size]


def _whole(bound: Any) -> Any:
    bound = as_matrix(bound)
    return bound if bound.dtype == np.uint64 else cast(bound, np.int64)


def _population(x: Any) -> Any:
    x = as_matrix(x)
    return x if x.shape else wrap(np.arange(operator.index(x)))
