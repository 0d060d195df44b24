"""The few values that a traced integer can take, where the graph shows them."""

import itertools
from typing import Any

import numpy as np

from batchify._ir import SCALAR_OPS, VIEW_OPS, Value

_MOST = 32
_DEEPEST = 24


def candidates(value: Value, depth: int = 0) -> set[int] | None:
    """A set that holds every element of `value`, or None if there is no small one."""
    node = value.node
    if value.dtype.kind == "b":
        return {0, 1}
    if node is None or value.dtype.kind not in "iu" or depth > _DEEPEST:
        return None
    found: Any = None
    if node.op == "constant":
        found = node.attrs["value"].ravel().tolist()
    elif node.op == "reduce" and node.attrs["kind"].startswith("arg"):
        found = range(node.inputs[0].shape[node.attrs["axes"][0]])
    elif node.op == "reduce" and node.attrs["kind"] == "sum":
        terms = candidates(node.inputs[0], depth + 1)
        if terms is not None and terms <= {0, 1}:
            found = range(node.inputs[0].size // max(value.size, 1) + 1)
    elif node.op in ("select", "gather", "cast", "concatenate", *VIEW_OPS):
        first = node.op == "select"
        operands = node.inputs[:1] if node.op == "gather" else node.inputs[first:]
        sets = [candidates(operand, depth + 1) for operand in operands]
        if None not in sets:
            found = np.array([n for each in sets for n in each or ()], np.int64)
            found = found.astype(value.dtype).tolist()
    elif node.op in SCALAR_OPS:
        found = _apply(node.op, node.inputs, depth)
    return set(found) if found is not None and len(set(found)) <= _MOST else None


def _apply(op: str, operands: tuple[Value, ...], depth: int) -> list[int] | None:
    sets = [candidates(operand, depth + 4) for operand in operands]
    if op == "remainder" and (divisors := sets[1]) and min(divisors) > 0:
        return list(range(min(max(divisors), _MOST + 1)))
    if None in sets or op == "power":
        return None
    columns = np.array(list(itertools.product(*(each or () for each in sets)))).T
    with np.errstate(all="ignore"):
        return getattr(np, op)(*columns.astype(operands[0].dtype)).tolist()  # type: ignore[no-any-return]
