"""Walks the graph, fusing what is read once into its reader and storing the rest."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from batchify._ir import (
    ELEMENTWISE_OPS,
    VIEW_OPS,
    Graph,
    Node,
    Value,
    carried,
    follow,
    has_effect,
    may_collide,
)
from batchify._kernel.complex_math import COMPLEX_FUNCTIONS
from batchify._kernel.demand import reads_per_element
from batchify._kernel.frame import Frame, Writable
from batchify._kernel.halves import convert
from batchify._kernel.indexing import unravel
from batchify._kernel.ir import Kernel, Op, Space, Store, walk
from batchify._kernel.linalg import FACTORISATIONS
from batchify._kernel.pruning import prune
from batchify._kernel.ragged import Row
from batchify._kernel.regions import lower_cond, lower_loop
from batchify._kernel.scalars import Scalar, apply, make_complex, select
from batchify._kernel.scatter import lower_scatter
from batchify._kernel.schedule import Schedule
from batchify._kernel.sums import matmul, reduce
from batchify._kernel.tensors import Stored, Tensor, elementwise, filled
from batchify._kernel.workspace import Workspace

# Rules call one another, so a long chain of them is cut by storing a link.
_MAX_RULES = 48
# Above this size a result is computed in its output, not copied there.
_LARGEST_COPIED_OUTPUT = 64
_IN_PIECES = "loop", "cond", "concatenate"


def lower(graph: Graph, schedule: Schedule) -> Kernel:
    """The kernel for a graph that has no ``check`` nodes."""
    w = Workspace(schedule)

    def operand(space: Space, value: Value) -> Stored:
        padded = value in schedule.padded
        return w.declare(space, value.shape, value.dtype, padded=padded)

    inputs = [operand("input" if v.batched else "shared", v) for v in graph.inputs]
    outputs = [operand("output", value) for value in graph.outputs]
    lowering = _GraphLowering(graph, Frame(w, graph, inputs), outputs)
    lowering.run()
    alarm = lowering.alarm.re if lowering.alarm is not None else None
    body = prune(w.builder.body, alarm)
    used = {s.array: None for s in walk(body) if isinstance(s, Op | Store)}
    return Kernel(
        inputs=tuple(tensor.array for tensor in inputs),
        outputs=tuple(tensor.array for tensor in outputs),
        scratch=tuple(a for a in used if a and a.space in ("table", "private", "team")),
        body=body,
        alarm=alarm,
    )


class _GraphLowering:
    """Lowers a graph or a region, writing each of `outputs` once it is known.

    Attributes:
        outputs_of: The outputs that each value must end up in.
        destinations: Where a value is to be computed, if not in a new array. That saves
            a copy.
    """

    def __init__(
        self, graph: Graph, frame: Frame, outputs: Sequence[Stored] = ()
    ) -> None:
        self.graph, self.frame = graph, frame
        self.w, self.tensors = frame.w, frame.tensors
        self.alarm: Scalar | None = None
        self.reads = reads_per_element(graph)
        self.outputs_of: dict[Value, list[Stored]] = {}
        for value, output in zip(graph.outputs, outputs, strict=False):
            self.outputs_of.setdefault(value, []).append(output)
        self.destinations = self._find_destinations()
        self._joined_in_advance: set[tuple[Node, tuple[range, ...]]] = set()
        self._place_stacked_parts()

    def run(self) -> list[Tensor]:
        for value in self.graph.inputs:
            self._define(value, self.tensors[value])
        for node in self.graph.nodes:
            if node.op == "alarm":
                raised = self.tensors[node.inputs[0]][()]
                self.alarm = raised if self.alarm is None else self.alarm | raised
            elif node.op == "scatter":
                lower_scatter(self.frame, node)
            elif any(x in self.reads for x in node.outputs) or has_effect(node):
                for value, tensor in zip(node.outputs, self._lower(node), strict=True):
                    self._define(value, tensor)
            self.frame.forget_dead(node)
        return [self.tensors[value] for value in self.graph.outputs]

    def _find_destinations(self) -> dict[Value, Stored]:
        """The values that are stored straight in an output."""
        destinations = {}
        for value, outputs in self.outputs_of.items():
            is_written_by_team = self.w.team_size > 1 and value.size > 1
            if is_written_by_team or value.size > _LARGEST_COPIED_OUTPUT:
                destinations[value] = outputs[0]
                # A long result gets no second copy just to blank failed items.
                if choice := value.made_by("select"):
                    for side in choice.inputs[1:]:
                        if _is_filled_in_pieces(side) and self.reads[side] == 1:
                            destinations[side] = outputs[0]
                            break
        return destinations

    def _place_stacked_parts(self) -> None:
        """A loop whose rows are joined to others writes them straight into place."""
        for node in self.graph.nodes:
            if node.op != "concatenate" or node.outputs[0] not in self.reads:
                continue
            (result,) = node.outputs
            # A select overwrites that memory, so nothing else may read a part of it.
            is_overwritten = (
                result in self.destinations and result not in self.outputs_of
            )
            for part, ranges in zip(node.inputs, _places_of_parts(node), strict=True):
                is_free = part not in self.destinations and part not in self.outputs_of
                is_stacked = _is_filled_in_pieces(part, ["loop"])
                if (
                    is_stacked
                    and is_free
                    and (self.reads[part] == 1 or not is_overwritten)
                ):
                    self.destinations[result] = self._storage(result)
                    self.destinations[part] = self.destinations[result].slice(ranges)
                    self._joined_in_advance.add((node, ranges))

    def _storage(self, value: Value) -> Stored:
        return self.destinations.get(value) or self.frame.allocate(value)

    def _define(self, value: Value, tensor: Tensor) -> None:
        if self._is_worth_storing(value, tensor):
            stored = self._storage(value)
            self.w.write(stored, tensor)
            tensor = stored
        for output in self.outputs_of.get(value, ()):
            if output is not tensor:
                self.w.write(output, tensor)
        self.tensors[value] = tensor

    def _is_worth_storing(self, value: Value, tensor: Tensor) -> bool:
        if value in self.w.schedule.stored:
            return True
        if tensor.rules > _MAX_RULES:
            return tensor.steps > 0 or not value.made_by("broadcast")
        if not tensor.steps or self.reads.get(value, 0) <= 1:
            return False
        if value.node is None or value.node.op in VIEW_OPS:
            return False
        return tensor.sums or value.nbytes <= self.w.schedule.largest_temporary

    def _lower(self, node: Node) -> Sequence[Tensor]:
        w, attrs = self.w, node.attrs
        if node.op == "loop":
            return lower_loop(self.frame, node, _lower_region, self._storage)
        if node.op == "cond":
            return lower_cond(self.frame, node, _lower_region, self._storage)
        if node.op == "update":
            return [self._update(node)]
        operands = self.frame.operands(node)
        if node.op in FACTORISATIONS:
            return self._factorise(node, operands)
        result = node.outputs[0]
        if not result.size:
            return [filled(result.shape, w.constant(0, result.dtype))]
        if node.op in ELEMENTWISE_OPS:
            return [elementwise(_scalar_function(node), result.dtype, *operands)]
        if node.op in VIEW_OPS or node.op == "gather":
            return [_view(node.op, *operands, **attrs)]
        if node.op in ("matmul", "reduce"):
            # A sum inside a sum would be read an element at a time, without blocking.
            operands = [w.copy(x) if x.sums else x for x in operands]
        match node.op, operands:
            case "constant", []:
                return [w.table(attrs["value"])]
            case "matmul", [a, b]:
                return [matmul(w, a, b)]
            case "reduce", [x]:
                return [reduce(w, x, attrs["kind"], attrs["axes"])]
            case "read_row", _:
                return [Row(w, result.type, operands).read()]
            case "write_row", [*place, row]:
                Row(w, node.inputs[-1].type, place).write(row)
                return place[:1]
            case "concatenate", _:
                return [self._concatenate(node, operands)]
        raise NotImplementedError(f"no lowering for {node.op}")

    def _concatenate(self, node: Node, parts: list[Tensor]) -> Stored:
        result = self._storage(node.outputs[0])
        for part, ranges in zip(parts, _places_of_parts(node), strict=True):
            if (node, ranges) not in self._joined_in_advance:
                self.w.write(result.slice(ranges), part)
        return result

    def _update(self, node: Node) -> Stored:
        w, (result,) = self.w, node.outputs
        if not (writable := self.frame.take_over(node, 0)):
            writable = Writable(self._storage(result))
            w.write(writable.stored, self.tensors[node.inputs[0]])
        _, part, *indices = self.frame.operands(node)
        place: Any = follow(node.attrs["path"], _view, writable.stored, indices)
        if writable.mask is not None:
            part = w.copy(Writable(place, writable.mask).masked(part))
        if may_collide(node):
            with w.operation(part.size * w.team_size):
                for i in w.range(part.shape[0]):
                    w.write(place.part(i), part.part(i))
        else:
            w.write(place, part)
        return writable.stored

    def _factorise(self, node: Node, operands: list[Tensor]) -> list[Stored]:
        w, (*stack, m, n) = self.w, node.inputs[0].shape
        results = [self._storage(value) for value in node.outputs]
        if not any(result.size for result in results):
            return results
        with w.operation(math.prod(stack) * m * n * max(m, n) * w.team_size):
            for layer in w.range(math.prod(stack)):
                leading = unravel(w.builder, layer, stack)
                parts = [
                    x.part(*leading) if stack else x for x in (*operands, *results)
                ]
                FACTORISATIONS[node.op](w, *parts, **node.attrs)
                w.barrier()
        return results


def _lower_region(region: Graph, frame: Frame) -> list[Tensor]:
    return _GraphLowering(region, frame).run()


def _view(op: str, x: Tensor, *indices: Tensor, **attrs: Any) -> Tensor:
    """A view or a gather. Of a `Stored` it is a `Stored`, and can be written to."""
    return x.take(*indices) if op == "gather" else getattr(x, op)(*attrs.values())


def _places_of_parts(join: Node) -> Iterator[tuple[range, ...]]:
    axis, start = join.attrs["axis"], 0
    for part in join.inputs:
        ranges = [range(length) for length in part.shape]
        ranges[axis] = range(start, start + part.shape[axis])
        yield tuple(ranges)
        start += part.shape[axis]


def _is_filled_in_pieces(value: Value, ops: Sequence[str] = _IN_PIECES) -> bool:
    """Whether it is stacked by a loop, a result of a branch, or joined from parts."""
    node = value.made_by(*ops)
    return node is not None and node.outputs.index(value) >= carried(node)


def _scalar_function(node: Node) -> Callable[..., Scalar]:
    special: Mapping[str, Callable[..., Scalar]] = {
        "cast": lambda x: convert(x, node.inputs[0].dtype, node.outputs[0].dtype),
        "select": select,
        "complex": make_complex,
    }
    if node.op in special:
        return special[node.op]
    if node.inputs[0].dtype.kind == "c":
        return COMPLEX_FUNCTIONS[node.op]
    return functools.partial(apply, node.op)
