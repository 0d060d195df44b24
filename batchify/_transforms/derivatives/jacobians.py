"""Whole derivatives of a graph: Jacobians, and their products with one vector."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from batchify._ir import ArrayType, Graph, Reservation, Value, input_like, working_dtype
from batchify._transforms.dead_code import remove_dead_code
from batchify._transforms.derivatives import masked, rows
from batchify._transforms.derivatives.activity import active_values
from batchify._transforms.derivatives.basis import (
    Directions,
    all_dense,
    dimension,
    over_basis,
)
from batchify._transforms.derivatives.copying import withdraw_addresses
from batchify._transforms.derivatives.expressions import Builder, Expr
from batchify._transforms.derivatives.forward import Dual, Forward
from batchify._transforms.derivatives.halves import widen_halves
from batchify._transforms.derivatives.masked import Derivative, Masked
from batchify._transforms.derivatives.pieces import gathered, new_sums, whole
from batchify._transforms.derivatives.reverse import Sweep
from batchify._transforms.ragged import supply_addresses
from batchify._transforms.simplifier import simplify

Mode = Literal["auto", "forward", "reverse"]

# Directions are written out one by one, so that their zeros and ones fold away. Past
# these limits that takes too long to compile, and they become the steps of a loop.
_MOST_DIRECTIONS = 16
_MOST_NODES = 2500
# What a direction costs backward, in forward ones. Through a loop it needs a tape.
_REVERSE_COST, _REVERSE_COST_WITH_LOOP = 1.5, 3


class RaggedInput(NamedTuple):
    """An input that is the address of rows. Its derivative is that of one row.

    Attributes:
        position: The number of the input that says which row.
    """

    room: Reservation
    position: int


class Differentiable:
    """The function from a graph's first `inputs` to its first `outputs`.

    Each method gives a graph from all inputs and then any vectors, to all outputs and
    then the derivatives.

    Args:
        budget: The bytes that an item's tape should stay within.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: int,
        outputs: int,
        budget: int,
        ragged: Mapping[int, RaggedInput] = {},
    ) -> None:
        self._given = graph.inputs
        graph, self._reserved = supply_addresses(widen_halves(graph))
        self._graph, self._budget, self._ragged = simplify(graph), budget, ragged
        self._inputs = graph.inputs[:inputs]
        self._outputs = self._graph.outputs[:outputs]
        self._input_types = [
            ragged[i].room.row if i in ragged else value.type
            for i, value in enumerate(self._inputs)
        ]
        self._output_types = [value.type for value in self._outputs]

    def itself(self) -> Graph:
        g, inputs = self._start()
        return self._finish(g, self._push(g, inputs, [])[0], [])

    def jvp(self) -> Graph:
        g, inputs = self._start()
        tangents = [Masked(g.input(value.type)) for value in self._inputs]
        outputs, (pushed,) = self._push(g, inputs, [tangents])
        return self._finish(g, outputs, all_dense(g, pushed, self._output_types))

    def vjp(self) -> Graph:
        with contextlib.suppress(*self._forward_can_stand_in()):
            g, inputs = self._start()
            cotangents = [Masked(g.input(type)) for type in self._output_types]
            sweep = self._sweep(g, inputs)
            (pulled,) = self._pull(sweep, inputs, [cotangents])
            return self._finish(
                g, sweep.outputs, all_dense(g, pulled, self._input_types)
            )
        g, inputs = self._start()
        vectors = [g.input(type) for type in self._output_types]
        return self._finish(g, *self._gradient_by_forward(g, inputs, vectors))

    def gradient(self) -> Graph:
        """Of one real number. Unlike a Jacobian, it may be by complex inputs."""
        with contextlib.suppress(*self._forward_can_stand_in()):
            return self._jacobian_by_reverse()
        g, inputs = self._start()
        ones = [g.full(type, 1) for type in self._output_types]
        return self._finish(g, *self._gradient_by_forward(g, inputs, ones))

    def jacobian(self, mode: Mode) -> Graph:
        """A block for each output and then each input, with the output's axes first."""
        if mode == "reverse" or (mode == "auto" and self._is_cheaper_in_reverse()):
            with contextlib.suppress(*self._forward_can_stand_in()):
                return self._jacobian_by_reverse()
        return self._jacobian_by_forward()

    def _is_cheaper_in_reverse(self) -> bool:
        cost = _REVERSE_COST_WITH_LOOP if self._graph.holds("loop") else _REVERSE_COST
        return cost * dimension(self._output_types) < dimension(self._input_types)

    def _jacobian_by_forward(self) -> Graph:
        g, inputs = self._start()
        # Values cannot leave a loop over directions, so then they are computed apart.
        in_loop = self._loops_over(self._input_types)
        outputs = self._push(g, inputs, [])[0] if in_loop else []

        def push(basis: Directions) -> Directions:
            values, pushed = self._push(g, inputs, basis, checks=not in_loop)
            if not in_loop:
                outputs.extend(values)
            return pushed

        columns = self._over_basis(g, self._input_types, self._output_types, push)
        blocks = [
            _leading_axes_last(by_input[i], len(type.shape))
            for i in range(len(self._outputs))
            for by_input, type in zip(columns, self._input_types, strict=True)
        ]
        return self._finish(g, outputs, blocks)

    def _jacobian_by_reverse(self) -> Graph:
        g, inputs = self._start()
        sweep = self._sweep(g, inputs)
        found = self._over_basis(
            g,
            self._output_types,
            self._input_types,
            lambda basis: self._pull(sweep, inputs, basis),
        )
        return self._finish(g, sweep.outputs, [x for row in found for x in row])

    def _gradient_by_forward(
        self, g: Builder, inputs: list[Expr], cotangents: Sequence[Expr]
    ) -> tuple[list[Expr], list[Expr]]:
        """The derivative of ``Re(vdot(cotangents, outputs))``, by each element."""
        real = ArrayType((), working_dtype(np.dtype(float)))

        def push(basis: Directions) -> Directions:
            totals = []
            for tangents in self._push(g, inputs, basis, checks=False)[1]:
                terms = map(_inner_product, cotangents, tangents)
                totals.append([masked.sum_of(list(terms))])
            return totals

        found = self._over_basis(g, self._input_types, [real], push)
        pairs = zip(found, self._input_types, strict=True)
        return self._push(g, inputs, [])[0], [x.astype(t.dtype) for (x,), t in pairs]

    def _forward_can_stand_in(self) -> list[type[Exception]]:
        """For where reverse mode fails. A ragged input has no basis to go through."""
        return [] if self._ragged else [rows.IrregularRowsError]

    def _start(self) -> tuple[Builder, list[Expr]]:
        g = Builder()
        inputs = [g.input(value.type, batched=value.batched) for value in self._given]
        for i, ragged in self._ragged.items():
            g.given_rows[inputs[i].value] = ragged.room
        return g, inputs + [g.reserve(room) for room in self._reserved.values()]

    def _push(
        self,
        g: Builder,
        inputs: list[Expr],
        directions: Directions,
        checks: bool = True,
    ) -> tuple[list[Expr], Directions]:
        forward, count = Forward(g, len(directions), checks=checks), len(self._inputs)
        duals = [
            Dual(x, [each[i] for each in directions])
            for i, x in enumerate(inputs[:count])
        ]
        found = forward.run(
            self._graph, [*duals, *map(forward.constant, inputs[count:])]
        )
        pushed = [
            [x.tangents[k] for x in found[: len(self._outputs)]]
            for k in range(len(directions))
        ]
        return [x.value for x in found], pushed

    def _sweep(self, g: Builder, inputs: list[Expr]) -> Sweep:
        active = active_values(self._graph, self._inputs)
        return Sweep(g, self._graph, inputs, active, self._budget, checks=True)

    def _pull(
        self, sweep: Sweep, inputs: list[Expr], directions: Directions
    ) -> Directions:
        all_sums = [new_sums() for _ in directions]
        for sums, cotangents in zip(all_sums, directions, strict=True):
            for value, cotangent in zip(self._outputs, cotangents, strict=True):
                sums[value] += whole(cotangent)
        sweep.pull_back(all_sums)
        return [
            [
                rows.row_of(sums[x], inputs[self._ragged[i].position])
                if i in self._ragged
                else gathered(sums[x], x.type)
                for i, x in enumerate(self._inputs)
            ]
            for sums in all_sums
        ]

    def _loops_over(self, types: Sequence[ArrayType]) -> bool:
        count, nodes = dimension(types), sum(1 for _ in self._graph.walk())
        return count > _MOST_DIRECTIONS or (count > 2 and count * nodes > _MOST_NODES)

    def _over_basis(
        self,
        g: Builder,
        types: Sequence[ArrayType],
        results: Sequence[ArrayType],
        apply: Callable[[Directions], Directions],
    ) -> list[list[Expr]]:
        return over_basis(g, types, results, apply, in_loop=self._loops_over(types))

    def _finish(
        self, g: Builder, outputs: list[Expr], derivatives: list[Expr]
    ) -> Graph:
        graph = remove_dead_code(g.finish([*outputs, *derivatives]))
        doubt = next((node for node in graph.walk() if node.op == "may_fail"), None)
        if doubt and derivatives and self._outputs:
            # Only now is it known whether that part of the derivative was selected.
            failed = _any_nan(derivatives) & ~_any_nan(outputs[: len(self._outputs)])
            g.emit_all("check", failed, failure=doubt.attrs["failure"])
            graph = remove_dead_code(g.finish([*outputs, *derivatives]))
        return withdraw_addresses(graph, g.reserved)


def _leading_axes_last(x: Expr, count: int) -> Expr:
    return x.transpose((*range(count, x.ndim), *range(count)))


def _inner_product(cotangent: Expr, tangent: Derivative) -> Derivative:
    terms = tangent and tangent.map(
        lambda x: (x * cotangent.conj()).astype(working_dtype(np.dtype(float)))
    )
    return masked.reshape(masked.total(terms, tuple(range(cotangent.ndim))), ())


def _any_nan(arrays: Sequence[Expr]) -> Expr:
    flags = ((~x.equals(x)).reshape((x.size,)).reduce("any", (0,)) for x in arrays)
    return reduce(Expr.__or__, flags).reshape(())


def is_linear(graph: Graph, inputs: Sequence[Value]) -> bool:
    """Whether the derivative by those inputs does not depend on them."""
    g, graph = Builder(), supply_addresses(graph)[0]
    forward = Forward(g, 1, checks=False)
    duals = [
        Dual(g.input(x.type), [Masked(g.expr(input_like(x))) if x in inputs else None])
        for x in graph.inputs
    ]
    tangents = [dx.cleared() for _, (dx,) in forward.run(graph, duals) if dx]
    needed = remove_dead_code(g.finish(tangents))
    used = {x for node in needed.nodes for x in node.inputs}
    return used.isdisjoint(x.value for x, (dx,) in duals if dx)
