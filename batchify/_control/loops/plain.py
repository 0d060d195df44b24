"""`scan` and `while_loop`: loops in the kernel when traced, else plain Python loops."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from batchify._control.branches import BranchingTrace
from batchify._control.entry import Parameter, trace_function
from batchify._control.loops import traced
from batchify._control.loops.ragged import RaggedScan, holds_ragged
from batchify._ir import ArrayType
from batchify._structs import StructureError, TreeDef, flatten
from batchify._tracing import Function, active_trace, kind_of

State = TypeVar("State")


def scan(
    step: Callable[[State, Any], tuple[State, Any]],
    init: State,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[State, Any]:
    """Apply ``state, y = step(state, x)`` along the first axis of `xs`.

    A plain ``for`` does the same. But in a batched function this always stays one loop
    in the kernel, also in code that has no source text. Elsewhere it is a plain loop.

    Parameters
    ----------
    step : callable
        It gets its own copy of the state, and must return one with the same structure,
        shapes and dtypes. It may read the enclosing function's variables, but not
        change them. In a batched function, a ``try`` around the loop cannot catch what
        it raises.
    init : array, number or struct
        The first state. A Python number in it takes the dtype and the shape that it
        meets. A dict keeps its first order of keys.
    xs : array, range or struct, optional
        Arrays of one length. A ``range`` gives Python ints, and may also be an entry
        of a tuple, list or dict, as in ``(range(len(z)), z)``.
    length : int, optional
        The number of steps. It is needed only if `xs` holds no array.
    reverse : bool
        Whether to start at the end. ``ys[i]`` still belongs to ``xs[i]``.

    Returns
    -------
    state
        The last state.
    ys
        The struct ``y``, with each array stacked over the steps.

    Notes
    -----
    A ``y`` that is not used is not stored. Nor is a long `xs` that is computed row by
    row from other arrays, such as ``np.diff(x)``: each step computes its own row.

    Examples
    --------
    >>> scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    if type(xs) in (range, tuple, list, dict):
        step, xs = _without_ranges(step, xs)
    if isinstance(trace := active_trace(), BranchingTrace):
        loop = RaggedScan if holds_ragged(trace, xs) else traced.Scan
        return loop(trace, step, init, xs, length, reverse).run()
    sequences, tree = flatten(xs, plain_objects=True)
    positions = range(traced.count_steps(sequences, tree, length))
    if not positions:
        return init, _no_rows(step, init, sequences, tree)
    state, rows, first_state = init, [], _structure(init)
    for position in reversed(positions) if reverse else positions:
        x = tree.unflatten(sequence[position] for sequence in sequences)
        state, y = traced.require_pair(step(_copy(state), x))
        state = _ordered_like(first_state, state)
        rows.append(flatten(_copy(y), plain_objects=True))
    if reverse:
        rows.reverse()
    first = rows[0][1]
    ordered = ([leaves[i] for i in first.match(found)] for leaves, found in rows)
    return state, first.unflatten(map(_stack, zip(*ordered, strict=True)))


def while_loop(
    cond: Callable[[State], Any],
    body: Callable[[State], State],
    init: State,
    *,
    max_steps: int = 100_000,
) -> State:
    """Apply ``state = body(state)`` while ``cond(state)``, and return the last state.

    A plain ``while`` does the same, but this also works in code that has no source
    text. In a batched function, each item leaves the loop on its own.

    Parameters
    ----------
    cond : callable
        Returns one truth value.
    body : callable
        Returns the next state, under the same rules as the step of `scan`.
    init : array, number or struct
        The first state. A Python number in it takes the dtype that it meets.
    max_steps : int
        An item that needs more steps fails with ``RuntimeError``.

    Examples
    --------
    >>> shrink = batched(lambda x: while_loop(lambda v: v > 1, lambda v: v / 2, x))
    >>> shrink(Batched.from_list([3.0, 40.0])).to_list()
    [0.75, 0.625]
    """
    if (max_steps := operator.index(max_steps)) < 0:
        raise ValueError(f"max_steps must not be negative, but is {max_steps}.")
    if isinstance(trace := active_trace(), BranchingTrace):
        return traced.while_loop(trace, cond, body, init, max_steps)  # type: ignore[no-any-return]
    state, steps, first_state = init, 0, _structure(init)
    while cond(state):
        if steps == max_steps:
            raise RuntimeError(traced.too_many_steps(max_steps))
        state, steps = _ordered_like(first_state, body(_copy(state))), steps + 1
    return state


scan.__module__ = while_loop.__module__ = "batchify"  # What a pickle refers to.


def _without_ranges(step: Function, xs: Any) -> tuple[Function, Any]:
    """The same scan with arrays for the ranges in `xs`, which would count as static."""
    entries, tree = flatten(xs, lambda x: x is not xs or type(x) is range)
    if range not in map(type, entries):
        return step, xs
    is_range = [type(entry) is range for entry in entries]

    def step_on_ints(state: Any, rows: list[Any]) -> Any:
        pairs = zip(rows, is_range, strict=True)
        x = tree.unflatten(row.item() if is_int else row for row, is_int in pairs)
        return step(state, x)

    return step_on_ints, [
        np.arange(x.start, x.stop, x.step, dtype=np.int64) if type(x) is range else x
        for x in entries
    ]


def _structure(struct: Any) -> TreeDef:
    return flatten(struct, plain_objects=True)[1]


def _ordered_like(first: TreeDef, state: Any) -> Any:
    """A traced body sees one order of keys in every step, so the plain one does too."""
    leaves, tree = flatten(state, plain_objects=True)
    if tree == first:
        return state
    try:
        return first.unflatten(leaves[i] for i in first.match(tree))
    except StructureError:
        return state


def _copy(struct: Any) -> Any:
    leaves, tree = flatten(struct, plain_objects=True)
    return tree.unflatten(x.copy() if isinstance(x, np.ndarray) else x for x in leaves)


def _stack(rows: Sequence[Any]) -> Any:
    by_dtype = {getattr(row, "dtype", type(row)): row for row in rows}
    dtype = np.result_type(*by_dtype.values())  # Python numbers are weak.
    return np.array(rows, dtype)


def _no_rows(step: Callable[..., Any], init: Any, sequences: Any, tree: TreeDef) -> Any:
    """The stacked results of no steps, whose shapes only tracing can tell."""
    row = tree.unflatten(np.zeros(x.shape[1:], x.dtype)[()] for x in sequences)
    leaves, arguments = flatten(((init, row), {}), plain_objects=True)
    parameters = [
        Parameter(ArrayType(np.shape(x), np.asarray(x).dtype), True, kind_of(x), "")
        for x in leaves
    ]
    found = trace_function(lambda *args: step(*args)[1], arguments, parameters)
    outputs = found.graph.outputs
    return found.result_tree.unflatten(
        np.empty((0, *y.shape), y.dtype) for y in outputs
    )
