"""``x[mask]`` for a mask that differs between items.

Its length varies, but has a bound. So the whole array is kept, with a mask for each
axis that was selected along: the user's array is ``whole[np.ix_(*masks)]``. What the
masks leave out may hold anything, and no write changes it. `_library/masks` says what
each function does with such an array.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce, wraps
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import numpy as np

from batchify._ir import INT64, PathStep, Source, Value
from batchify._library.numpy.define import Array, as_array
from batchify._tracing import (
    BatchedMatrix,
    Data,
    Function,
    Trace,
    call_numpy,
    contents_of,
    current_trace,
    data,
    known_value,
    lookup,
    matrices_in,
    refuse,
    user_source,
    value_of,
    wrap,
)
from batchify._tracing.matrix import TracedArray
from batchify._tracing.views import View

Mask = Value | None
"""A vector of bools for one axis, or None if all of the axis is kept."""

LONGEST_BRANCHED = 32  # For a mask up to this long, each count can be a branch.
_LONGEST_COMPARED = 16  # To compare all pairs of positions is faster than to scatter.
_FIRST_USES: WeakKeyDictionary[Trace, dict[Value, Source | None]] = WeakKeyDictionary()


class _WholeView(View):
    """Shows the memory of a selection, but not its elements."""

    is_concrete = False

    def read(self) -> NoReturn:
        refuse_varying("this")

    def write(self, part: Data, rows: Data | None = None) -> NoReturn:
        refuse_varying("this write")


class Selection(TracedArray):
    """An array with axes whose lengths differ between items. Make it by `selected`."""

    __slots__ = ("_masks", "_whole")
    _is_ragged = True

    def __init__(self, whole: BatchedMatrix, masks: Sequence[Mask]) -> None:
        self._whole = whole
        self._masks = tuple(None if x is None else wrap(x) for x in masks)

    @property
    def _view(self) -> View:  # type: ignore[override]
        view = self._whole._view
        return _WholeView(view.buffer, view.steps, view.writeable)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._whole.dtype

    @property
    def ndim(self) -> int:
        return self._whole.ndim

    @property  # type: ignore[misc]
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(length_of, masks_of(self), self._whole.shape))

    @property
    def _shape(self) -> Any:  # type: ignore[override]
        return self._read().shape

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("shape", "_view"):
            refuse_varying("changing the shape or the flags in place")
        super().__setattr__(name, value)

    def _read(self) -> Data:
        """For code that needs a fixed shape. Each count of the masks is a branch."""
        require_short([self], "this step")
        return contents_of(on_this_path(self))

    def __len__(self) -> int:
        if (mask := masks_of(self)[0]) is None:
            return len(self._whole)
        require_short([self], "iterating outside a for statement")
        return _count_on_this_path(mask)

    def __iter__(self) -> Iterator[BatchedMatrix]:
        return self._rows()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError("The truth value of such an array is ambiguous.")
        return bool(np.any(self))

    def __repr__(self) -> str:
        sizes = (str(n) if isinstance(n, int) else "masked" for n in self.shape)
        return f"BatchedMatrix({self.dtype}[{', '.join(sizes)}])"

    def __format__(self, spec: str) -> str:
        return repr(self)


def selected(whole: Any, masks: Sequence[Mask]) -> Array:
    """``whole[np.ix_(*masks)]``. It is a plain array unless some mask varies."""
    whole = wrap(whole.copy(), "array") if type(whole) is np.ndarray else whole
    masks = list(masks)
    for axis, mask in enumerate(masks):
        if mask is not None and (fixed := _constant(mask)) is not None:
            masks[axis] = None
            whole = whole if fixed.all() else np.compress(fixed, whole, axis)
    if not any(masks):
        return whole
    first_uses = _FIRST_USES.setdefault(current_trace(), {})
    for mask in filter(None, masks):
        if mask not in first_uses:
            first_uses[mask] = user_source()
    return Selection(whole, masks)


def _constant(mask: Value) -> Any:
    if not mask.size:
        return np.zeros(0, bool)
    spread = mask.made_by("broadcast")
    node = (spread.inputs[0] if spread else mask).made_by("constant")
    return np.broadcast_to(node.attrs["value"], mask.shape) if node else None


def whole_of(x: Any) -> Array:
    return x._whole if isinstance(x, Selection) else as_array(x)


def masks_of(x: Any) -> list[Mask]:
    if isinstance(x, Selection):
        return [None if mask is None else value_of(mask) for mask in x._masks]
    return [None] * as_array(x).ndim


def length_of(mask: Mask, bound: int = 0) -> Any:
    """The Python int that ``len`` gives for an axis of `bound` under `mask`."""
    return bound if mask is None else wrap(value_of(_count(mask)), "python")


def all_of(masks: Sequence[Mask]) -> Array:
    """Which elements are selected, shaped to broadcast against the whole."""
    flags = [
        wrap(data.reshape(mask, mask.shape + (1,) * (len(masks) - 1 - axis)))
        for axis, mask in enumerate(masks)
        if mask is not None
    ]
    return reduce(operator.and_, flags) if flags else np.True_


def filled(x: Any, value: Any) -> Array:
    """The whole of `x`, with `value` in the place of what is left out."""
    if not isinstance(x, Selection):
        return as_array(x)
    value = value if isinstance(value, BatchedMatrix) else np.array(value, x.dtype)
    return np.where(all_of(masks_of(x)), x._whole, value)


def extreme(dtype: np.dtype[Any], largest: bool) -> Any:
    """What no other value of a real `dtype` is above, or else below."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if largest else np.iinfo(dtype).min
    return largest if dtype.kind == "b" else np.inf if largest else -np.inf


def _hoisted(compute: Callable[[Value], Array]) -> Callable[[Value], Array]:
    """Work on a mask is done outside the loops that do not change the mask."""

    @wraps(compute)
    def hoisted(mask: Value) -> Array:
        trace = current_trace()
        scope = trace.builder
        with trace.building(scope.outermost_with({mask}) if scope.parent else scope):
            result = value_of(compute(mask))
        return wrap(result)

    return hoisted


@_hoisted
def _count(mask: Value) -> Array:
    return np.sum(wrap(mask))


@_hoisted
def ranks(mask: Value) -> Array:
    """For each element of the whole, how many selected ones lie before it."""
    if _is_prefix(mask):
        return np.arange(mask.size)
    return np.cumsum(wrap(mask)) - wrap(mask)


def numbers_under(mask: Mask, bound: int) -> Array:
    """The whole of ``np.arange(length)``, for an axis of `bound` under `mask`."""
    return wrap(np.arange(bound)) if mask is None else ranks(mask)


@_hoisted
def positions(mask: Value) -> Array:
    """``np.flatnonzero(mask)``, followed by other valid positions."""
    bound, numbers = mask.size, np.arange(mask.size)
    if _is_prefix(mask):
        return numbers
    if bound <= _LONGEST_COMPARED:  # Before the k-th lie those with a count up to k.
        passed = np.cumsum(wrap(mask))[:-1, None] <= numbers
        return np.sum(passed, axis=0)
    # Each selected position is written at its rank, and all others into a spare place.
    places = value_of(np.where(wrap(mask), ranks(mask), bound))
    table = np.zeros(bound + 1, INT64)
    return wrap(data.update(table, numbers, [places], (PathStep("gather"),)))[:bound]


def prefix(count: Any, bound: int) -> Value:
    """The mask of the first `count` positions."""
    return value_of(np.less(wrap(np.arange(bound)), count))


def _is_prefix(mask: Value) -> bool:
    """Whether `prefix` made it."""
    node = mask.made_by("less")
    numbers = node and node.inputs[0].made_by("constant")
    limit = node and node.inputs[1].made_by("broadcast")
    if not numbers or not limit or limit.inputs[0].size > 1:
        return False
    return np.array_equal(numbers.attrs["value"], np.arange(mask.size))


def take_along(whole: Array, axis: int, indices: Any) -> Array:
    """``np.take``, for indices that are in range wherever the result is selected."""
    return call_numpy(np.take, whole, indices, axis, mode="clip")


def may_vary(count: Any, what: str = "an array") -> bool:
    """Whether a length of `count` may become a mask.

    Not if it is traced only because a loop was rolled, as in ``x[:k]`` for the counter
    `k`, and unrolling the loop is still an option.
    """
    trace, value = current_trace(), value_of(count)
    trace.prefer_known(value, f"the length of {what} differs from step to step")
    return not trace.hides(value)


# Where a fixed shape is needed.


def distinct_masks(arrays: Sequence[Selection]) -> list[Value]:
    return list(dict.fromkeys(m for x in arrays for m in masks_of(x) if m is not None))


def require_short(arrays: Sequence[Selection], what: str) -> None:
    for mask in distinct_masks(arrays):
        current_trace().prefer_known(mask, "the shape of an array depends on it")
        if mask.size > LONGEST_BRANCHED:
            known_value(wrap(mask))  # The refusal then unrolls a loop that hides it.
            refuse(
                f"{what} takes an array whose length differs from item to item only up "
                f"to {LONGEST_BRANCHED} elements, and this one can have {mask.size}",
                "Write the step with the functions that docs/functions.md lists for "
                "selections of any length, or with a for loop over the selection.",
            )


def _count_on_this_path(mask: Value) -> int:
    count = length_of(mask)
    return next((n for n in range(mask.size) if count == n), mask.size)


def on_this_path(x: Selection) -> Array:
    """A plain copy of `x`, for the items that have one count."""
    whole = x._whole
    for axis, mask in enumerate(masks_of(x)):
        if mask is not None:
            whole = take_along(
                whole, axis, positions(mask)[: _count_on_this_path(mask)]
            )
    return wrap(contents_of(whole), "array")


def refuse_varying(what: str) -> NoReturn:
    refuse(
        f"{what} is not available on an array whose length differs from item to item, "
        "such as x[mask]",
        "Write the step with the functions that docs/functions.md lists for "
        "selections.",
    )


def refuse_result(x: Selection, what: str) -> NoReturn:
    masks = distinct_masks([x])
    for mask in masks:
        known_value(wrap(mask))  # The refusal then unrolls a loop that hides it.
    first_uses = _FIRST_USES.get(current_trace(), {})
    refuse(
        f"{what} holds an array whose length differs from item to item, as that of "
        "x[mask] or x[:k] does",
        "Reduce it inside the function, as in x[mask].mean(). Or keep the shape, and "
        "return the mask beside it: np.where(mask, x, np.nan), mask.",
        next(filter(None, map(first_uses.get, masks)), None),
    )


def selections_in(objects: Any) -> Iterator[Selection]:
    return (x for x in matrices_in(objects) if isinstance(x, Selection))


def call_masked(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call the version of `function` in `_library/masks`."""
    return lookup(Selection)(function, *args, **kwargs)  # type: ignore[misc]
