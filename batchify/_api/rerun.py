"""Calls the plain function on one item of a call that failed.

A kernel knows only which check an item failed. The item's own message, its traceback
and its variables exist only once Python has run the function on it.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchify._data import Batched
from batchify._data.ragged import Ragged
from batchify._devices import CPU, Array, adopt, move
from batchify._ir import Shape
from batchify._runtime.arguments import Args, Kwargs, is_generator
from batchify._runtime.overlap import region_of
from batchify._runtime.program import Program
from batchify._structs import flatten


class Rerun:
    """What `BatchError.rerun` needs of a call.

    Args:
        overwritten: The arrays that ``into`` wrote the result to.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        program: Program,
        args: Args,
        kwargs: Kwargs,
        overwritten: Sequence[Array] = (),
    ) -> None:
        self._f, self._name, self._overwritten = f, program.name, overwritten
        self._draws_numbers = bool(program.counters)
        self._leaves, self._tree = flatten((args, kwargs))

    def __call__(self, place: Shape) -> Any:
        """Run the item at that `place` along the call's batch axes."""
        if self._draws_numbers:
            raise RuntimeError(
                f"{self._name} draws random numbers, and a plain call would not get "
                "the item's draws. To debug it, draw the numbers before the call, and "
                "pass them as a Batched."
            )
        if self._overwritten and self._is_overwritten(place):
            raise RuntimeError(
                "into wrote its result over this item's arguments, so they are lost. "
                f"To debug it, call {self._name} itself on the same input, or give "
                "into a copy to write to."
            )
        copies: dict[int, Any] = {}  # What was one object stays one.
        for leaf in self._leaves:
            if id(leaf) not in copies:
                copies[id(leaf)] = _for_one_item(leaf, place)
        args, kwargs = self._tree.unflatten(copies[id(x)] for x in self._leaves)
        return self._f(*args, **kwargs)

    def _is_overwritten(self, place: Shape) -> bool:
        read: list[Array] = []
        for leaf in self._leaves:
            if isinstance(leaf, Batched):
                box = tuple(slice(i, i + 1) for i in _place_in(leaf, place))
                arrays = leaf[box]._leaves
                read += (x.rows() if isinstance(x, Ragged) else x for x in arrays)
            elif (array := adopt(leaf, "an argument")) is not None:
                read.append(array)
        written = list(map(region_of, self._overwritten))
        return any(w.may_overlap(r) for r in map(region_of, read) for w in written)


def _place_in(batch: Batched[Any], place: Shape) -> Shape:
    """Which of its items a batch gives to that place, if it is broadcast."""
    pairs = zip(batch.batch_shape, place[-len(batch.batch_shape) :], strict=True)
    return tuple(0 if length == 1 else i for length, i in pairs)


def _for_one_item(leaf: Any, place: Shape) -> Any:
    """Copies on the host, so that the function cannot change the caller's arrays."""
    if isinstance(leaf, Batched):
        return leaf[_place_in(leaf, place)]
    if is_generator(leaf):
        return copy.deepcopy(leaf)
    if (array := adopt(leaf, "an argument")) is None:
        return leaf
    # A subclass such as recarray stays one. What cannot be written needs no copy.
    array = leaf if isinstance(leaf, np.ndarray) else move(array, CPU)
    return array.copy("K") if array.flags.writeable else array
