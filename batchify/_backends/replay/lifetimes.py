"""How long replay needs each array, and so where it can put a result."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from batchify._ir import VIEW_OPS, Graph, Node, Value, overwritten


class Reuse(NamedTuple):
    """The operands that a node overwrites, and the views of them to copy first."""

    operands: list[Value]
    spared: list[Value]


def last_uses(graph: Graph) -> list[list[Value]]:
    """For each node, the values that nothing after it needs."""
    needed = set(graph.outputs)
    dying = []
    for node in reversed(graph.nodes):
        dying.append(list({*node.inputs, *node.outputs} - needed))
        needed.update(node.inputs)
    return dying[::-1]


def plan_reuse(graph: Graph, lent: Collection[Value] = ()) -> dict[Node, Reuse]:
    """`lent` are the inputs that may be overwritten, as computed arrays may."""
    writable = set(lent)
    bases: dict[Value, Value] = {}
    live_views: defaultdict[Value, set[Value]] = defaultdict(set)
    plan = {}
    for node, dying in zip(graph.nodes, last_uses(graph), strict=True):
        reuse = plan[node] = Reuse([], [])
        for result, position in overwritten(node).items():
            x = node.inputs[position]
            is_free = x in writable and x in dying and node.inputs.count(x) == 1
            fits = x.batched == node.outputs[result].batched
            if is_free and fits and sum(view.size for view in live_views[x]) < x.size:
                reuse.operands.append(x)
                reuse.spared.extend(live_views.pop(x))
        if node.op in VIEW_OPS:
            base = bases[node.outputs[0]] = bases.get(node.inputs[0], node.inputs[0])
            live_views[base].add(node.outputs[0])
        elif node.op != "constant":
            writable.update(node.outputs)
        for value in dying:
            live_views[bases.get(value, value)].discard(value)
    return plan


def direct_writes(graph: Graph) -> dict[Value, int]:
    """The values that are computed straight into an output, with its position."""
    in_place = {
        node.outputs[result]
        for node, reuse in plan_reuse(graph).items()
        for result, position in overwritten(node).items()
        if node.inputs[position] in reuse.operands
    }
    positions: dict[Value, int] = {}
    for position, value in enumerate(graph.outputs):
        while reshape := value.made_by("reshape"):
            value = reshape.inputs[0]
        is_computed = value.node and value.node.op not in VIEW_OPS
        if value.batched and is_computed and value not in in_place:
            positions.setdefault(value, position)
    return positions
