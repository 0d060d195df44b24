"""Steps through a graph, holding each array no longer than it is needed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from batchify._backends.replay.library import Library
from batchify._backends.threads import ABANDONED
from batchify._devices import Array
from batchify._ir import VIEW_OPS, Graph, Node, Value


def last_uses(graph: Graph) -> list[list[Value]]:
    """For each node, the values that nothing after it needs."""
    needed = set(graph.outputs)
    dying = []
    for node in reversed(graph.nodes):
        dying.append(list({*node.inputs, *node.outputs} - needed))
        needed.update(node.inputs)
    return dying[::-1]


def direct_writes(graph: Graph) -> dict[Value, int]:
    """The values that are computed straight into an output, with its position."""
    positions: dict[Value, int] = {}
    for position, value in enumerate(graph.outputs):
        while reshape := value.made_by("reshape"):
            value = reshape.inputs[0]
        if value.batched and value.node and value.node.op not in VIEW_OPS:
            positions.setdefault(value, position)
    return positions


class _Step(NamedTuple):
    node: Node
    function: Callable[..., Array]
    fills: bool  # Whether it is handed its results to fill, or returns one.
    dying: list[Value]


class Interpreter:
    """A graph prepared for one library."""

    def __init__(self, graph: Graph, library: Library) -> None:
        self._graph = graph
        self._library = library
        self._direct = direct_writes(graph)
        self._alarms = [node.inputs[0] for node in graph.nodes if node.op == "alarm"]
        work = tuple(node for node in graph.nodes if node.op != "alarm")
        self._results = (*graph.outputs, *self._alarms)
        dying = last_uses(Graph(graph.inputs, work, self._results))
        self._steps = [self._step(*pair) for pair in zip(work, dying, strict=True)]

    def _step(self, node: Node, dying: list[Value]) -> _Step:
        library = self._library
        if node.op == "constant":
            return _Step(
                node, library.constant(node.attrs["value"][None]), False, dying
            )
        if node.op in VIEW_OPS:
            return _Step(node, library.view(node), False, dying)
        if "body" in node.attrs:
            body = Interpreter(node.attrs["body"], library)
            loop = _scan if node.op == "scan" else _while
            return _Step(node, partial(loop, node, body, library), True, dying)
        return _Step(node, library.operation(node), True, dying)

    def evaluate(
        self, count: int, inputs: Sequence[Array], given: Mapping[Value, Array] = {}
    ) -> list[Array]:
        """The outputs and then the alarms' flags. Values in `given` go there."""
        empty = self._library.xp.empty
        arrays = dict(zip(self._graph.inputs, inputs, strict=True))
        for node, function, fills, dying in self._steps:
            if fills:
                for v in node.outputs:
                    shape = (count if v.batched else 1, *v.shape)
                    arrays[v] = given[v] if v in given else empty(shape, v.dtype)
                function(*[arrays[v] for v in node.inputs + node.outputs])
            else:
                arrays[node.outputs[0]] = function(*[arrays[v] for v in node.inputs])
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


def _until_abandoned(steps: range) -> Iterable[int]:
    event = ABANDONED.get()
    return steps if event is None else takewhile(lambda _: not event.is_set(), steps)


def _scan(loop: Node, body: Interpreter, library: Library, *arrays: Array) -> None:
    states, length = loop.attrs["states"], loop.attrs["length"]
    operands, outs = arrays[: len(loop.inputs)], arrays[len(loop.inputs) :]
    if not outs:
        return
    count = len(outs[0])
    state, captured = list(operands[:states]), operands[states:]
    for step in _until_abandoned(range(length)[:: -1 if loop.attrs["reverse"] else 1]):
        state = [library.spread(x, count) for x in state]
        position = library.xp.full(1, step, "int64")
        state = body.evaluate(count, [position, *state, *captured])
        for stacked in reversed(outs[states:]):
            stacked[:, step] = state.pop()
    for out, last in zip(outs, state, strict=False):
        out[...] = last


def _while(loop: Node, body: Interpreter, library: Library, *arrays: Array) -> None:
    """Items drop out as they finish, so a straggler holds no others back."""
    operands, outs = arrays[: len(loop.inputs)], arrays[len(loop.inputs) :]
    state, captured = list(operands[: len(outs)]), list(operands[len(outs) :])
    per_item = [value.batched for value in loop.inputs[len(outs) :]]
    items = library.xp.arange(len(outs[0]))
    for _ in _until_abandoned(range(loop.attrs["max_steps"])):
        state = [library.spread(x, len(items)) for x in state]
        (running,) = state[0].nonzero()
        if len(running) < len(items):
            (finished,) = (~state[0]).nonzero()
            for out, x in zip(outs, state, strict=True):
                out[items[finished]] = x[finished]
            if not len(running):
                return
            items, state = items[running], [x[running] for x in state]
            pairs = zip(captured, per_item, strict=True)
            captured = [x[running] if batched else x for x, batched in pairs]
        state = body.evaluate(len(items), state[1:] + captured)
    for out, x in zip(outs, state, strict=True):
        out[items] = library.spread(x, len(items))
