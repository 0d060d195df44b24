"""Sums the gradient of a large table over the items, without making it for each.

An item's gradient is an array of zeros with a few rows added to it. Under ``reduce=``
each of those additions becomes a ``scatter`` into the total. They all come last in the
graph, so that an item which fails has added nothing.
"""

from typing import NamedTuple

import numpy as np

from batchify._ir import (
    INDEX_TYPE,
    SMALL_ARRAY,
    ArrayType,
    Graph,
    GraphBuilder,
    Node,
    Value,
    carried,
    emit_like,
    follow,
    may_collide,
    number_kind,
)
from batchify._transforms.conditions import as_literal
from batchify._transforms.derivatives.copying import copy_node
from batchify._transforms.derivatives.expressions import Builder, Expr
from batchify._transforms.scatters import as_runs, increment, reads_behind

# A smaller gradient is summed as any result is, which gives the same bits every time.
_SMALLEST_TABLE = 256
_MOST_TERMS = 20_000


class _DenseError(Exception):
    """An item adds to most of the table, so nothing would be saved."""


class _Term(NamedTuple):
    """`value` is to be added at `place`, a view of the total, by items with `flag`."""

    value: Value
    place: Expr
    flag: Expr


def scatter_sparse_sums(graph: Graph) -> tuple[Graph, dict[int, ArrayType]]:
    """Such outputs become one zero, and each gets a handle as the next input.

    Their positions and types are returned too.
    """
    scattered = {}
    for position, value in enumerate(graph.outputs):
        if value.size <= _SMALLEST_TABLE or number_kind(value.dtype) not in "fc":
            continue
        builder = GraphBuilder.after(graph)
        try:
            _Total(Builder(builder), value).add_all()
        except _DenseError:
            continue
        outputs = list(graph.outputs)
        outputs[position] = builder.constant(0, value.dtype)
        graph, scattered[position] = builder.finish(outputs), value.type
    return graph, scattered


class _Total:
    def __init__(self, g: Builder, output: Value) -> None:
        self._g, self._output, self._terms = g, output, 0
        self._handle = g.input(INDEX_TYPE)
        (self._whole,) = g.emit_all("target", self._handle, type=output.type, version=0)

    def add_all(self) -> None:
        self._add(_Term(self._output, self._whole, self._g.constant(True)), None)
        if not self._terms:
            raise _DenseError

    def _add(self, first: _Term, state: Value | None) -> list[_Term]:
        """Scatter a term part by part, but for the parts that are a loop's `state`."""
        pending, left = [first], []
        while pending:
            term = pending.pop()
            if term.value is state:
                left.append(term)
            elif not _is_zero(term.value):
                parts = self._parts(term)
                if parts is None:
                    self._scatter(term)
                pending += parts or ()
        return left

    def _scatter(self, term: _Term) -> None:
        g, (value, place, flag), size = self._g, term, self._whole.size
        self._terms += 1
        if 2 * value.size > size or self._terms > _MOST_TERMS:
            raise _DenseError
        part = g.expr(value).astype(self._whole.dtype)
        runs = as_runs(g, reads_behind(place.value)[1], part)
        g.emit_all("scatter", flag, self._handle, *runs, kind="add", size=size)

    def _parts(self, term: _Term) -> list[_Term] | None:
        """Terms with the same sum, if it has any that are simpler."""
        g, (value, place, flag), node = self._g, term, term.value.node
        if node is None or value.size <= SMALL_ARRAY:
            return None
        g.source, first = node.source or g.source, next(iter(node.inputs), value)
        if node.op == "add" or (node.op == "cast" and number_kind(first.dtype) in "fc"):
            return [term._replace(value=x) for x in node.inputs]
        if node.op == "reshape" or (node.op == "slice" and _takes_all(node)):
            return [_Term(first, place.reshape(first.shape), flag)]
        if node.op == "transpose":
            axes = tuple(np.argsort(node.attrs["axes"]).tolist())
            return [_Term(first, place.transpose(axes), flag)]
        if node.op == "select" and (test := as_literal(first)):
            taken = g.expr(test.flag) if test.truth else ~g.expr(test.flag)
            sides = zip(node.inputs[1:], (taken, ~taken), strict=True)
            return [_Term(side, place, flag & own) for side, own in sides]
        if node.op == "update" and not may_collide(node):
            return self._parts_of_update(term, node)
        if node.outputs.index(value) < carried(node):
            return self._parts_of_loop(term, node)
        return None

    def _parts_of_update(self, term: _Term, update: Node) -> list[_Term] | None:
        g, (before, part, *indices) = self._g, update.inputs
        path, rows = update.attrs["path"], list(map(g.expr, indices))
        if not _is_zero(before):
            old = follow(path, g.emit, g.expr(before), rows)
            if (added := increment(g, part, old.value)) is None:
                return None
            part = added.value
        place = term.place.read(path, rows)
        return [term._replace(value=before), _Term(part, place, term.flag)]

    def _parts_of_loop(self, term: _Term, loop: Node) -> list[_Term]:
        """Run the loop again, to scatter what each step adds. Its start is left."""
        g, (body,), count = self._g, loop.regions, carried(loop)
        position = loop.outputs.index(term.value)
        with g.region():
            state = [g.input(x.type, batched=x.batched) for x in body.inputs[:count]]
            captured = map(g.expr, loop.inputs[count:])
            copies = dict(zip(body.inputs, [*state, *captured], strict=True))
            for node in body.nodes:
                results = copy_node(
                    g, node, [copies[x] for x in node.inputs], effects=False
                )
                copies.update(zip(node.outputs, results, strict=False))
            outputs = [copies[x] for x in body.outputs[:count]]
            last = term._replace(value=outputs[position].value)
            left = self._add(last, state[position].value)
            # Unless the state passes through once, unmoved, a step does more than add.
            if [(x.place, x.flag) for x in left] != [(term.place, term.flag)]:
                raise _DenseError
            again = g.finish(outputs)
        emit_like(g.append, loop, loop.inputs[:count], [again])
        return [term._replace(value=loop.inputs[position])]


def _is_zero(value: Value) -> bool:
    while view := value.made_by("broadcast", "reshape"):
        value = view.inputs[0]
    constant = value.made_by("constant")
    return constant is not None and not constant.attrs["value"].any()


def _takes_all(taking: Node) -> bool:
    return bool(taking.attrs["ranges"] == tuple(map(range, taking.inputs[0].shape)))
