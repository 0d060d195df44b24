"""Computes a loop's sequence a row at a time, in the loop, so that it is not stored."""

from batchify._ir import ELEMENTWISE_OPS, VIEW_OPS, Node, PathStep, Value
from batchify._transforms.counters import position_at
from batchify._transforms.rewrites import Emitter, written_ranges

_SHORTEST = 128  # Fewer rows are better computed at once, and cost little to keep.
_DEEPEST = 64


def _takes_memory(x: Value) -> bool:
    """For each item: shared values and views of inputs do not."""
    while view := x.made_by(*VIEW_OPS):
        x = view.inputs[0]
    return x.batched and x.node is not None


class Stream:
    """The rows of sequences at `step`, a new one in each of up to `length` steps."""

    def __init__(self, emitter: Emitter, step: Value, length: int) -> None:
        self._s, self._step, self._length = emitter, step, length
        self._rows: dict[tuple[Value, Value], Value] = {}

    def row(self, x: Value) -> Value:
        if x.batched and _SHORTEST <= self._length <= x.shape[0]:
            return self._row(x, self._step, _DEEPEST)
        return self._s.emit("gather", x, self._step)

    def _row(self, x: Value, at: Value, levels: int) -> Value:
        if (x, at) not in self._rows:
            row = None
            if x.node and levels and (x.node.op == "broadcast" or _takes_memory(x)):
                row = self._computed(x.node, at, levels - 1)
            self._rows[x, at] = row or self._s.emit("gather", x, at)
        return self._rows[x, at]

    def _computed(self, node: Node, at: Value, levels: int) -> Value | None:
        """The row from its operands' rows, if it needs no others."""
        if len(node.outputs) > 1 or node.regions:
            return None
        emit, op, attrs = self._s.emit, node.op, node.attrs
        first, (length, *rest) = node.inputs[0], node.outputs[0].shape
        shape, same_length = tuple(rest), first.shape[:1] == (length,)

        def rows(position: Value = at) -> list[Value]:
            return [self._row(x, position, levels) for x in node.inputs]

        if op in ELEMENTWISE_OPS:
            return emit(op, *rows(), **attrs)
        if op == "reshape" and same_length:
            return emit(op, *rows(), shape=shape)
        if op == "broadcast":
            if first.ndim > len(shape):
                flat = first.shape[1:]
                first = rows()[0] if same_length else emit("reshape", first, shape=flat)
            return emit(op, first, shape=shape)
        if op == "slice":
            taken, *others = attrs["ranges"]
            position = position_at(self._s, at, taken)
            return emit(op, *rows(position), ranges=tuple(others))
        if op == "concatenate" and attrs["axis"]:
            return emit(op, *rows(), axis=attrs["axis"] - 1)
        if (ranges := written_ranges(node)) and ranges[0] == range(length):
            return emit(op, *rows(), path=(PathStep("slice", ranges[1:]),))
        if op == "reduce" and 0 not in attrs["axes"]:
            axes = tuple(axis - 1 for axis in attrs["axes"])
            return emit(op, *rows(), kind=attrs["kind"], axes=axes)
        if op == "matmul" and first.ndim == 2:
            row = emit(
                "reshape", self._row(first, at, levels), shape=(1, first.shape[1])
            )
            return emit("reshape", emit(op, row, node.inputs[1]), shape=shape)
        return None
