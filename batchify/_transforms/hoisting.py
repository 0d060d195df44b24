"""Splits off the work that is the same for every item."""

from collections.abc import Iterable, Sequence
from itertools import compress

from batchify._ir import (
    VIEW_OPS,
    Graph,
    Node,
    Value,
    carried,
    close,
    emit_like,
    known_steps,
    live_nodes,
    may_not_end,
)
from batchify._transforms.dead_code import remove_dead_code
from batchify._transforms.flops import flops_of
from batchify._transforms.rewriter import Rewriter

_FREE = VIEW_OPS | {"constant"}
_FEWEST_SAVED_FLOPS = 100  # For each item. Fewer do not repay a loop of their own.
_LARGEST_TABLES = 32 << 20


def hoist_shared(graph: Graph) -> tuple[Graph, Graph]:
    """A prelude that runs once per call, and a body that runs for each item.

    The prelude takes the shared inputs. The body takes the batched inputs and then the
    prelude's outputs. Views and constants cost nothing, so they stay in the body, where
    an engine can see through them.
    """
    shared = tuple(value for value in graph.inputs if not value.batched)
    if graph.holds("loop"):
        graph = _LoopSplitter(shared).rewrite(graph)
    once = _computable(graph.nodes, set(shared))
    batched = tuple(value for value in graph.inputs if value.batched)
    rest = tuple(node for node in graph.nodes if node not in once)
    (body,), crossing = close([Graph(batched, rest, graph.outputs)], repeated=_FREE)
    return remove_dead_code(Graph(shared, tuple(once), tuple(crossing))), body


def _computable(nodes: Iterable[Node], known: set[Value]) -> dict[Node, None]:
    """In order, the nodes that need only `known`, to which their results are added."""
    found: dict[Node, None] = {}
    for node in nodes:
        if node.outputs and known.issuperset(node.inputs):
            found[node] = None
            known.update(node.outputs)
    return found


class _LoopSplitter(Rewriter):
    """Takes the shared part of a loop's work into a loop of its own, in the prelude.

    In a Kalman filter whose covariance no item affects, the first loop computes the
    gain of each step and stores it in a table. The items' loop only looks it up.
    """

    def __init__(self, shared_inputs: Iterable[Value]) -> None:
        super().__init__()
        self._in_prelude = set(shared_inputs)

    def visit(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        is_invariant = node.op in _FREE or self.builder is self.root
        if is_invariant and self._in_prelude.issuperset(operands):
            results = self.root.repeat(node, operands)
            self._in_prelude.update(results)
            return results
        # A table needs a row for each step, so their number must be known.
        if not carried(node) or not known_steps(node):
            return super().visit(node, operands)
        body = self.opened(node, node.regions[0], operands)
        state = operands[: carried(node)]
        return self._split(node, state, body) or emit_like(
            self.builder.emit_all, node, state, [body]
        )

    def _split(self, loop: Node, state: list[Value], body: Graph) -> list[Value] | None:
        shared = [not value.batched for value in loop.outputs]
        known = {*self._in_prelude, *compress(body.inputs, shared)}
        ahead = _computable((n for n in body.nodes if not may_not_end(n)), known)
        starts_ahead = self._in_prelude.issuperset(compress(state, shared))
        if not starts_ahead or not known.issuperset(compress(body.outputs, shared)):
            return None

        tabled = set(compress(body.inputs[1:], shared[1:]))
        moved = set()  # What is left out of the items' loop.
        for node in ahead:
            if flops_of(node) or not tabled.isdisjoint(node.inputs):
                tabled.update(node.outputs)
                if node.op not in ("broadcast", "reshape", "transpose"):
                    moved.add(node)
        kept = [i == 0 or not is_shared for i, is_shared in enumerate(shared)]
        nodes = tuple(node for node in body.nodes if node not in moved)
        rest = Graph((), nodes, tuple(compress(body.outputs, kept)))
        rest = Graph((), tuple(live_nodes(rest)), rest.outputs)
        read = [*(x for node in rest.nodes for x in node.inputs), *rest.outputs]
        tabled.difference_update(x for node in rest.nodes for x in node.outputs)
        rows = [value for value in dict.fromkeys(read) if value in tabled]
        if not _is_worthwhile(loop.attrs["steps"], moved, rows):
            return None

        first = Graph(
            tuple(compress(body.inputs, shared)),
            tuple(ahead),
            (*compress(body.outputs, shared), *rows),
        )
        self.root.source = loop.source
        once = emit_like(self.root.emit_all, loop, [*compress(state, shared)], [first])
        self._in_prelude.update(once)
        tables = once[sum(shared) :]
        second = _looking_up(tuple(compress(body.inputs, kept)), rest, rows, tables)
        emit = self.builder.emit_all
        each = emit_like(emit, loop, [*compress(state, kept)], [second])[1:]
        parts = {True: iter(once), False: iter(each)}
        return [next(parts[is_shared]) for is_shared in shared]


def _is_worthwhile(steps: int, moved: Iterable[Node], rows: Sequence[Value]) -> bool:
    """To look an element up costs about as much as one operation."""
    saved = sum(map(flops_of, moved)) - sum(row.size for row in rows)
    table_bytes = steps * sum(row.nbytes for row in rows)
    return steps * saved >= _FEWEST_SAVED_FLOPS and table_bytes <= _LARGEST_TABLES


def _looking_up(
    inputs: tuple[Value, ...],
    body: Graph,
    rows: Sequence[Value],
    tables: Sequence[Value],
) -> Graph:
    """The open `body`, reading each of `rows` from its table at the present step."""
    copy = Rewriter()
    copy.builder.inputs += inputs
    found = [copy.builder.emit("gather", table, inputs[0]) for table in tables]
    outputs = copy.inline(Graph(tuple(rows), body.nodes, body.outputs), found)
    return copy.builder.finish(outputs)
