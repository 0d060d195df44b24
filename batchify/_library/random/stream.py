"""One stream of random bits for each item, and the simplest draws from it.

An item's n-th block of 128 bits is Philox of the counter (n, the item's index) under
the call's key. So the draws depend on no engine, device, thread count or chunking.
"""

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._ir import Shape, ceil_div, is_single, working_dtype
from batchify._library.math_functions import to_float
from batchify._library.random.philox import halves, joined, philox
from batchify._library.random.rejection import Tries
from batchify._tracing import call_numpy, cast, fail_if, wrap

_BITS_OF_POSITION = np.uint64(48)  # The higher bits of a block's number count tries.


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
    """`size`, or else the shape to which the parameters broadcast. None is skipped."""
    shapes = [x.shape for x in parameters if x is not None]
    if size is None:
        return np.broadcast_shapes(*shapes)
    shape = tuple(map(operator.index, size if np.iterable(size) else [size]))
    if np.broadcast_shapes(shape, *shapes) != shape:
        raise ValueError(f"Output size {shape} is not compatible with shapes {shapes}.")
    return shape


def precision_of(dtype: Any) -> np.dtype[Any]:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"Unsupported dtype {np.dtype(dtype)!r} for random numbers")
    return working_dtype(np.dtype(dtype))


def floats(draws: Any, size: Any, out: Any = None) -> Any:
    """As NumPy gives them: a Python float unless a shape was asked for."""
    if out is not None:
        out[...] = draws
        return out
    return to_float(draws) if size is None and not draws.shape else array(draws)


def whole_numbers(draws: Any, size: Any) -> Any:
    """The same, with a Python int."""
    return draws.item() if size is None and not draws.shape else array(draws)


def array(x: Any) -> Any:
    return call_numpy(np.asarray, x)


def non_negative(parameter: Any, name: str) -> Any:
    parameter = cast(parameter, float)
    fail_if(parameter < 0, ValueError, f"{name} < 0")
    return parameter


def positive(parameter: Any, name: str) -> Any:
    parameter = cast(parameter, float)
    fail_if(parameter <= 0, ValueError, f"{name} <= 0")
    return parameter


class StreamReader:
    """Reads an item's stream.

    Attributes:
        position: How many blocks the item has used. It is an array, so that branches
            merge it as they do any other. Loops carry it.
    """

    __slots__ = ("_index", "_key", "position")

    def __init__(self, stream: Stream) -> None:
        self._key, self._index = stream.key, halves(cast(stream.index, np.uint64))
        self.position = wrap(np.zeros(1, np.uint64))

    def _advance(self, count: int) -> Any:
        """The numbers of the next `count` blocks."""
        numbers = self.position + np.arange(count, dtype=np.uint64)
        self.position += np.uint64(count)
        return numbers

    def _words(self, numbers: Any) -> list[Any]:
        return philox([*halves(numbers), *self._index], self._key)

    def _blocks(self, count: int) -> list[Any]:
        """The four words of each of the next `count` blocks."""
        return self._words(self._advance(count))

    def _tries(self, shape: Shape) -> Tries:
        """Takes one block for each element, however many tries it will need.

        So later draws do not depend on whether rounding made an engine reject one.
        """
        numbers = self._advance(math.prod(shape)).reshape(shape)

        def pair(count: Any) -> tuple[Any, Any]:
            ahead = cast(cast(count, np.int64), np.uint64) << _BITS_OF_POSITION
            a, b, c, d = self._words(numbers + ahead)
            kept = 23 if is_single() else 52  # With one more, a draw could round to 1.
            bits = (joined(*two) >> np.uint64(64 - kept) for two in ((a, b), (c, d)))
            u, v = ((x.astype(np.int64) + 0.5) * 2.0**-kept for x in bits)
            return u, v

        return pair

    def _units(self, count: int, dtype: np.dtype[Any]) -> list[Any]:
        """At least `count` numbers in [0, 1), as columns with a row for each block.

        A block gives four singles or two doubles.
        """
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
        """An array of that shape, from the columns read row by row."""
        count = math.prod(shape)
        return np.stack(columns[: max(count, 1)], -1).ravel()[:count].reshape(shape)

    def _uniform(self, shape: Shape, dtype: Any = float) -> Any:
        return self._fill(self._units(math.prod(shape), precision_of(dtype)), shape)

    def _normal(self, shape: Shape, dtype: Any = float) -> Any:
        """By Box and Muller's transform, which takes the same steps for every item."""
        units, columns = self._units(math.prod(shape), precision_of(dtype)), []
        for u, v in zip(units[::2], units[1::2], strict=True):
            radius, angle = np.sqrt(-2 * np.log(1 - u)), 2 * math.pi * v
            columns += [radius * np.cos(angle), radius * np.sin(angle)]
        return self._fill(columns, shape)

    def _exponential(self, shape: Shape, dtype: Any = float) -> Any:
        return 0 - np.log(1 - self._uniform(shape, dtype))  # Never -0.0.
