"""Turns an array that a counted loop fills row by row into the loop's stacked rows.

A plain loop carries all of ``x`` as its state, and so fills it first and copies it out
afterwards. Only one row changes in a step, so only that and the latest few need exist::

    for k in range(n):                       previous = x[0]
        x[k + 1] = f(x[k])         ->        for k in range(n):
                                                 rows[k] = previous = f(previous)
                                             x = concatenate([x[:1], rows])
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from batchify._ir import (
    INT64,
    Graph,
    GraphBuilder,
    Node,
    Path,
    PathStep,
    Shape,
    Value,
    carried,
    emit_loop,
    follow,
    known_steps,
)
from batchify._transforms.conditions import tested_by
from batchify._transforms.counters import lies_within, position_at, positions_taken
from batchify._transforms.joins import move_axis
from batchify._transforms.rewriter import Rewriter
from batchify._transforms.simplifier import simplify

_LONGEST_LAG = 8  # Each earlier row that a step reads is carried from step to step.
_VIEWS = {"slice": "ranges", "reshape": "shape", "transpose": "axes"}


def stack_rows(graph: Graph) -> Graph:
    """For a simplified graph. The result is simplified."""
    if not any(map(_filled_arrays, graph.walk())):
        return graph
    return simplify(_Stacker().rewrite(graph))


class _Access(NamedTuple):
    """A read or a write, at `path` in one row. Each step takes the next position."""

    axis: int
    positions: range
    path: Path


@dataclass
class _Filled:
    """How a body uses an array of its state.

    Attributes:
        versions: The array at the start of the step, and after each write or branch.
        views: For each view of a version, that version and the path from it.
    """

    versions: set[Value]
    views: dict[Value, tuple[Value, Path]]
    accesses: dict[Node, _Access] = field(default_factory=dict)

    @property
    def written(self) -> _Access:
        return next(each for node, each in self.accesses.items() if node.op == "update")

    def lag(self, access: _Access) -> int:
        """How many steps ago that row was written. It is negative for a later row."""
        own = self.written.positions
        return (own.start - access.positions.start) * own.step


def _filled_arrays(loop: Node) -> dict[int, _Filled]:
    """By their position in the state."""
    if not carried(loop) or not known_steps(loop) or loop.attrs["reverse"]:
        return {}
    (body,), found = loop.regions, {}
    for i in range(1, carried(loop)):
        if body.outputs[i].made_by("update", "select") and body.outputs[i].shape:
            filled = _trace_uses(body, i, loop.attrs["steps"])
            if filled and _goes_row_by_row(filled, body, i):
                found[i] = filled
    return found


def _trace_uses(body: Graph, position: int, steps: int) -> _Filled | None:
    """None if any node needs more of the array than one row."""
    array, step = body.inputs[position], body.inputs[0]
    filled = _Filled({array}, {array: (array, ())})
    for node in body.nodes:
        uses = [i for i, x in enumerate(node.inputs) if x in filled.views]
        if not uses:
            continue
        version, path = filled.views[node.inputs[uses[0]]]
        is_whole = filled.versions.issuperset(node.inputs[i] for i in uses)
        if node.op in _VIEWS:
            view = PathStep(node.op, node.attrs[_VIEWS[node.op]])
            filled.views[node.outputs[0]] = version, (*path, view)
            continue
        if uses == [0] and (node.op == "gather" or (node.op == "update" and is_whole)):
            path += node.attrs.get("path", (PathStep("gather"),))
            indices = node.inputs[2:] if node.op == "update" else node.inputs[1:]
            positions = positions_taken(indices[0], step, steps) if indices else None
            if not positions or not (access := _locate(array.shape, path, positions)):
                return None
            filled.accesses[node] = access
        elif not (uses == [1, 2] and is_whole and tested_by(node)):
            return None
        if node.op != "gather":
            filled.versions.add(node.outputs[0])
            filled.views[node.outputs[0]] = node.outputs[0], ()
    return filled


def _locate(shape: Shape, path: Path, positions: range) -> _Access | None:
    """Moves the first gather of `path` to its front, if the views before it allow.

    So ``x.T[k][1:]`` becomes row ``k`` along axis 1 of ``x``, and ``[1:]`` within it.
    """
    at, shapes = path.index(PathStep("gather")), [shape]
    for view in path[:at]:
        shapes.append(view.shape_after(shapes[-1]))
    if not lies_within(positions, shapes.pop()[0]):
        return None
    axis, within = 0, list(path[at + 1 :])
    for (op, argument), before in zip(path[:at][::-1], shapes[::-1], strict=True):
        rest = (*argument[:axis], *argument[axis + 1 :])
        if op == "slice":
            taken = argument[axis]
            start, stride = taken[positions.start], taken.step * positions.step
            positions = range(start, start + len(positions) * stride, stride)
        elif op == "transpose":
            axis = argument[axis]
            rest = tuple(other - (other > axis) for other in rest)
        else:
            place = math.prod(argument[:axis]), argument[axis]
            places = [(math.prod(before[:i]), n) for i, n in enumerate(before)]
            if place not in places:
                return None
            axis = places.index(place)
        row = (*before[:axis], *before[axis + 1 :])
        identity = {
            "slice": map(range, row),
            "transpose": range(len(row)),
            "reshape": row,
        }
        if rest != tuple(identity[op]):
            within.insert(0, PathStep(op, rest))
    return _Access(axis, positions, tuple(within))


def _goes_row_by_row(filled: _Filled, body: Graph, position: int) -> bool:
    leaving = [i for i, value in enumerate(body.outputs) if value in filled.views]
    if leaving != [position] or body.outputs[position] not in filled.versions:
        return False
    if not any(node.op == "update" for node in filled.accesses):
        return False
    axis, positions, _ = filled.written
    # To join the rows with the rest copies the array, which a few writes do not repay.
    covers_most = 2 * len(positions) >= body.inputs[position].shape[axis]
    return (
        covers_most
        and abs(positions.step) == 1
        and all(
            (access.axis, access.positions.step) == (axis, positions.step)
            and filled.lag(access) <= _LONGEST_LAG
            and not (node.op == "update" and filled.lag(access))
            for node, access in filled.accesses.items()
        )
    )


class _Rows:
    """Stands for one filled array while the body is built again.

    Attributes:
        first: The rows before the first one that is written, the nearest first.
        latest: The body's inputs for the rows of the last steps, in that order.
    """

    def __init__(self, outer: GraphBuilder, filled: _Filled, initial: Value) -> None:
        self.filled = filled
        self._axis, self.positions, _ = filled.written
        self._initial = move_axis(outer, initial, self._axis, 0)
        start, stride = self.positions.start, self.positions.step
        lags = range(1, 1 + max(map(filled.lag, filled.accesses.values())))
        indices = [outer.constant(start - lag * stride, INT64) for lag in lags]
        self.first = [outer.emit("gather", self._initial, index) for index in indices]
        self.latest: list[Value] = []

    def initial_row(self, g: GraphBuilder, step: Value, positions: range) -> Value:
        return g.emit("gather", self._initial, position_at(g, step, positions))

    def on_row(
        self, g: GraphBuilder, step: Value, node: Node, new: Mapping[Value, Value]
    ) -> Value:
        """`node`, where each version of the array and each view is the present row."""
        operands = [new[x] for x in node.inputs]
        if node.op in _VIEWS:
            return operands[0]
        if test := tested_by(node):
            choices = operands[1:] if test.truth else operands[:0:-1]
            flag = g.emit("broadcast", new[test.flag], shape=choices[0].shape)
            return g.emit("select", flag, *choices)
        row, access = operands[0], self.filled.accesses[node]
        if node.op == "update":
            _, part, _, *indices = operands
            if not access.path:
                return part
            return g.emit("update", row, part, *indices, path=access.path)
        if (lag := self.filled.lag(access)) > 0:
            row = self.latest[lag - 1]
        elif lag < 0:
            row = self.initial_row(g, step, access.positions)
        return follow(access.path, g.emit, row, ())

    def whole(self, g: GraphBuilder, stacked: Value, *, ascending: bool) -> Value:
        """The array after the loop."""

        def rows(x: Value, taken: range) -> Value:
            return g.emit("slice", x, ranges=(taken, *map(range, x.shape[1:])))

        low, count = min(self.positions[0], self.positions[-1]), len(self.positions)
        parts = (
            rows(self._initial, range(low)),
            rows(stacked, range(count)[:: 1 if ascending else -1]),
            rows(self._initial, range(low + count, self._initial.shape[0])),
        )
        in_place = (move_axis(g, part, 0, self._axis) for part in parts)
        return g.emit("concatenate", *in_place, axis=self._axis)


class _Stacker(Rewriter):
    def visit(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        if not (filled := _filled_arrays(node)):
            return super().visit(node, operands)
        outer, count = self.builder, carried(node)
        arrays = {i: _Rows(outer, each, operands[i]) for i, each in filled.items()}
        # A loop that fills from the end becomes a reverse one, whose rows are in order.
        descends = all(rows.positions.step < 0 for rows in arrays.values())
        reverse = descends and len(node.outputs) == count
        body = self._body(node, operands, arrays, reverse=reverse)
        earlier = [row for rows in arrays.values() for row in rows.first]
        outer.source = node.source
        results = emit_loop(
            outer.emit_all,
            operands[0],
            [*operands[1:count], *earlier],
            body,
            steps=node.attrs["steps"],
            reverse=reverse,
        )
        state, stacked = list(results[:count]), results[count + len(earlier) :]
        for (i, rows), new_rows in zip(arrays.items(), stacked, strict=False):
            ascending = reverse or rows.positions.step > 0
            state[i] = rows.whole(outer, new_rows, ascending=ascending)
        return [*state, *stacked[len(arrays) :]]

    def _body(
        self,
        loop: Node,
        operands: list[Value],
        arrays: Mapping[int, _Rows],
        *,
        reverse: bool,
    ) -> Graph:
        """It hands the arrays on untouched, and so `simplify` drops them."""
        (body,), count, steps = loop.regions, carried(loop), range(loop.attrs["steps"])
        with self.inside(loop, body, operands) as inputs:
            g, new = self.builder, dict(zip(body.inputs, inputs, strict=True))
            step = position_at(g, inputs[0], steps[::-1] if reverse else steps)
            new[body.inputs[0]] = step
            owners = {x: rows for rows in arrays.values() for x in rows.filled.views}
            for i, rows in arrays.items():
                rows.latest = [g.input(x.type, batched=x.batched) for x in rows.first]
                new[body.inputs[i]] = rows.initial_row(g, step, rows.positions)
            for node in body.nodes:
                g.source = node.source
                if owner := next((owners[x] for x in node.inputs if x in owners), None):
                    new[node.outputs[0]] = owner.on_row(g, step, node, new)
                else:
                    results = self.visit(node, [new[x] for x in node.inputs])
                    new.update(zip(node.outputs, results, strict=True))
            outputs = [new[value] for value in body.outputs]
            state = [inputs[i] if i in arrays else outputs[i] for i in range(count)]
            for i, rows in arrays.items():
                state += [outputs[i], *rows.latest][:-1]
            return g.finish([*state, *(outputs[i] for i in arrays), *outputs[count:]])
