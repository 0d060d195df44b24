"""What passes and engines know of ``update``, the write into a part of an array.

In the graph it gives a new array. An engine overwrites the old one instead whenever
nothing reads that afterwards, so that a write costs only as much as its part.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from batchify._ir.graph import Node, Value
from batchify._ir.regions import carried
from batchify._ir.sizes import Shape

T = TypeVar("T")

# An array of up to this many elements is cheap to copy, and may live in registers.
SMALL_ARRAY = 64

_ATTRIBUTES = {"slice": "ranges", "reshape": "shape", "transpose": "axes"}


class PathStep(NamedTuple):
    """One primitive on the way from an array to a part of it, with its attribute.

    A ``gather`` has none. It takes the next of the update's indices.
    """

    op: str
    argument: Any = None

    def shape_after(self, shape: Shape) -> Shape:
        """For a ``gather``, that of one row."""
        if self.op == "slice":
            return tuple(map(len, self.argument))
        if self.op == "transpose":
            return tuple(shape[axis] for axis in self.argument)
        return self.argument if self.op == "reshape" else shape[1:]


Path = tuple[PathStep, ...]


def follow(path: Path, apply: Callable[..., T], x: T, indices: Iterable[T]) -> T:
    """The part of `x` at `path`. Each step is ``apply(op, *operands, **attrs)``."""
    remaining = iter(indices)
    for op, argument in path:
        if op == "gather":
            x = apply(op, x, next(remaining))
        else:
            x = apply(op, x, **{_ATTRIBUTES[op]: argument})
    return x


def may_collide(update: Node) -> bool:
    """Whether its last indices may name one row twice."""
    x, _, *indices = update.inputs
    if not indices or indices[-1].size <= 1:
        return False
    constant = indices[-1].made_by("constant")
    if constant is None:
        return True
    shape = x.shape
    for step in update.attrs["path"][:-1]:
        shape = step.shape_after(shape)
    rows = constant.attrs["value"].clip(0, shape[0] - 1)
    return len(np.unique(rows)) < len(rows)


def overwritten(node: Node) -> dict[int, int]:
    """For each result that is an operand after some updates: the operand's position."""
    return _overwritten(node, {})


def _overwritten(node: Node, seen: dict[Node, dict[int, int]]) -> dict[int, int]:
    """Without `seen`, the time would grow exponentially with the depth of regions."""
    if node.op == "update":
        return {0: 0}
    if node in seen:
        return seen[node]
    found = seen[node] = {}
    for region in node.regions:
        for result, value in enumerate(region.outputs):
            origin = _before_updates(value, seen)
            if origin is not value and origin.node is None:
                operand = region.inputs.index(origin)
                # A loop can only overwrite the state that this result becomes.
                may_pair = not carried(node) or operand == result < carried(node)
                if may_pair and operand not in found.values():
                    found.setdefault(result, operand)
    return found


def _before_updates(value: Value, seen: dict[Node, dict[int, int]]) -> Value:
    while node := value.node:
        operand = _overwritten(node, seen).get(node.outputs.index(value))
        if operand is None:
            break
        value = node.inputs[operand]
    return value
