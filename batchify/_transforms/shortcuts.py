"""Cuts the costly sides of branches out of a graph, for the items that avoid them.

What is left is the *shortcut*. It has one more output, which is true for an item that
needs the whole graph after all::

    y = pinv(a) @ b if c else a @ b     ->     y, is_left_out = a @ b, c
"""

from collections.abc import Mapping, Sequence

from batchify._ir import Graph, Node, Value, holds_open_ended_loop, known_steps
from batchify._transforms.dead_code import remove_dead_code
from batchify._transforms.flops import steps_of
from batchify._transforms.rewriter import Rewriter

# An item that is left out has tried the shortcut in vain. So a side is cut only if it
# takes this many times as long as the shortcut does, memory traffic included.
_LEAST_RATIO = 16
_STEPS_TO_MOVE_AN_ELEMENT = 10
_MOST_ELEMENTS = 1 << 13  # Of an item's operands, which are copied if it is left out.
_GUESSED_PASSES = 8  # Of a loop that may stop early.


def find_shortcut(graph: Graph) -> Graph | None:
    """For a graph without checks. None if no side is costly enough."""
    conds = [x for x in graph.nodes if x.op == "cond" and x.inputs[0].batched]
    # What an item writes outside its results cannot be done a second time.
    if not conds or graph.holds("scatter") or graph.holds("write_row"):
        return None
    moved = sum(x.size for x in (*graph.inputs, *graph.outputs) if x.batched)
    if moved > _MOST_ELEMENTS:
        return None
    remaining = _STEPS_TO_MOVE_AN_ELEMENT * moved + _count_steps(graph)
    costs = {cond: list(map(_count_steps, cond.regions)) for cond in conds}
    remaining -= sum(map(max, costs.values()))
    cut = {}
    for cond, (then, otherwise) in sorted(costs.items(), key=lambda x: max(x[1])):
        if max(then, otherwise) >= _LEAST_RATIO * remaining:
            cut[cond] = then > otherwise
        else:
            remaining += max(then, otherwise)
    if not cut:
        return None
    shortcut = _Cutter(cut).shortcut_of(graph)
    # An item that is left out goes on with values that are not its own, and with those
    # a loop might never end.
    return None if holds_open_ended_loop(shortcut) else shortcut


def _count_steps(graph: Graph) -> float:
    return sum(
        (known_steps(node) or _GUESSED_PASSES) * sum(map(_count_steps, node.regions))
        if node.regions
        else steps_of(node)
        for node in graph.nodes
    )


class _Cutter(Rewriter):
    """`cut` says of each ``cond`` for which truth of its flag the side is dropped."""

    def __init__(self, cut: Mapping[Node, bool]) -> None:
        super().__init__()
        self._cut = cut
        self._is_left_out = self.root.constant(False)

    def shortcut_of(self, graph: Graph) -> Graph:
        outputs = self.rewrite(graph).outputs
        return remove_dead_code(self.root.finish([*outputs, self._is_left_out]))

    def visit(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        emit = self.builder.emit
        if node.op == "alarm":  # It comes last, when all who are left out are known.
            is_own = emit("invert", self._is_left_out)
            operands = [emit("bitwise_and", operands[0], is_own)]
        if node not in self._cut:
            return super().visit(node, operands)
        flag, (then, otherwise) = operands[0], node.regions
        takes_cut_side = flag if self._cut[node] else emit("invert", flag)
        self._is_left_out = emit("bitwise_or", self._is_left_out, takes_cut_side)
        return self.inline(otherwise if self._cut[node] else then, operands)
