"""Sees that a comparison contradicts those before it, so that a recursion ends.

In ``if x > 0: return 1 - f(-x)``, the inner call cannot take the same side again.
"""

import math

import numpy as np

from batchify._control.route import Known
from batchify._ir import Value

_ORDERS = ("less", "less_equal")
_Interval = tuple[float, float]


def contradicts(flag: Value, known: Known) -> bool:
    """Whether `flag` is false wherever `known` holds. A NaN makes it false too."""
    node = flag.made_by(*_ORDERS)
    if node is None:
        return False
    a, b = node.inputs
    for fact, holds in known.items():
        other = fact.made_by(*_ORDERS)
        # Such as a < b after b <= a. One of the two must be strict.
        if other and holds and other.inputs == (b, a) and "less" in (node.op, other.op):
            return True
    (low, _), (_, high) = _interval(a, known), _interval(b, known)
    return low >= high if node.op == "less" else low > high


def _interval(x: Value, known: Known, depth: int = 4) -> _Interval:
    """Where `x` lies unless it is NaN, with both ends included."""
    if x.shape or x.dtype.kind not in "if":
        return -math.inf, math.inf
    if constant := x.made_by("constant"):
        return (constant.attrs["value"].item(),) * 2
    low, high = _from_operands(x, known, depth) if depth else (-math.inf, math.inf)
    for fact, holds in known.items():
        node = fact.made_by(*_ORDERS)
        if node is None or x not in node.inputs:
            continue
        smaller, larger = node.inputs if holds else node.inputs[::-1]
        limit = (larger if smaller is x else smaller).made_by("constant")
        if limit is None or np.isnan(limit.attrs["value"]):
            continue
        bound, inwards = limit.attrs["value"], -1 if smaller is x else 1
        if (node.op == "less") == holds:  # Strict, so the bound itself is outside.
            if x.dtype.kind == "f":
                bound = np.nextafter(bound, x.dtype.type(inwards * math.inf))
            else:
                bound = int(bound) + inwards
        if smaller is x:
            high = min(high, float(bound))
        else:
            low = max(low, float(bound))
    return low, high


def _from_operands(x: Value, known: Known, depth: int) -> _Interval:
    node = x.made_by("negative", "absolute", "add", "subtract", "divide")
    if node is None:
        return -math.inf, math.inf
    operands = [_interval(each, known, depth - 1) for each in node.inputs]
    low, high = operands[-1]
    if node.op in ("absolute", "divide") and low <= 0 <= high:
        return (0, max(-low, high)) if node.op == "absolute" else (-math.inf, math.inf)
    # Rounding keeps the order, so the ends give the ends.
    dtype = x.dtype if x.dtype.kind == "f" else float
    corners = getattr(np, node.op)(*np.ix_(*(np.array(x, dtype) for x in operands)))
    if np.isnan(corners).any():
        return -math.inf, math.inf
    return float(corners.min()), float(corners.max())
