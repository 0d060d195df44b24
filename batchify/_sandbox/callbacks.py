"""Calls of SciPy's functions that are given a function of the user's.

All arguments of ``brentq(lambda x: x * x - a, 0, 9)`` are concrete, but `a` may differ
from item to item. Only what the callback returns tells whether SciPy can do the work.
"""

import functools
from types import FunctionType
from typing import Any

import numpy as np

from batchify._library.scipy.problems import Solver
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.snapshot import Snapshot
from batchify._sandbox.stand_ins import StandIn, numpy_function
from batchify._tracing import (
    BatchedMatrix,
    Function,
    call_concretely,
    current_trace,
    is_concrete,
    known_value,
    lookup,
    map_matrices,
    matrices_in,
    value_of,
    wrap,
)
from batchify._tracing.origins import package_of
from batchify._tracing.trace import Target


class _DiffersError(BaseException):
    """Ends SciPy's run, once a callback has given what differs between items."""


def is_solver(function: Function) -> bool:
    return isinstance(lookup(function), Solver)


def solver(real: Function, sandbox: Sandbox) -> StandIn:
    """SciPy's own solver where no item affects the problem, and otherwise ours."""
    ours: Any = lookup(real)

    def call(*args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        before = Snapshot(given, sandbox)
        reached = [x for x in before.matrices if not is_concrete(x)]
        if not reached:
            sandbox.maybe_random.append(
                ours.name
            )  # A callback may be any compiled code.
            return call_concretely(real, *args, **kwargs)
        traced = [x for x in matrices_in(given) if not is_concrete(x)]
        # SciPy needs the values of shared arguments, and the trace would then hold for
        # those alone. That is not worth it if a callback may bring in an item anyway.
        is_worth_a_try = not traced or not any(map(_is_per_item, reached))
        if is_worth_a_try and not any(map(_is_target, reached)) and _are_known(traced):
            named = {name: _watched(value) for name, value in kwargs.items()}
            mark = current_trace().mark()
            try:
                return call_concretely(real, *map(_watched, args), **named)
            except _DiffersError:  # A callback that keeps a state must start afresh.
                current_trace().restore(mark)
                before.restore()
        return ours(*args, **kwargs)

    return StandIn(real, call)


def _is_per_item(x: BatchedMatrix) -> bool:
    # The tracer notes what was asked for in vain, and may unroll a loop to know it.
    return x._is_ragged or (value_of(x).batched and known_value(x) is None)


def _is_target(x: BatchedMatrix) -> bool:
    """What a callback has added into one cannot be taken back."""
    return not x._is_ragged and isinstance(x._view.buffer, Target)


def _are_known(matrices: Any) -> bool:
    return all(not x._is_ragged and known_value(x) is not None for x in matrices)


def _watched(callback: Any) -> Any:
    """For SciPy to call. It raises `_DiffersError` for a result that is not known."""
    if not callable(callback) or isinstance(callback, type):
        return callback

    def writable(x: Any) -> Any:
        """Only an array of ours can have a traced value written into its copy."""
        return wrap(x.copy(), "array") if type(x) is np.ndarray else x

    def call(*args: Any, **kwargs: Any) -> Any:
        result = callback(*map(writable, args), **kwargs)
        if not _are_known(matrices_in(result)):
            raise _DiffersError
        return map_matrices(lambda x: np.array(known_value(x))[()], result)

    return functools.update_wrapper(call, callback, updated=())


def uncopied_function(real: Any) -> StandIn:
    """A library's function that runs as it is, unless we have a version of it."""
    stand_in = numpy_function(real)
    if package_of(real) != "scipy" or lookup(real):
        return stand_in

    def call(*args: Any, **kwargs: Any) -> Any:
        named = {name: _giving_real_arrays(x) for name, x in kwargs.items()}
        return stand_in(*map(_giving_real_arrays, args), **named)

    return StandIn(real, call)


def _giving_real_arrays(callback: Any) -> Any:
    """Refuses a result that differs between items, before SciPy tries to convert it.

    MINPACK would print the error of that conversion, with its traceback.
    """
    if not isinstance(callback, FunctionType):
        return callback

    def call(*args: Any, **kwargs: Any) -> Any:
        return map_matrices(lambda x: np.array(x)[()], callback(*args, **kwargs))

    return functools.update_wrapper(call, callback)


def closes_over_items(given: tuple[Any, ...], sandbox: Sandbox) -> bool:
    """Whether a function among `given` can reach what differs between items."""
    reached = Snapshot(filter(callable, given), sandbox).matrices
    return any(
        x._is_ragged or (not is_concrete(x) and value_of(x).batched) for x in reached
    )
