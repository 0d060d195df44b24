"""The error for items that fail."""

import math
import operator
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchify._devices import CPU, Array, arithmetic_device, array_module, move
from batchify._errors import TraceError, quote
from batchify._ir import Failure, Shape


class BatchError(Exception):
    """Some items failed. The others are not affected.

    It is also an instance of the exception that the first failed item would have raised
    in the plain loop, such as ``np.linalg.LinAlgError``. Its message quotes the line,
    and has ``<?>`` for values that only the item knows: `BatchError.rerun` shows them.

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
    _shape: Shape  # The call's batch shape.
    _rerun: Callable[[Shape], Any] | None = None  # The called function sets it.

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

    def rerun(self, index: int | tuple[int, ...] | None = None) -> Any:
        """Call the plain function on a failed item, so that it raises its own error.

        That error has the real message and traceback, and a debugger such as ``pdb`` or
        ``%debug`` can show the function's variables. The function gets the call's
        arguments as they are now. Its arrays are NumPy copies, whatever the device, so
        nothing is added into a target again.

        Parameters
        ----------
        index : int or tuple, optional
            One of `indices`, or the item's place along several batch axes. The default
            is the first that failed.

        Returns
        -------
        object
            The function's result, with a ``RuntimeWarning``, if the item does not fail
            this time. Rounding can cause that, and so can ``config.max_steps``, which a
            plain call does not heed.

        Raises
        ------
        RuntimeError
            If `f.into` overwrote the item's arguments, if the function draws random
            numbers, or if this error is a pickled copy.

        Examples
        --------
        >>> def root(x):
        ...     if x < 0:
        ...         raise ValueError(f"{x} is negative")
        ...     return x**0.5
        >>> try:
        ...     batched(root)(Batched.from_list([4.0, -2.5]))
        ... except BatchError as error:
        ...     error.rerun()
        Traceback (most recent call last):
        ValueError: -2.5 is negative
        """
        if self._rerun is None:
            raise RuntimeError(
                "This error was pickled or comes from a Dask task, so it has lost the "
                "function and its arguments. Use rerun where the function was called, "
                "on Dask with the error of the batch's own .compute(). Or call the "
                "plain function on an item that .indices names."
            )
        place = self._place_of(self.indices[0] if index is None else index)
        try:
            result = self._rerun(place)
        except BatchError as inner:
            # The function called `vmap` or a derivative, which hides the cause again.
            if inner._rerun is not None:
                with warnings.catch_warnings(action="ignore"):
                    inner.rerun()
            raise
        warnings.warn(
            f"The plain function does not fail on {_item_at(place)}. Its arguments may "
            "have changed since the call, its rounding may differ, or it met a limit "
            "of batching, which this error's message then names.",
            RuntimeWarning,
            stacklevel=2,
        )
        return result

    def _place_of(self, index: Any) -> Shape:
        """Where a failed item lies along the batch axes."""
        steps = index if isinstance(index, tuple) else (index,)
        shape = self._shape if isinstance(index, tuple) else (math.prod(self._shape),)
        steps = tuple(map(operator.index, steps))
        is_inside = len(steps) == len(shape) and all(
            -length <= i < length for i, length in zip(steps, shape, strict=True)
        )
        flat = np.ravel_multi_index(steps, shape, "wrap") if is_inside else -1
        if flat not in self.indices:
            listed = np.array2string(self.indices, threshold=10, separator=", ")
            raise ValueError(
                f"Item {index} is not among those that failed, which are {listed}."
            )
        return _unravel(flat, self._shape)

    def __str__(self) -> str:
        return str(self.args[0])

    def __repr__(self) -> str:
        return f"BatchError({self.args[0]!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # The function may not pickle, and its arguments may be far larger than this.
        state = {name: x for name, x in vars(self).items() if name != "_rerun"}
        return BatchError, (self.args[0], self._cause), state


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
    device = arithmetic_device(device)
    flat = move(status, device).reshape(-1)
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
    item = _item_at(_unravel(indices[first], shape))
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
                "This error's .rerun() raises the item's own error, with its values. "
                "Its .indices lists the failed items, and its .result holds the "
                'others. With on_error="mask" the call returns (result, ok).',
            ]
        )
    error = BatchError(message, failure.exception)
    error.indices, error.result = indices.astype(np.int64, copy=False), result
    error._shape = shape
    return error


def _unravel(flat: Any, shape: Shape) -> Shape:
    return tuple(map(int, np.unravel_index(flat, shape)))


def _item_at(place: Shape) -> str:
    return f"item {place[0] if len(place) == 1 else place}"
