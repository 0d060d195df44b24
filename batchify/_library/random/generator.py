"""What a function sees for a `np.random.Generator` argument: one stream per item.

An item's n-th block of 128 bits is Philox of the counter (n, the item's index) under
the call's key. So the draws depend on no engine, device, thread count or chunking.
"""

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._ir import Shape, ceil_div
from batchify._library.math_functions import to_float
from batchify._library.random.philox import halves, joined, multiply_high, philox
from batchify._tracing import as_matrix, call_numpy, cast, fail_if, refuse, wrap


@dataclass
class Stream:
    """Takes the place of a generator in the arguments of one call.

    Attributes:
        key: Shared, from `draw_key`.
        index: Batched: the item's flat position in the whole batch.
    """

    key: Any
    index: Any


def draw_key(generator: Any) -> NDArray[np.uint32]:
    """The key of one call. This advances the generator."""
    return generator.integers(2**32, size=2, dtype=np.uint32)  # type: ignore[no-any-return]


def shape_of_draws(size: Any, *parameters: Any) -> Shape:
    shapes = [parameter.shape for parameter in parameters]
    if size is None:
        return np.broadcast_shapes(*shapes)
    shape = tuple(map(operator.index, size if np.iterable(size) else [size]))
    if np.broadcast_shapes(shape, *shapes) != shape:
        raise ValueError(f"Output size {shape} is not compatible with shapes {shapes}.")
    return shape


def _precision(dtype: Any) -> np.dtype[Any]:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"Unsupported dtype {np.dtype(dtype)!r} for random numbers")
    return np.dtype(dtype)  # type: ignore[no-any-return]


def _floats(draws: Any, size: Any, out: Any = None) -> Any:
    """As NumPy gives them: a Python float unless a shape was asked for."""
    if out is not None:
        out[...] = draws
        return out
    return to_float(draws) if size is None and not draws.shape else _array(draws)


def _array(x: Any) -> Any:
    return call_numpy(np.asarray, x)


def _non_negative(parameter: Any, name: str) -> Any:
    parameter = cast(parameter, float)
    fail_if(parameter < 0, ValueError, f"{name} < 0")
    return parameter


class TracedGenerator:
    """Has the methods of `np.random.Generator` that need no rejection sampling.

    Attributes:
        position: How many blocks the item has used. It is an array, so that branches
            merge it as they do any other. Loops carry it.
    """

    __slots__ = ("_index", "_key", "position")

    def __init__(self, stream: Stream) -> None:
        self._key, self._index = stream.key, halves(cast(stream.index, np.uint64))
        self.position = wrap(np.zeros(1, np.uint64))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.random.Generator, name):
            raise AttributeError(f"'Generator' object has no attribute {name!r}")
        known = [
            each for each in vars(TracedGenerator) if hasattr(np.random.Generator, each)
        ]
        refuse(
            f"Generator.{name} cannot be batched",
            f"Build it from {', '.join(n for n in known if not n.startswith('_'))}, "
            "or draw outside the function and pass a batch in.",
        )

    def _blocks(self, count: int) -> list[Any]:
        """The four words of each of the next `count` blocks."""
        numbers = self.position + np.arange(count, dtype=np.uint64)
        self.position += np.uint64(count)
        return philox([*halves(numbers), *self._index], self._key)

    def _units(self, count: int, dtype: np.dtype[Any]) -> list[Any]:
        """Vectors of numbers in [0, 1), an even number of them, with `count` in all."""
        if dtype == np.float32:
            words = self._blocks(ceil_div(count, 4))
            return [
                (w >> np.uint32(8)).astype(np.int32).astype(dtype) * 2.0**-24
                for w in words
            ]
        a, b, c, d = self._blocks(ceil_div(count, 2))
        bits = (joined(*pair) >> np.uint64(11) for pair in ((a, b), (c, d)))
        return [x.astype(np.int64).astype(dtype) * 2.0**-53 for x in bits]

    def _fill(self, columns: list[Any], shape: Shape) -> Any:
        count = math.prod(shape)
        return np.stack(columns[: max(count, 1)], -1).ravel()[:count].reshape(shape)

    def _uniform(self, shape: Shape, dtype: Any = float) -> Any:
        return self._fill(self._units(math.prod(shape), _precision(dtype)), shape)

    def _normal(self, shape: Shape, dtype: Any = float) -> Any:
        """By Box and Muller's transform, which takes the same steps for every item."""
        units, columns = self._units(math.prod(shape), _precision(dtype)), []
        for u, v in zip(units[::2], units[1::2], strict=True):
            radius, angle = np.sqrt(-2 * np.log(1 - u)), 2 * math.pi * v
            columns += [radius * np.cos(angle), radius * np.sin(angle)]
        return self._fill(columns, shape)

    def _exponential(self, shape: Shape, dtype: Any = float) -> Any:
        return 0 - np.log(1 - self._uniform(shape, dtype))

    def random(self, size: Any = None, dtype: Any = float, out: Any = None) -> Any:
        shape = shape_of_draws(size, *[out] * (out is not None))
        return _floats(self._uniform(shape, dtype), size, out)

    def standard_normal(
        self, size: Any = None, dtype: Any = float, out: Any = None
    ) -> Any:
        shape = shape_of_draws(size, *[out] * (out is not None))
        return _floats(self._normal(shape, dtype), size, out)

    def standard_exponential(
        self, size: Any = None, dtype: Any = float, method: str = "zig", out: Any = None
    ) -> Any:
        shape = shape_of_draws(size, *[out] * (out is not None))
        return _floats(self._exponential(shape, dtype), size, out)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        low = cast(low, float)
        width = cast(high, float) - low
        fail_if(~np.isfinite(width), OverflowError, "high - low exceeds valid bounds")
        width = _non_negative(width, "high - low")
        return _floats(low + width * self._uniform(shape_of_draws(size, width)), size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        loc, scale = cast(loc, float), _non_negative(scale, "scale")
        return _floats(
            loc + scale * self._normal(shape_of_draws(size, loc, scale)), size
        )

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return _floats(np.exp(self.normal(mean, sigma, size)), size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        scale = _non_negative(scale, "scale")
        return _floats(scale * self._exponential(shape_of_draws(size, scale)), size)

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
        middle = top * span
        carry = middle + multiply_high(bottom, span) < middle
        offset = np.where(span == 0, top, multiply_high(top, span) + carry)
        draws = (first + offset).astype(dtype)
        return draws[()] if size is None and not shape else _array(draws)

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
                fail_if(
                    invalid,
                    ValueError,
                    "covariance is not symmetric positive-semidefinite.",
                )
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
    ) -> Any:
        values, shape = _population(a), shape_of_draws(size)
        count = values.shape[axis]
        if p is not None:
            precision = np.float32 if as_matrix(p).dtype == np.float32 else float
            p = _non_negative(p, "a probability")
            if p.shape != (count,):
                raise ValueError("a and p must have same size")
            fail_if(
                ~(abs(p.sum() - 1) <= math.sqrt(np.finfo(precision).eps)),
                ValueError,
                "probabilities do not sum to 1",
            )
        if not replace:
            possible = count if p is None else np.count_nonzero(p)
            fail_if(
                possible < math.prod(shape),
                ValueError,
                "too few to choose from without replacement",
            )
            waits = self._exponential((count,)) / (1.0 if p is None else p)
            chosen = np.argsort(waits)[: math.prod(shape)].reshape(shape)
        elif p is None:
            chosen = self.integers(count, size=shape)
        else:
            edges = np.cumsum(p)
            chosen = np.sum(
                edges[:-1] <= (edges[-1] * self._uniform(shape))[..., None], -1
            )
        draws = np.take(values, chosen, axis)
        return draws.item() if size is None and not as_matrix(a).shape else draws


def _whole(bound: Any) -> Any:
    bound = as_matrix(bound)
    return bound if bound.dtype == np.uint64 else cast(bound, np.int64)


def _population(x: Any) -> Any:
    x = as_matrix(x)
    return x if x.shape else wrap(np.arange(operator.index(x)))
