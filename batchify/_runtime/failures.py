"""The error for items that fail."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchify._devices import CPU, Array, array_module, move
from batchify._errors import TraceError, quote
from batchify._ir import Failure, Shape


class BatchError(Exception):
    """Some items failed. The others are not affected.

    It is also an instance of the exception that the first failed item would have raised
    in the plain loop, such as ``np.linalg.LinAlgError``. Its message quotes the line.

    Attributes
    ----------
    indices : ndarray
        The positions of the failed items: sorted, flat, and on the host.
    result
        What the call would have returned. A failed item's computed floats are NaN, and
        its other computed values are 0. Fields that were passed through are untouched.
        With ``reduce``, it is the result over the other items.

    Examples
    --------
    >>> try:
    ...     batched(np.linalg.inv)(Batched.from_list([np.eye(2), np.zeros((2, 2))]))
    ... except BatchError as error:
    ...     print(error.indices, isinstance(error, np.linalg.LinAlgError))
    [1] True
    """

    __module__ = "batchify"

    indices: NDArray[np.int64]
    result: Any

    def __new__(cls, message: str = "", cause: Any = Exception) -> "BatchError":
        # The cause's own constructor may want arguments that only the loop has.
        both = _also(cause) if cls is BatchError else cls
        built_in = next(b for b in both.__mro__[1:] if b.__module__ == "builtins")
        error: BatchError = built_in.__new__(both)  # type: ignore[call-overload]
        return error

    def __init__(
        self, message: str = "", cause: type[BaseException] = Exception
    ) -> None:
        self.args = (message,)
        self._cause = cause

    def __str__(self) -> str:
        return str(self.args[0])

    def __repr__(self) -> str:
        return f"BatchError({self.args[0]!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchError, (self.args[0], self._cause), self.__dict__


@lru_cache(maxsize=256)
def _also(cause: type[BaseException]) -> type[BatchError]:
    if issubclass(BatchError, cause) or issubclass(cause, BatchError):
        return BatchError
    return type("BatchError", (BatchError, cause), {"__module__": "batchify"})


class Failed(NamedTuple):
    """Some items' sorted flat positions, and 1 + the index of each one's `Failure`."""

    indices: NDArray[Any]
    codes: NDArray[Any]


def find_failed(status: Array, device: str) -> Failed:
    flat = status.reshape(-1)
    found = array_module(device).flatnonzero(flat)
    return Failed(move(found, CPU), move(flat[found], CPU))


def join_failed(parts: Sequence[Failed]) -> Failed | None:
    if not parts:
        return None
    indices, codes = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(indices, kind="stable")
    return Failed(indices[order], codes[order])


def failure_error(
    failed: Failed, failures: Sequence[Failure], shape: Shape, result: Any
) -> Exception:
    """The error for a batch of that `shape`."""
    indices, codes = failed
    # What cannot be traced is no fault of the item, so it must not hide behind one.
    refusals = [i + 1 for i, f in enumerate(failures) if f.exception is TraceError]
    first = int(np.isin(codes, refusals).argmax())
    failure = failures[codes[first] - 1]
    place = tuple(map(int, np.unravel_index(indices[first], shape)))
    item = f"item {place[0] if len(place) == 1 else place}"
    if failure.exception is TraceError:
        message = f"{failure.message}\nThe first to take this path is {item}."
    else:
        cause = f"{failure.exception.__name__}: {failure.message}".removesuffix(": ")
        others = len(indices) - 1
        more = f" (and {others:,} more of {math.prod(shape):,})" if others else ""
        message = "\n".join(
            [
                f"{item}{more} failed with {cause}",
                *([f"  {quote(failure.source)}"] if failure.source else []),
                "This error's .indices lists the failed items, and its .result holds "
                'the others. With on_error="mask" the call returns (result, ok).',
            ]
        )
    error = BatchError(message, failure.exception)
    error.indices, error.result = indices.astype(np.int64, copy=False), result
    return error
