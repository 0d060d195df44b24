"""``loop`` and ``cond`` on arrays. A region runs only for the items that reach it.

Both take the number of items, the operands, and the results to fill. A result that is
an `overwritten` operand already holds that operand, and the region writes into it.
"""

from collections.abc import Callable, Sequence

from batchify._backends.replay.library import Library
from batchify._backends.replay.updates import Picked, assign, copied_out, pick
from batchify._backends.threads import raise_if_abandoned
from batchify._devices import Array
from batchify._ir import SMALL_ARRAY, Node, Value, carried, known_steps, overwritten

Evaluate = Callable[..., list[Array]]
"""Runs a region, like `Interpreter.evaluate`."""


def lent_operands(node: Node) -> dict[int, int]:
    """As `overwritten`, but a region may not take a shared array for a batched one."""
    inputs = node.regions[0].inputs
    return {
        result: operand
        for result, operand in overwritten(node).items()
        if inputs[operand].batched == node.outputs[result].batched
    }


class Loop:
    """Items drop out as they finish, so a straggler holds no others back."""

    def __init__(
        self, node: Node, regions: Sequence[Evaluate], library: Library
    ) -> None:
        self._node, (self._body,), self._library = node, regions, library
        self._carried, self._in_place = carried(node), overwritten(node)
        self._steps = range(node.attrs["steps"])[:: -1 if node.attrs["reverse"] else 1]
        self._may_stop = known_steps(node) is None
        # The state for which a step may give one array to all items.
        self._spread = [
            i
            for i in range(self._carried)
            if node.outputs[i].batched and i not in self._in_place
        ]

    def __call__(
        self, count: int, operands: Sequence[Array], outs: Sequence[Array]
    ) -> None:
        library = self._library
        state = [
            outs[i] if i in self._in_place else copied_out(x)
            for i, x in enumerate(operands[: self._carried])
        ]
        captured = list(operands[self._carried :])
        items = None  # Those that still run, once some have finished.
        for step in self._steps:
            raise_if_abandoned()
            for i in self._spread:
                state[i] = library.spread(state[i], count)
            if self._may_stop and len(running := state[0].nonzero()[0]) < len(state[0]):
                if not len(running):
                    break
                items = library.xp.arange(count) if items is None else items
                self._store(outs, state, items, (~state[0]).nonzero()[0])
                items, count = items[running], len(running)
                state = [
                    pick(x, running) if i in self._in_place else x[running]
                    for i, x in enumerate(state)
                ]
                pairs = zip(captured, self._node.inputs[self._carried :], strict=True)
                captured = [_narrowed(x, v, running) for x, v in pairs]
            position = library.xp.full(1, step, "int64")
            results = self._body(count, [position, *state[1:], *captured])
            for stacked in reversed(outs[self._carried :]):
                rows = slice(None) if items is None else items
                stacked[rows, step] = copied_out(results.pop())
            state = self._next_state(state, results)
        for i, x in enumerate(state):
            if i not in self._in_place:
                outs[i][slice(None) if items is None else items] = x

    def _store(
        self, outs: Sequence[Array], state: list[Array], items: Array, finished: Array
    ) -> None:
        for i, x in enumerate(state):
            if i not in self._in_place:
                outs[i][items[finished]] = x[finished]

    def _next_state(self, state: list[Array], results: list[Array]) -> list[Array]:
        if not self._in_place:
            return list(map(copied_out, results))
        buffers = [state[i] for i in self._in_place]
        new = [
            x if i in self._in_place else _detached(self._library, x, buffers)
            for i, x in enumerate(results)
        ]
        for i in self._in_place:
            if new[i] is not state[i]:
                assign(state[i], copied_out(new[i]))
                new[i] = state[i]
        return new


class Cond:
    """A side that no item takes is not computed."""

    def __init__(
        self, node: Node, regions: Sequence[Evaluate], library: Library
    ) -> None:
        self._node, self._sides, self._library = node, regions, library
        self._in_place = lent_operands(node)

    def __call__(
        self, count: int, operands: Sequence[Array], outs: Sequence[Array]
    ) -> None:
        flag = copied_out(operands[0])
        lent = {operand: outs[result] for result, operand in self._in_place.items()}
        everything = [lent.get(i, x) for i, x in enumerate(operands)]
        for which, taken in enumerate((flag, ~flag)):
            side, (items,) = self._sides[which], taken.nonzero()
            if len(items) == len(flag):
                direct = {
                    value: outs[i]
                    for i, value in enumerate(self._node.regions[which].outputs)
                    if value.batched and i not in self._in_place
                }
                self._store(side(count, everything, direct), outs)
            elif len(items):
                targets = [pick(out, items) for out in outs]
                given = [
                    pick(x, items)
                    if v.size > SMALL_ARRAY and v.batched
                    else _narrowed(x, v, items)
                    for x, v in zip(everything, self._node.inputs, strict=True)
                ]
                for result, operand in self._in_place.items():
                    given[operand] = targets[result]
                self._store(side(len(items), given), targets)

    def _store(self, results: Sequence[Array], outs: Sequence[Array]) -> None:
        buffers = [outs[i] for i in self._in_place]
        changed = [
            (out, _detached(self._library, result, buffers))
            for out, result in zip(outs, results, strict=True)
            if result is not out
        ]
        for out, result in changed:
            assign(out, result)


def _narrowed(x: Array | Picked, value: Value, items: Array) -> Array | Picked:
    if not value.batched:
        return x
    return pick(x, items) if isinstance(x, Picked) else x[items]


def _detached(library: Library, x: Array | Picked, buffers: Sequence[Array]) -> Array:
    """`x` as an array that a later write to one of `buffers` does not change."""
    x = copied_out(x)
    for buffer in buffers:
        if not isinstance(buffer, Picked) and library.xp.may_share_memory(x, buffer):
            return x.copy()
    return x
