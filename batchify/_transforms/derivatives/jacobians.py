"""Whole derivatives of a graph: Jacobians, and their products with one vector."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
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
from batchify._transforms.derivatives.pieces import new_sums, summed, whole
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

    Where reverse mode cannot follow the reads of a ragged array, forward mode gives the
    same result at a higher price.

    Args:
        budget: The bytes that an item's tape should stay within.
        ragged: Those of the inputs that are addresses, by their positions.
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
        """With no derivative at all."""
        g, inputs = self._start()
        return self._finish(g, self._outputs_alone(g, inputs), [])

    def jvp(self) -> Graph:
        g, inputs = self._start()
        tangents = [Masked(g.input(value.type)) for value in self._inputs]
        outputs, (pushed,) = self._push(g, inputs, [tangents])
        return self._finish(g, outputs, all_dense(g, pushed, self._output_types))

    def vjp(self) -> Graph:
        return self._reverse_or(self._vjp_by_reverse, self._vjp_by_forward)

    def gradient(self) -> Graph:
        """Of one real number. Unlike a Jacobian, it may be by complex inputs."""
        by_forward = partial(self._vjp_by_forward, of_ones=True)
        return self._reverse_or(self._jacobian_by_reverse, by_forward)

    def jacobian(self, mode: Mode) -> Graph:
        """A block for each output and then each input, with the output's axes first."""
        if mode == "reverse" or (mode == "auto" and self._is_cheaper_in_reverse()):
            return self._reverse_or(
                self._jacobian_by_reverse, self._jacobian_by_forward
            )
        return self._jacobian_by_forward()

    def _reverse_or(
        self, by_reverse: Callable[[], Graph], by_forward: Callable[[], Graph]
    ) -> Graph:
        try:
            return by_reverse()
        except rows.IrregularRowsError:
            if self._ragged:  # Such an input has no basis for forward mode.
                raise
        return by_forward()

    def _is_cheaper_in_reverse(self) -> bool:
        cost = _REVERSE_COST_WITH_LOOP if self._graph.holds("loop") else _REVERSE_COST
        return cost * dimension(self._output_types) < dimension(self._input_types)

    def _jacobian_by_forward(self) -> Graph:
        g, inputs = self._start()
        # Values cannot leave a loop over directions, so then they are computed apart.
        in_loop = self._loops_over(self._input_types)
        outputs = self._outputs_alone(g, inputs) if in_loop else []

        def push(basis: Directions) -> Directions:
            values, pushed = self._push(g, inputs, basis, effects=not in_loop)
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

    def _vjp_by_reverse(self) -> Graph:
        g, inputs = self._start()
        cotangents = [Masked(g.input(type)) for type in self._output_types]
        sweep = self._sweep(g, inputs)
        (pulled,) = self._pull(sweep, inputs, [cotangents])
        return self._finish(g, sweep.outputs, all_dense(g, pulled, self._input_types))

    def _vjp_by_forward(self, *, of_ones: bool = False) -> Graph:
        """The derivative of ``Re(vdot(cotangents, outputs))``, by each element."""
        g, inputs = self._start()
        cotangents = [
            g.full(t, 1) if of_ones else g.input(t) for t in self._output_types
        ]
        real = ArrayType((), working_dtype(np.dtype(float)))

        def push(basis: Directions) -> Directions:
            totals = []
            for tangents in self._push(g, inputs, basis, effects=False)[1]:
                terms = map(_inner_product, cotangents, tangents)
                totals.append([masked.sum_of(list(terms))])
            return totals

        found = self._over_basis(g, self._input_types, [real], push)
        pairs = zip(found, self._input_types, strict=True)
        gradients = [x.astype(type.dtype) for (x,), type in pairs]
        return self._finish(g, self._outputs_alone(g, inputs), gradients)

    def _start(self) -> tuple[Builder, list[Expr]]:
        """A new graph, and its values for all the inputs of the function's."""
        g = Builder()
        inputs = [g.input(value.type, batched=value.batched) for value in self._given]
        for i, ragged in self._ragged.items():
            g.given_rows[inputs[i].value] = ragged.room
        return g, inputs + [g.reserve(room) for room in self._reserved.values()]

    def _outputs_alone(self, g: Builder, inputs: list[Expr]) -> list[Expr]:
        return self._push(g, inputs, [])[0]

    def _push(
        self,
        g: Builder,
        inputs: list[Expr],
        directions: Directions,
        effects: bool = True,
    ) -> tuple[list[Expr], Directions]:
        """All outputs, and for each direction the tangents of those that count."""
        forward, count = Forward(g, len(directions), effects=effects), len(self._inputs)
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
        return Sweep(g, self._graph, inputs, active, self._budget, effects=True)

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
                else summed(sums[x], x.type)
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
        # A rule marks with ``may_fail`` a NaN that it would rather report as a failure.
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
    forward = Forward(g, 1, effects=False)
    duals = [
        Dual(g.input(x.type), [Masked(g.expr(input_like(x))) if x in inputs else None])
        for x in graph.inputs
    ]
    tangents = [dx.cleared() for _, (dx,) in forward.run(graph, duals) if dx]
    needed = remove_dead_code(g.finish(tangents))
    used = {x for node in needed.nodes for x in node.inputs}
    differentiated = [x.value for x, (dx,) in duals if dx]
    return used.isdisjoint(differentiated)
