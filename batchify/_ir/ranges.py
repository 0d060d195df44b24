"""What can be proved about a value from how it was computed.

Its bounds show that an index is in range or a check cannot fire. The few values that an
integer can take let tracing try each in turn. The difference of two integers gives the
length of a slice such as ``x[i : i + 3]``.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchify._ir.dtypes import arithmetic_dtype, number_kind
from batchify._ir.graph import Node, Value
from batchify._ir.op_groups import VIEW_OPS
from batchify._ir.scalar_ops import SCALAR_OPS

_MOST_CANDIDATES = 32
_DEEPEST_CANDIDATES = 24
_DEEPEST_DIFFERENCE = 8


class Bounds(NamedTuple):
    """Every element of a value lies within these, or is NaN."""

    low: float
    high: float


_NOT_NEGATIVE = Bounds(0, math.inf)


class Ranges:
    """Finds the ranges of values on demand, and remembers their bounds."""

    def __init__(self) -> None:
        self._bounds: dict[Value, Bounds] = {}

    def count_steps(self, step: Value, steps: int) -> None:
        """Note that `step` is the first input of the body of such a loop."""
        self._bounds[step] = Bounds(0, max(steps - 1, 0))

    def bounds(self, target: Value) -> Bounds:
        known, pending = self._bounds, [target]
        while pending:
            value = pending.pop()
            node = value.node
            if value in known:
                continue
            if node is None or node.regions or value.dtype.kind in "bc":
                known[value] = _widest_bounds(value.dtype)
            elif missing := [x for x in node.inputs if x not in known]:
                pending += [value, *missing]
            else:
                operands = [known[x] for x in node.inputs]
                known[value] = _result_bounds(node, value, operands)
        return known[target]

    def candidates(self, value: Value, depth: int = 0) -> set[int] | None:
        """A small set that holds every element of an integer `value`, or None."""
        if value.dtype.kind not in "biu" or depth > _DEEPEST_CANDIDATES:
            return None
        found = self._enumerate(value.node, depth) if value.node else None
        if found is not None and len(found) <= _MOST_CANDIDATES:
            return found
        low, high = map(int, self.bounds(value))
        return set(range(low, high + 1)) if high - low < _MOST_CANDIDATES else None

    def _enumerate(self, node: Node, depth: int) -> set[int] | None:
        """Unlike bounds, this sees that ``100 * np.argmax(x)`` has few values."""
        dtype = node.outputs[0].dtype
        if node.op == "constant":
            return set(map(int, np.unique(node.attrs["value"])))
        if dtype.kind == "b":
            return None
        if node.op in SCALAR_OPS and node.op != "power":
            # Arithmetic counts for more, since it multiplies the work.
            sets = [self.candidates(x, depth + 4) for x in node.inputs]
            if not all(sets):
                return None
            columns = np.array(list(itertools.product(*filter(None, sets))), dtype).T
            with np.errstate(all="ignore"):
                return set(getattr(np, node.op)(*columns).tolist())
        sources = node.inputs if node.op == "cast" else node.inputs[_picked_from(node)]
        sets = [self.candidates(x, depth + 1) for x in sources]
        if not sets or None in sets:
            return None
        numbers = np.array(list(set().union(*filter(None, sets))), sources[0].dtype)
        return set(numbers.astype(dtype).tolist())


def _widest_bounds(dtype: np.dtype[Any]) -> Bounds:
    if dtype.kind in "iu":
        half = 1 << (8 * dtype.itemsize - 1)
        return Bounds(-half, half - 1) if dtype.kind == "i" else Bounds(0, 2 * half - 1)
    return Bounds(0, 1) if dtype.kind == "b" else Bounds(-math.inf, math.inf)


def compare_bounds(op: str, a: Bounds, b: Bounds, *, exact: bool) -> bool | None:
    """The result of a comparison, if the bounds decide it. Only inexact can be NaN."""
    if op in ("equal", "not_equal"):
        return op == "not_equal" if a.high < b.low or b.high < a.low else None
    if a.low > b.high or (op == "less" and a.low == b.high):
        return False
    if exact and (a.high < b.low or (op == "less_equal" and a.high == b.low)):
        return True
    return None


def _result_bounds(node: Node, result: Value, operands: Sequence[Bounds]) -> Bounds:
    widest = _widest_bounds(result.dtype)
    if not result.size:
        return widest
    rule = _float_bounds if number_kind(result.dtype) == "f" else _integer_bounds
    found = _selection_bounds(node, operands) or rule(node, operands)
    # An integer that might wrap around could be anything.
    fits = found and widest.low <= found.low and found.high <= widest.high
    return found if found and fits else widest


def _hull(parts: Sequence[Bounds]) -> Bounds:
    return Bounds(min(part.low for part in parts), max(part.high for part in parts))


def _picked_from(node: Node) -> slice:
    """The operands among whose elements are all those of the result, if any."""
    op = node.attrs["kind"] if node.op == "reduce" else node.op
    if op in VIEW_OPS or op in ("gather", "max", "min"):
        return slice(1)
    places = {"select": slice(1, 3), "concatenate": slice(None), "update": slice(2)}
    return places.get(op, slice(0))


def _selection_bounds(node: Node, operands: Sequence[Bounds]) -> Bounds | None:
    """For operations whose results are among their operands."""
    if node.op == "constant":
        table = node.attrs["value"]
        table = table.astype(arithmetic_dtype(table.dtype), copy=False)
        return Bounds(table.min().item(), table.max().item())
    if node.op in ("minimum", "maximum"):
        return Bounds(*map(min if node.op == "minimum" else max, *operands))
    sources = operands[_picked_from(node)]
    return _hull(sources) if sources else None


def _float_bounds(node: Node, operands: Sequence[Bounds]) -> Bounds | None:
    op = node.attrs["kind"] if node.op == "reduce" else node.op
    if op == "absolute":
        return Bounds(0, max(-operands[0].low, operands[0].high))
    if op in ("sqrt", "exp", "hypot"):
        return _NOT_NEGATIVE
    if op == "multiply" and node.inputs[0] is node.inputs[1]:
        return _NOT_NEGATIVE
    if op in ("add", "multiply", "sum", "prod", "cast") and _hull(operands).low >= 0:
        return _NOT_NEGATIVE
    return None


def _integer_bounds(node: Node, operands: Sequence[Bounds]) -> Bounds | None:
    if not node.inputs:
        return None
    op = node.attrs["kind"] if node.op == "reduce" else node.op
    source, a, b = node.inputs[0], operands[0], operands[-1]
    if op in ("argmax", "argmin"):
        return Bounds(0, source.shape[node.attrs["axes"][0]] - 1)
    if op == "lu":
        return Bounds(0, source.shape[-1] - 1)
    if op == "cast" and source.dtype.kind in "biu":
        return a
    if op == "sum":
        terms = source.size // node.outputs[0].size
        return Bounds(a.low * terms, a.high * terms)
    if op == "add":
        return Bounds(a.low + b.low, a.high + b.high)
    if op == "subtract":
        return Bounds(a.low - b.high, a.high - b.low)
    if op == "multiply":
        corners = [x * y for x in a for y in b]
        return Bounds(min(corners), max(corners))
    if op == "remainder" and b.low > 0:
        return Bounds(0, b.high - 1)
    if op == "floor_divide" and b.low == b.high > 0:
        return Bounds(a.low // b.low, a.high // b.low)
    return None


def fixed_difference(
    a: Value, b: Value, number: Callable[[Value], int | None]
) -> int | None:
    """``a - b`` if all items have the same, as for ``3 * (i + 1)`` and ``3 * i``.

    That holds where no integer overflows. `number` gives a value if it is known.
    """
    constant = 0
    factors: dict[Value, int] = {}
    pending = [(a, 1, _DEEPEST_DIFFERENCE), (b, -1, _DEEPEST_DIFFERENCE)]
    while pending:
        value, factor, depth = pending.pop()
        node = value.node if depth and value.dtype.kind in "iu" else None
        op, inputs = (node.op, node.inputs) if node else ("", ())
        if (known := number(value)) is not None:
            constant += factor * known
        elif op == "cast" and inputs[0].dtype.kind in "iu":
            pending.append((inputs[0], factor, depth - 1))
        elif op in ("add", "subtract"):
            second = factor if op == "add" else -factor
            pending += [(inputs[0], factor, depth - 1), (inputs[1], second, depth - 1)]
        elif op == "multiply" and (scale := number(inputs[0])) is not None:
            pending.append((inputs[1], factor * scale, depth - 1))
        elif op == "multiply" and (scale := number(inputs[1])) is not None:
            pending.append((inputs[0], factor * scale, depth - 1))
        else:
            factors[value] = factors.get(value, 0) + factor
    return None if any(factors.values()) else constant
