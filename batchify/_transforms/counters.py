"""Recognises integers that go up or down evenly with a loop's step."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._ir import INDEX_TYPE, INT64, Graph, Value
from batchify._transforms.rewrites import Builder

_DEEPEST = 8


def positions_taken(index: Value, step: Value, steps: int) -> range | None:
    """The value of `index` at each step, if it is ``start + step * stride``."""
    start, stride = _affine(index, step, _DEEPEST) or (0, 0)
    return range(start, start + steps * stride, stride) if stride and steps else None


def position_at(out: Builder, step: Value, positions: range) -> Value:
    """``positions[step]``."""
    start, stride = (
        out.constant(np.array(n, np.int64)) for n in (positions.start, positions.step)
    )
    return out.emit("add", out.emit("multiply", step, stride), start)


def lies_within(positions: range, length: int) -> bool:
    return 0 <= positions[0] < length and 0 <= positions[-1] < length


def as_range(table: NDArray[Any] | None) -> range | None:
    """The range that a constant spells out, as one from ``np.arange`` does."""
    if table is None or table.dtype != INT64 or table.ndim != 1 or len(table) < 2:
        return None
    start, stride = int(table[0]), int(np.diff(table[:2])[0])
    is_even = stride and (np.diff(table) == stride).all()
    return range(start, start + len(table) * stride, stride) if is_even else None


def constant_stride(body: Graph, position: int) -> NDArray[Any] | None:
    """The constant that each step adds to the state at `position`, as in ``k += 1``."""
    counter, total = body.inputs[position], body.outputs[position].made_by("add")
    if counter.type != INDEX_TYPE or total is None or counter not in total.inputs:
        return None
    constants = filter(None, (x.made_by("constant") for x in total.inputs))
    return next((constant.attrs["value"] for constant in constants), None)


def _affine(value: Value, step: Value, levels: int) -> tuple[int, int] | None:
    """The start and the stride. Any overflow cancels in a result that fits."""
    node = value.node
    if value is step:
        return 0, 1
    if node is None or value.type != INDEX_TYPE or not levels:
        return None
    if node.op == "constant":
        return int(node.attrs["value"]), 0
    if node.op not in ("add", "subtract", "multiply", "negative"):
        return None
    match node.op, *(_affine(x, step, levels - 1) for x in node.inputs):
        case "negative", (start, stride):
            return -start, -stride
        case "add", (start, stride), (other_start, other_stride):
            return start + other_start, stride + other_stride
        case "subtract", (start, stride), (other_start, other_stride):
            return start - other_start, stride - other_stride
        case ("multiply", (start, stride), (factor, 0)) | (
            "multiply",
            (factor, 0),
            (start, stride),
        ):
            return start * factor, stride * factor
    return None
