"""Decides what a call of a NumPy function does while tracing."""

import inspect
from functools import cache
from types import FunctionType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from batchify._ir import as_in_the_loop, is_single, is_supported
from batchify._tracing.advice import rewrite_for
from batchify._tracing.convert import OUTSIDE_ARRAY, map_arguments, matrices_in, realise
from batchify._tracing.matrix import (
    BatchedMatrix,
    is_concrete,
    known_value,
    view_of,
    wrap,
)
from batchify._tracing.registry import (
    Function,
    implements,
    lookup,
    makes_views,
    name_of,
)
from batchify._tracing.trace import active_trace, refuse
from batchify._tracing.views import Gather, Reshape

# Leftover memory would become a constant, and make each trace a different kernel.
_REPEATABLE: dict[Function, Function] = {
    np.empty: np.zeros,
    np.empty_like: np.zeros_like,
}


@implements(BatchedMatrix)
def call_numpy(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call the traced version of `function`, or the real one on concrete arguments."""
    args = tuple(map(_unwrapped, args))
    matrices = list(matrices_in((*args, *kwargs.values())))
    for x in matrices:
        if x._is_ragged and (call_ragged := lookup(type(x))):
            return call_ragged(function, *args, **kwargs)
    ufunc = getattr(function, "__self__", None)
    if isinstance(ufunc, np.ufunc):
        implementation = lookup(getattr(np.ufunc, function.__name__))
        leading: tuple[Any, ...] = (ufunc,)
    else:
        implementation, leading = lookup(function), ()
    gives_view = matrices and implementation and makes_views(implementation)
    always_ours = gives_view or function is np.fromiter  # An iterator hides its values.
    if not always_ours and all(map(is_concrete, matrices)):
        return call_concretely(_REPEATABLE.get(function, function), *args, **kwargs)
    if implementation is None:
        if any(known_value(x) is None for x in matrices):
            _refuse_function(function)
        return call_concretely(function, *args, **kwargs)
    try:
        return implementation(*leading, *args, **kwargs)
    except TypeError:
        _refuse_unknown_arguments(function, implementation, leading + args, kwargs)
        raise


def _unwrapped(obj: Any) -> Any:
    """The traced array behind an object of the user's that has ``__array__``."""
    cls = type(obj)
    converts = isinstance(getattr(cls, "__array__", None), FunctionType)
    if converts and not any(
        hasattr(cls, f"__array_{p}__") for p in ("ufunc", "function")
    ):
        array = obj.__array__()
        return array if isinstance(array, BatchedMatrix) else obj
    return obj


def _refuse_function(function: Function) -> NoReturn:
    name = name_of(function)
    cause, fix = rewrite_for(name)
    refuse(cause.format(name=name), fix)


def refuse_argument(function: Function, argument: str) -> NoReturn:
    refuse(
        f"{name_of(function)} cannot be batched with {argument}",
        "Leave that argument out, and get its effect from a separate step.",
    )


@cache
def signature_of(function: Function) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # Older NumPy's C functions have none.
        return None


def _refuse_unknown_arguments(
    function: Function, implementation: Function, args: Any, kwargs: Any
) -> None:
    """Refuse a call that the real function takes and ours does not."""

    def problem(signature: inspect.Signature | None) -> TypeError | None:
        try:
            if signature is not None:
                signature.bind(*args, **kwargs)
        except TypeError as error:
            return error
        return None

    ours = problem(signature_of(implementation))
    if ours and not problem(signature_of(function)):
        refuse_argument(function, f"these arguments ({ours})")


def call_concretely(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Run the real function on copies, and carry its writes and views back."""
    if is_single():
        with as_in_the_loop():
            return call_concretely(function, *args, **kwargs)
    copies: dict[int, tuple[BatchedMatrix, NDArray[Any], bytes]] = {}

    def real(x: BatchedMatrix) -> Any:
        if x._kind != "array":
            return known_value(x)
        if id(x) not in copies:
            copy = realise(x, known_value(x))
            copies[id(x)] = (x, copy, copy.tobytes())
        return copies[id(x)][1]

    outside = [a for a in (*args, *kwargs.values()) if isinstance(a, np.ndarray)]
    args, kwargs = map_arguments(real, args, kwargs)
    # The call may lie on a branch that no item takes, which must not warn.
    with np.errstate(all="ignore"):
        result = function(*args, **kwargs)
    for x, copy, before in copies.values():
        if copy.tobytes() != before:
            x._view.write(copy.copy())

    def adopt(obj: Any) -> Any:
        if type(obj) in (list, tuple):
            return type(obj)(map(adopt, obj))
        if isinstance(obj, tuple) and hasattr(obj, "_make"):
            return obj._make(map(adopt, obj))
        if type(obj) is not np.ndarray or not is_supported(obj.dtype):
            return obj
        for x, copy, _ in copies.values():
            if obj is copy:
                return x
            if np.may_share_memory(obj, copy):
                return _view_like(obj, copy, x)
        if any(np.may_share_memory(obj, array) for array in outside):
            return wrap(obj.copy("K"), "array", frozen=OUTSIDE_ARRAY)
        return wrap(obj.copy("K"), "array")

    return adopt(result) if active_trace() else result


def _view_like(view: NDArray[Any], base: NDArray[Any], x: BatchedMatrix) -> Any:
    """The view of `x` that `view` is of `base`, its real copy."""
    if view.dtype != base.dtype:
        return wrap(view.copy(), "array", frozen="a view with another dtype")
    # Each element of the view is found in `base` by its address.
    addresses = _addresses(base).ravel()
    order = addresses.argsort()
    taken = order[addresses.searchsorted(_addresses(view), sorter=order)]
    steps = Reshape((x.size,)), Gather(np.asarray(taken, np.int64), view)
    return view_of(x, view.shape, *steps, writeable=view.flags.writeable)


def _addresses(array: NDArray[Any]) -> NDArray[np.int64]:
    offsets = np.tensordot(np.array(array.strides, int), np.indices(array.shape), 1)
    return offsets + np.int64(array.ctypes.data)
