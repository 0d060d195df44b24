"""Turns ``x[key] += part`` into a ``scatter``, which adds at flat positions.

A *place* is what views and gathers read from an array. To write ``place + part`` there
is to add ``part``, for which the array itself is not needed.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._ir import (
    INT64,
    ArrayType,
    Graph,
    Node,
    Shape,
    Value,
    known_steps,
    neutral_of,
    node_key,
)
from batchify._transforms.derivatives.expressions import Builder, Expr

_READS = "slice", "reshape", "transpose", "gather"
_DEEPEST_SUM = 10

Numbering = NDArray[np.int64]
"""For each element of a value, the flat position that it has in another."""


class CannotHoldError(Exception):
    """A sum has a dtype, the argument, whose values the array cannot take."""


def reads_behind(place: Value, array: Value | None = None) -> tuple[Value, list[Node]]:
    """The array that `place` is read from, unless given, and the reads in order."""
    reads = []
    while place is not array and (node := place.made_by(*_READS)):
        reads.append(node)
        place = node.inputs[0]
    return place, reads[::-1]


def as_runs(g: Builder, reads: Sequence[Node], part: Expr) -> tuple[Expr, Expr]:
    """The last operands of a ``scatter`` that puts `part` where `reads` lead."""
    run = _run_length(reads) if reads else part.size
    firsts = np.arange(0, part.size, run)
    flat = _flat_positions(g, reads, g.constant(firsts, INT64))
    return flat.broadcast(firsts.shape), part.reshape((len(firsts), run))


def _run_length(reads: Sequence[Node]) -> int:
    """How many consecutive elements of the place are sure to be so in the array."""
    run = reads[0].inputs[0].size
    for node in reads:
        before, after = node.inputs[0].shape, node.outputs[0].shape
        if node.op == "gather":
            run = math.gcd(run, math.prod(before[1:]))
        elif node.op != "reshape":
            (given,) = node.attrs.values()
            kept = range(len(before)) if node.op == "transpose" else map(range, before)
            changed = [i for i, x in enumerate(kept) if given[i] != x]
            if changed:
                last = changed[-1]
                row = math.prod(before[last + 1 :])
                is_span = node.op == "slice" and given[last].step == 1
                is_within = is_span and run % (row * before[last]) == 0
                run = row * after[last] if is_within else math.gcd(run, row)
    return run


def _flat_positions(g: Builder, reads: Sequence[Node], flat: Expr) -> Expr:
    """From positions in the place to those in the array, one read back at a time."""
    if all(node.op == "reshape" for node in reads):
        return flat
    while reads[0].op == "reshape":  # These change no flat position.
        reads = reads[1:]
    index = _unravel(flat, reads[-1].outputs[0].shape)
    for node in reversed(reads):
        before, after = node.inputs[0].shape, node.outputs[0].shape
        if node.op == "reshape":
            index = _unravel(_ravel(g, index, after), before)
        elif node.op == "transpose":
            index = [index[axis] for axis in np.argsort(node.attrs["axes"])]
        elif node.op == "slice":
            pairs = zip(index, node.attrs["ranges"], strict=True)
            index = [at * taken.step + taken.start for at, taken in pairs]
        else:
            rows = g.expr(node.inputs[1])
            own = rows.ndim
            if own:
                rows = rows.reshape((rows.size,)).row(
                    _ravel(g, index[:own], rows.shape)
                )
            row = rows.apply("maximum", 0).apply("minimum", before[0] - 1)
            index = [row, *index[own:]]
    return _ravel(g, index, reads[0].inputs[0].shape)


def _ravel(g: Builder, index: Sequence[Expr], shape: Shape) -> Expr:
    flat = g.constant(0, INT64)
    for at, length in zip(index, shape, strict=True):
        flat = flat * length + at if length > 1 else flat
    return flat


def _unravel(flat: Expr, shape: Shape) -> list[Expr]:
    index = []
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            index.append(flat.like(0))
        elif math.prod(shape[:axis]) == 1:
            index.append(flat)
        else:
            index.append(flat.apply("remainder", shape[axis]))
            flat = flat // shape[axis]
    return index[::-1]


def increment(g: Builder, new: Value, place: Value) -> Expr | None:
    """What `new` adds to `place`. None if it is no such sum."""
    base, numbering = _before_rearranging(place)

    def search(value: Value, wanted: Numbering, depth: int) -> Expr | None:
        """`wanted` says which element of `base` must lie behind each of `value`."""
        origin, found = _before_rearranging(value, base)
        if origin is base and np.array_equal(found, wanted):
            return g.full(value.type, neutral_of("add", value.dtype))
        node = value.node
        if node is None or not depth or not np.can_cast(place.dtype, value.dtype):
            return None
        first, *others = node.inputs or [value]
        if node.op in ("reshape", "transpose", "cast"):
            if node.op == "transpose":
                wanted = wanted.transpose(np.argsort(node.attrs["axes"]))
            inner = search(first, wanted.reshape(first.shape), depth - 1)
            if inner is not None and node.op == "cast":
                _require_room(place.type, value.dtype)
                _require_room(place.type, first.dtype)
            return None if inner is None else g.emit(node.op, inner, **node.attrs)
        if node.op == "select":
            yes, no = (search(side, wanted, depth - 1) for side in others)
            return None if yes is None or no is None else yes.where(g.expr(first), no)
        if node.op in ("add", "subtract"):
            orders = [node.inputs, node.inputs[::-1]][: 1 + (node.op == "add")]
            for own, other in orders:
                if (inner := search(own, wanted, depth - 1)) is not None:
                    term = g.expr(other) if node.op == "add" else -g.expr(other)
                    is_zero = inner.known is not None and not inner.known.any()
                    return term if is_zero else inner + term
        return None

    return search(new, numbering, _DEEPEST_SUM)


def _require_room(place: ArrayType, dtype: np.dtype[Any]) -> None:
    """NumPy checks a single integer against its dtype, which needs the old value."""
    is_checked = dtype.kind in "iu" and not place.shape
    if not np.can_cast(dtype, place.dtype, "safe" if is_checked else "same_kind"):
        raise CannotHoldError(dtype)


def _before_rearranging(
    value: Value, like: Value | None = None
) -> tuple[Value, Numbering]:
    """What `value` is a reshape or transpose of. That is `like`, if it is the same."""
    views = []
    while node := value.made_by("reshape", "transpose"):
        views.append(node)
        value = node.inputs[0]
    if like is not None and not _is_same_read(value, like):
        return value, np.empty(0, INT64)
    numbering = np.arange(value.size).reshape(value.shape)
    for node in reversed(views):
        numbering = getattr(numbering, node.op)(*node.attrs.values())
    return like or value, numbering


def _is_same_read(a: Value, b: Value) -> bool:
    one, other = (x.made_by(*_READS, "constant") for x in (a, b))
    if a is b or one is None or other is None:
        return a is b
    return node_key(one.op, (), one.attrs) == node_key(
        other.op, (), other.attrs
    ) and all(map(_is_same_read, one.inputs, other.inputs))


def nodes_by_handle(graph: Graph) -> dict[Value, list[tuple[Node, int]]]:
    """The ``scatter`` and ``target`` nodes of each input, and how often each runs."""
    found: dict[Value, list[tuple[Node, int]]] = {}
    for node in graph.nodes:
        if node.op in ("scatter", "target"):
            handle = node.inputs[node.op == "scatter"]
            found.setdefault(handle, []).append((node, 1))
        steps = known_steps(node) or 1
        for region in node.regions:
            for inner, uses in nodes_by_handle(region).items():
                outer = found.setdefault(node.inputs[region.inputs.index(inner)], [])
                outer += [(use, times * steps) for use, times in uses]
    return found


def elements_added(uses: Sequence[tuple[Node, int]]) -> int:
    return sum(node.inputs[-1].size * times for node, times in uses)
