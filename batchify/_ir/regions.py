"""Builds the two nodes that hold graphs of their own: ``loop`` and ``cond``.

Those graphs are regions. Both nodes follow one convention, so a pass can walk them
without asking which it has: operand 0 is a flag, and a region has an input for each
operand of its node and an output for each result, at the same position. The first
`carried` positions of a loop pass from step to step; its body sees the step's number in
the place of the flag. The other operands are captured: the region only reads them.

While a region is built it is open: its nodes use outer values directly. Closing it
turns those into captured operands.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from batchify._ir.graph import MAX_ROWS, Graph, Node, Value
from batchify._ir.sharing import copy_node

Emit = Callable[..., Sequence[Value]]
"""Adds a node and gives its results, like `GraphBuilder.emit_all`."""

NO_STEP_LIMIT = 2**63 - 1
_SEEN_THROUGH = ("constant", "broadcast")


def emit_loop(
    emit: Emit,
    running: Value,
    state: Sequence[Value],
    body: Graph,
    *,
    steps: int,
    reverse: bool = False,
    **attrs: Any,
) -> Sequence[Value]:
    """The open `body` maps ``(step, *state)`` to ``(running, *state, *rows)``."""
    attrs |= {"steps": min(steps, NO_STEP_LIMIT), "reverse": reverse}
    return _emit(emit, "loop", [running, *state], [body], attrs)


def emit_cond(
    emit: Emit, flag: Value, then: Graph, otherwise: Graph
) -> Sequence[Value]:
    """Both sides are open, and have no inputs."""
    return _emit(emit, "cond", [flag], [then, otherwise], {})


def emit_like(
    emit: Emit, node: Node, leading: Sequence[Value], regions: Sequence[Graph]
) -> Sequence[Value]:
    """`node` around other open regions. `leading` is its flag and any state."""
    return _emit(emit, node.op, leading, regions, dict(node.attrs))


def _emit(
    emit: Emit,
    op: str,
    leading: Sequence[Value],
    regions: Sequence[Graph],
    attrs: dict[str, Any],
) -> Sequence[Value]:
    own = len(regions[0].inputs)
    closed, captured = close(regions, leading[own:])
    attrs |= {"carried": own, "regions": closed}
    return emit(op, *leading[:own], *captured, **attrs)


def close(
    regions: Sequence[Graph],
    captured: Iterable[Value] = (),
    repeated: Container[str] = _SEEN_THROUGH,
) -> tuple[tuple[Graph, ...], list[Value]]:
    """Copies of open graphs that take the same outer values as their last inputs.

    Those values are returned too, starting with `captured`. An outer value that one of
    the `repeated` operations made is made again inside, where passes can see it.
    """
    outer = dict.fromkeys(captured)
    parts = []
    for region in regions:
        copies = {value: value for value in region.inputs}
        nodes: list[Node] = []
        # What is still to be copied, last first: a node, or a value that is needed.
        pending: list[Node | Value] = [*live_nodes(region), *region.outputs]
        pending.reverse()
        while pending:
            item = pending.pop()
            if isinstance(item, Node):
                if missing := [x for x in item.inputs if x not in copies]:
                    pending += [item, missing[0]]
                else:
                    nodes.append(copy_node(item, [copies[x] for x in item.inputs]))
                    copies.update(zip(item.outputs, nodes[-1].outputs, strict=True))
            elif item not in copies:
                if item.node and item.node.op in repeated:
                    pending.append(item.node)
                else:
                    outer[item], copies[item] = None, input_like(item)
        parts.append((region, nodes, copies))
    closed = tuple(
        Graph(
            (*region.inputs, *(_input_for(value, copies) for value in outer)),
            tuple(nodes),
            tuple(copies[value] for value in region.outputs),
        )
        for region, nodes, copies in parts
    )
    return closed, list(outer)


def _input_for(outer: Value, copies: dict[Value, Value]) -> Value:
    copy = copies.get(outer)
    return copy if copy and copy.node is None else input_like(outer)


def input_like(value: Value) -> Value:
    return Value(value.shape, value.dtype, value.batched, name=value.name)


def live_nodes(graph: Graph) -> list[Node]:
    """Those that an output or an effect depends on."""
    live, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs) or has_effect(node):
            nodes.append(node)
            live.update(node.inputs)
    return nodes[::-1]


def has_effect(node: Node) -> bool:
    """Whether it is, or holds, a ``check``, a ``scatter`` or an ``alarm``."""
    if not node.regions:
        return not node.outputs
    return any(has_effect(inner) for region in node.regions for inner in region.nodes)


def scatters(op: str, attrs: Mapping[str, Any]) -> bool:
    """Whether such a node adds into a target, so that twice is not the same as once."""
    return op == "scatter" or any(x.holds("scatter") for x in attrs.get("regions", ()))


def carried(node: Node) -> int:
    """How many operands and results pass from step to step, the flag included."""
    return int(node.attrs.get("carried", 0))


def known_steps(node: Node) -> int | None:
    """How often a region of `node` runs, or None for a loop that may stop early."""
    if not carried(node):
        return 1
    flags = node.inputs[0], node.regions[0].outputs[0]
    constants = [flag.made_by("constant") for flag in flags]
    is_counted = all(constant and constant.attrs["value"] for constant in constants)
    return node.attrs["steps"] if is_counted and not _has_no_limit(node) else None


def holds_open_ended_loop(graph: Graph) -> bool:
    """Whether its running time depends on the data, however small the items."""
    return any(known_steps(node) is None for node in graph.walk())


def may_not_end(node: Node) -> bool:
    """Such a node must not run for items, or on paths, that would not have run it."""
    inner = (inside for region in node.regions for inside in region.walk())
    return _has_no_limit(node) or any(map(_has_no_limit, inner))


def _has_no_limit(node: Node) -> bool:
    return bool(node.attrs.get("steps", 0) > MAX_ROWS)
