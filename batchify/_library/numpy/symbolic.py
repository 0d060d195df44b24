"""What can be proved about traced values from how they were computed."""

from collections.abc import Callable

from batchify._ir import Value
from batchify._tracing import known_value, wrap

_DEPTH = 8


def is_same(a: Value, b: Value, depth: int = _DEPTH) -> bool:
    """Whether two values are computed alike, as in ``x[x < 0] = -x[x < 0]``."""
    first, second = a.node, b.node
    if a is b or first is None or second is None or not depth:
        return a is b
    if (first.op, a.type, len(first.inputs)) != (second.op, b.type, len(second.inputs)):
        return False
    if first.op == "constant":
        return bool(first.attrs["value"].tobytes() == second.attrs["value"].tobytes())
    pairs = zip(first.inputs, second.inputs, strict=True)
    return (
        first.attrs == second.attrs
        and first.outputs.index(a) == second.outputs.index(b)
        and all(is_same(p, q, depth - 1) for p, q in pairs)
    )


def fixed_difference(a: Value, b: Value) -> int | None:
    """``a - b`` if all items have the same, as for ``3 * (i + 1)`` and ``3 * i``.

    That holds where no integer overflows. Shared values are read only if they matter,
    since the trace then depends on them.
    """
    difference = _difference(a, b, _constant)
    return _difference(a, b, _shared) if difference is None else difference


def _difference(
    a: Value, b: Value, number: Callable[[Value], int | None]
) -> int | None:
    constant = 0
    factors: dict[Value, int] = {}
    pending = [(a, 1, _DEPTH), (b, -1, _DEPTH)]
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
            term = next((seen for seen in factors if is_same(seen, value)), value)
            factors[term] = factors.get(term, 0) + factor
    return None if any(factors.values()) else constant


def _constant(value: Value) -> int | None:
    node = value.made_by("constant")
    return int(node.attrs["value"]) if node else None


def _shared(value: Value) -> int | None:
    known = known_value(wrap(value))
    return None if known is None else int(known)


def is_position_below(index: Value, length: int) -> bool:
    """Whether `index` comes from an ``argmax`` or ``argmin`` that must be in range."""
    node = index.made_by("reduce")
    if node is None or not node.attrs["kind"].startswith("arg"):
        return False
    return bool(node.inputs[0].shape[node.attrs["axes"][0]] <= length)
