"""Traces a call into a graph of its own, and emits that graph's derivative."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from batchify._api.derivatives.structs import Struct, branching_trace, build, row_value
from batchify._config import config
from batchify._ir import ArrayType, Graph, Reservation, Value, close
from batchify._library.derivatives import changed_order, derivative_order, inline
from batchify._sandbox.snapshot import Snapshot
from batchify._tracing import (
    BatchedMatrix,
    contents_of,
    kind_of,
    refuse,
    value_of,
    wrap,
)
from batchify._tracing.ragged import (
    RaggedArray,
    address_of,
    placeholder,
    refuse_ragged,
    stored,
)
from batchify._transforms.derivatives import (
    Differentiable,
    NoDerivativeError,
    RaggedInput,
    without_markers,
)

# Longer tapes no longer stay in a core's cache, and checkpoints are as fast.
_LARGEST_TAPE = 128 << 10
_TAPES_FOR_EACH_THREAD = 64  # A vector of 16 items, each with several loops.


def tape_budget() -> int:
    """The bytes for one loop of one item. A power of two, so that it seldom changes."""
    share = config.memory_budget // (config.threads * _TAPES_FOR_EACH_THREAD)
    return min(_LARGEST_TAPE, 1 << max(share.bit_length() - 1, 0))


def run_merged(run: Callable[[], Any], reaches: Sequence[Any]) -> Any:
    """Run user's code in an inner scope, where all its branches must merge."""
    trace, runs = branching_trace(), 0
    snapshot = Snapshot(reaches, trace.sandbox)

    def counted() -> Any:
        nonlocal runs
        runs += 1
        if runs > 1 and snapshot.unrestorable:
            refuse(
                f"this differentiated function can change a {snapshot.unrestorable} "
                "from outside, but is run once for each of its branches",
                "Turn that into a list or an array first.",
            )
        return run()

    return trace.call_root(counted, snapshot)


class Recording:
    """A call of ``function(*structs) -> (result, aux)``, which is not in the trace yet.

    Args:
        arguments: What is differentiated.
        reaches: All else that the function can get at.

    Attributes:
        inputs: The leaves of the arguments that have derivatives.
        outputs: Those of the result.
    """

    def __init__(
        self,
        function: Callable[..., tuple[Any, Any]],
        arguments: Sequence[Struct],
        reaches: Sequence[Any],
    ) -> None:
        trace = branching_trace()
        self.inputs = [x for argument in arguments for x in argument.inexact_leaves()]
        self._operands = list(map(operand_for, self.inputs))
        self._ragged: dict[int, RaggedInput] = {}
        for i, x in enumerate(self.inputs):
            if isinstance(x, RaggedArray):
                row = x._row.shape[1:], x.dtype
                room = Reservation(0, x._extent.source, ArrayType(*row))
                self._ragged[i] = RaggedInput(room, len(self._operands))
                self._operands.append(placeholder(x._extent))
        with trace.nested() as scope, changed_order(1), _own_generators():
            # As per-item values they cannot be read as constants, which would hide
            # what depends on them.
            symbols = [scope.input(x.type, batched=True) for x in self._operands]

            def run() -> tuple[Any, Any]:
                remaining = iter(symbols)
                return function(*(self._symbolic(x, remaining) for x in arguments))

            result, aux = run_merged(run, reaches)
            self.result, self._aux = Struct(result, "the result"), Struct(aux, "aux")
            self.result.require_numbers()
            self.outputs = self.result.inexact_leaves()
            leaves = [*self.result.leaves, *self._aux.leaves]
            positions = [each.position for each in trace.sandbox.generators]
            held = [value for leaf in (*leaves, *positions) for value in _held_by(leaf)]
            # The graph gives the outputs, and then all else that is needed outside.
            self._held = [*map(row_value, self.outputs), *held]
            self._positions = list(map(contents_of, positions))
            (self._graph,), captured = close([trace.finish(self._held)])
            self._contents = [_contents(leaf) for leaf in leaves]
        if write := next((x for x in self._graph.walk() if x.op == "scatter"), None):
            refuse(
                "a function that is differentiated adds into a shared argument",
                "Return the value with has_aux, and add it outside that function.",
                write.source,
            )
        trace.has_derivatives = True
        self._operands += captured
        last = next((value.node for value in self._held), None)
        self.result_source = last.source if last else None

    def _symbolic(self, argument: Struct, symbols: Iterator[Value]) -> Any:
        """The argument with inputs of the new graph in the place of its floats."""
        leaves = list(argument.leaves)
        for i, x in zip(argument.inexact, argument.inexact_leaves(), strict=True):
            if isinstance(x, RaggedArray):
                row = ArrayType(x._row.shape[1:], x.dtype)
                leaves[i] = stored(next(symbols), x._extent, row)
            else:
                leaves[i] = wrap(next(symbols), kind_of(x))
        return build(argument.tree, leaves)

    def emit(
        self, differentiate: Callable[[Differentiable], Graph], *vectors: Value
    ) -> list[Value]:
        """Add the call and a derivative of it to the trace, and return the latter."""
        trace, budget = branching_trace(), tape_budget()
        if self._graph.holds("loop"):
            trace.sandbox.guards.require(f"{{}}() == {budget}", tape_budget)
        counts = len(self.inputs), len(self.outputs)
        try:
            graph = differentiate(
                Differentiable(self._graph, *counts, budget, self._ragged)
            )
        except NoDerivativeError as error:
            problem = error.args
        else:
            return self._inline(graph, vectors)
        refuse(*problem)  # Here, so that the user sees no chain of two errors.

    def _inline(self, graph: Graph, vectors: Sequence[Value]) -> list[Value]:
        can_fail = (r.holds("check") for node in graph.nodes for r in node.regions)
        if any(can_fail) and branching_trace().may_be_caught():
            refuse(
                "a loop in this differentiated function can fail, which a try around "
                "the derivative cannot catch",
                "Move the try into the function.",
            )
        graph = graph if derivative_order() else without_markers(graph)
        found = inline(graph, [*self._operands, *vectors])
        self._outside = dict(zip(self._held, found, strict=False))
        return found[len(self._held) :]

    def finish(self) -> tuple[Any, Any]:
        """After `emit`: the result and `aux`. Generators move on by what was drawn."""
        generators = branching_trace().sandbox.generators
        for generator, position in zip(generators, self._positions, strict=True):
            if (moved := self._outer(position)) is not contents_of(generator.position):
                generator.position[...] = wrap(moved)
        leaves = [*self.result.leaves, *self._aux.leaves]
        leaves = list(map(self._outer_leaf, leaves, self._contents))
        count = len(self.result.leaves)
        self.result.leaves = leaves[:count]
        self.outputs = self.result.inexact_leaves()
        result = build(self.result.tree, leaves[:count])
        return result, build(self._aux.tree, leaves[count:])

    def _outer(self, contents: Any) -> Any:
        """What a value of the recorded graph became in the trace."""
        return self._outside[contents] if isinstance(contents, Value) else contents

    def _outer_leaf(self, leaf: Any, contents: Any) -> Any:
        if isinstance(leaf, RaggedArray):
            extent = leaf._extent._replace(length=self._outer(leaf._extent.length))
            return RaggedArray(wrap(self._outer(contents), "array"), extent, leaf._axis)
        if isinstance(leaf, BatchedMatrix):
            return wrap(self._outer(contents), kind_of(leaf))
        return leaf


def operand_for(x: Any) -> Value:
    """What stands for a differentiated leaf, or for its tangent, in the graph."""
    if not isinstance(x, RaggedArray):
        return value_of(x)
    if x._axis:
        refuse_ragged(
            "a derivative by an array with the ragged axis anywhere but first"
        )
    return address_of(x)


def _contents(leaf: Any) -> Any:
    if isinstance(leaf, RaggedArray):
        return contents_of(leaf._row)
    return contents_of(leaf) if isinstance(leaf, BatchedMatrix) else None


def _held_by(leaf: Any) -> list[Value]:
    """The traced values of the inner scope that a leaf of the result needs outside."""
    held = [
        _contents(leaf),
        leaf._extent.length if isinstance(leaf, RaggedArray) else None,
    ]
    return [value for value in held if isinstance(value, Value)]


@contextmanager
def _own_generators() -> Iterator[None]:
    """An inner scope cannot write outer arrays, such as the position of a generator."""
    generators = list(branching_trace().sandbox.generators)
    outer = [generator.position for generator in generators]
    for generator in generators:
        generator.position = wrap(contents_of(generator.position))
    try:
        yield
    finally:
        for generator, position in zip(generators, outer, strict=True):
            generator.position = position
