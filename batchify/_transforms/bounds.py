"""Interval arithmetic, just enough to prove that common checks cannot fire.

Every element of a value lies within its bounds, or is NaN.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from batchify._ir import VIEW_OPS, Node, Value


class Bounds(NamedTuple):
    low: float
    high: float


_NOT_NEGATIVE = Bounds(0, math.inf)


def widest_bounds(dtype: np.dtype[Any]) -> Bounds:
    if dtype.kind in "iu":
        half = 1 << (8 * dtype.itemsize - 1)
        return Bounds(-half, half - 1) if dtype.kind == "i" else Bounds(0, 2 * half - 1)
    return Bounds(0, 1) if dtype.kind == "b" else Bounds(-math.inf, math.inf)


def compare(op: str, a: Bounds, b: Bounds, *, exact: bool) -> bool | None:
    """The result of a comparison, if the bounds decide it. Only inexact can be NaN."""
    if op in ("equal", "not_equal"):
        return op == "not_equal" if a.high < b.low or b.high < a.low else None
    if a.low > b.high or (op == "less" and a.low == b.high):
        return False
    if exact and (a.high < b.low or (op == "less_equal" and a.high == b.low)):
        return True
    return None


def result_bounds(node: Node, result: Value, operands: Sequence[Bounds]) -> Bounds:
    widest = widest_bounds(result.dtype)
    if result.dtype.kind in "bc" or not result.size:
        return widest
    rule = _float_bounds if result.dtype.kind == "f" else _integer_bounds
    found = _selection_bounds(node, operands) or rule(node, operands)
    # An integer that might wrap around could be anything.
    fits = found and widest.low <= found.low and found.high <= widest.high
    return found if found and fits else widest


def _hull(parts: Sequence[Bounds]) -> Bounds:
    return Bounds(min(part.low for part in parts), max(part.high for part in parts))


def _selection_bounds(node: Node, operands: Sequence[Bounds]) -> Bounds | None:
    """For operations whose results are among their operands."""
    op = node.attrs["kind"] if node.op == "reduce" else node.op
    if op == "constant":
        table = node.attrs["value"]
        return Bounds(table.min().item(), table.max().item())
    if op in VIEW_OPS or op in ("gather", "max", "min"):
        return operands[0]
    if op in ("select", "concatenate"):
        return _hull(operands[op == "select" :])
    if op in ("minimum", "maximum"):
        return Bounds(*map(min if op == "minimum" else max, *operands))
    return None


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
    if op == "cast" and source.dtype.kind != "f":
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
