"""Steps through a graph, holding each array no longer than it is needed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

from batchify._backends.replay import updates
from batchify._backends.replay.library import Library, Operation
from batchify._backends.replay.lifetimes import direct_writes, last_uses, plan_reuse
from batchify._backends.replay.regions import Cond, Loop, lent_operands
from batchify._backends.replay.updates import Picked, copied_out
from batchify._devices import Array
from batchify._ir import VIEW_OPS, Graph, Node, Value, carried, may_collide, overwritten

# Takes the number of items, a node's operands and the arrays to fill with its results.
Filler = Callable[[int, Sequence[Array], Sequence[Array]], object]


class _Step(NamedTuple):
    """How to run one node.

    Attributes:
        function: A `Filler` or an `Operation`, or for a view or a constant what gives
            its one result.
        starts: For a result that starts as a copy of an operand, that operand.
        reused: Those of these operands that are overwritten instead of copied.
        spared: Views of them that are still needed, and so are copied first.
    """

    node: Node
    function: Callable[..., Array]
    kind: Literal["filler", "operation", "view"]
    dying: list[Value]
    starts: Mapping[Value, Value] = {}
    reused: Collection[Value] = ()
    spared: Sequence[Value] = ()


class Interpreter:
    """A graph prepared for one library.

    Args:
        lent: The inputs that it may overwrite.
        compiled: Fillers for nodes that are not to be interpreted. These overwrite
            nothing.
    """

    def __init__(
        self,
        graph: Graph,
        library: Library,
        lent: Collection[Value] = (),
        compiled: Mapping[Node, Filler] = {},
    ) -> None:
        self._graph = graph
        self._library = library
        self._direct = direct_writes(graph)
        self._alarms = [node.inputs[0] for node in graph.nodes if node.op == "alarm"]
        nodes = tuple(node for node in graph.nodes if node.op != "alarm")
        self._results = (*graph.outputs, *self._alarms)
        work = Graph(graph.inputs, nodes, self._results)
        reuses = plan_reuse(work, lent)
        self._steps = []
        for node, dying in zip(nodes, last_uses(work), strict=True):
            if node in compiled:
                step = _Step(node, compiled[node], "filler", dying)
            elif node.op == "constant" or node.op in VIEW_OPS:
                step = _Step(node, self._viewer(node), "view", dying)
            elif node.regions or node.op in ("gather", "update", "scatter"):
                pairs = overwritten(node).items()
                starts = {node.outputs[i]: node.inputs[k] for i, k in pairs}
                filler = self._filler(node)
                step = _Step(node, filler, "filler", dying, starts, *reuses[node])
            else:
                step = _Step(node, library.operation(node), "operation", dying)
            self._steps.append(step)

    def _viewer(self, node: Node) -> Callable[..., Array]:
        if node.op == "constant":
            return self._library.constant(node.attrs["value"][None])
        view = self._library.view(node)
        return lambda x: (
            Picked(view(x.array), x.items) if isinstance(x, Picked) else view(x)
        )

    def _filler(self, node: Node) -> Filler:
        library = self._library
        if node.regions:
            lent = lent_operands(node).values()
            regions = [
                Interpreter(region, library, [region.inputs[i] for i in lent]).evaluate
                for region in node.regions
            ]
            return (Loop if carried(node) else Cond)(node, regions, library)
        if node.op == "gather":
            return lambda _, operands, outs: updates.gather(library, *operands, *outs)
        if node.op == "scatter":
            return partial(_scatter, library, library.operation(node))
        return partial(_update, library, node)

    def evaluate(
        self, count: int, inputs: Sequence[Array], given: Mapping[Value, Array] = {}
    ) -> list[Array]:
        """The outputs and then the alarms' flags. Values in `given` go there."""
        empty = self._library.xp.empty
        arrays = dict(zip(self._graph.inputs, inputs, strict=True))
        get = arrays.__getitem__
        has_picked = Picked in map(type, inputs)
        for node, function, kind, dying, starts, reused, spared in self._steps:
            if kind == "operation":
                for v in node.outputs:
                    shape = (count if v.batched else 1, *v.shape)
                    arrays[v] = given[v] if v in given else empty(shape, v.dtype)
                operands = map(get, node.inputs)
                function(
                    *(map(copied_out, operands) if has_picked else operands),
                    *map(get, node.outputs),
                )
            elif kind == "filler":
                for v in spared:
                    arrays[v] = copied_out(arrays[v]).copy()
                for v in node.outputs:
                    if v in starts and starts[v] in reused:
                        arrays[v] = arrays[starts[v]]
                        continue
                    shape = (count if v.batched else 1, *v.shape)
                    arrays[v] = given[v] if v in given else empty(shape, v.dtype)
                    if v in starts:
                        arrays[v][...] = copied_out(arrays[starts[v]])
                function(count, [*map(get, node.inputs)], [*map(get, node.outputs)])
            else:
                arrays[node.outputs[0]] = function(*map(get, node.inputs))
            for value in dying:
                del arrays[value]
        return [arrays[value] for value in self._results]

    def fill(
        self, count: int, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> bool:
        """Write the outputs, and say whether an alarm was raised."""
        given = {
            v: outputs[i].reshape(count, *v.shape) for v, i in self._direct.items()
        }
        results = self.evaluate(count, inputs, given)
        written = set(self._direct.values())
        for position, out in enumerate(outputs):
            if position not in written:
                out[...] = results[position]
        return any(flag.any() for flag in results[len(outputs) :])


def _scatter(
    library: Library,
    kernel: Operation,
    count: int,
    operands: Sequence[Array],
    _: Sequence[Array],
) -> None:
    """Each item adds, even if all add the same."""
    *others, runs = map(copied_out, operands)
    kernel(*others, library.spread(runs, count))


def _update(
    library: Library,
    node: Node,
    _: int,
    operands: Sequence[Array],
    outs: Sequence[Array],
) -> None:
    (target,), (part, *indices) = outs, map(copied_out, operands[1:])
    if library.assigns_in_order or not may_collide(node):
        updates.update(library, target, node.attrs["path"], part, indices)
    else:
        before = copied_out(target)
        after = library.xp.empty(before.shape, before.dtype)
        library.common_operation(node)(before, part, *indices, after)
        updates.assign(target, after)
