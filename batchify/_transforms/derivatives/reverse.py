"""Reverse mode: computes the function, then pulls cotangents back through it.

A node's rule is transposed. A region is computed again on the way back: a side of a
branch from its operands, and the body of a loop from the tape.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress

from batchify._ir import Graph, Node, Value, carried
from batchify._transforms.derivatives import evaluation, regions, rows
from batchify._transforms.derivatives.activity import active_in_regions, active_values
from batchify._transforms.derivatives.copying import copy_node
from batchify._transforms.derivatives.expressions import Builder, Expr
from batchify._transforms.derivatives.pieces import (
    Sums,
    add_cotangents,
    new_sums,
    pop_cotangents,
    summed,
    whole,
)
from batchify._transforms.derivatives.regions import Bundle
from batchify._transforms.derivatives.reverse_loops import TapedLoop
from batchify._transforms.derivatives.rules import linearise
from batchify._transforms.derivatives.tapes import Key, Tape


class Sweep:
    """One run of a graph, with all that is needed to go back through it.

    Args:
        budget: The bytes that an item's tape should stay within.
        tapes: Loops to be taped according to these plans, active or not.
        kept: Values that come from a tape. What would compute them is left dead.
        effects: See `copy_node`.
    """

    def __init__(
        self,
        g: Builder,
        graph: Graph,
        inputs: Sequence[Expr],
        active: set[Value],
        budget: int,
        *,
        tapes: Mapping[Node, Tape] = {},
        kept: Mapping[Key, Expr] = {},
        effects: bool = False,
    ) -> None:
        self.g, self.graph, self.active, self.budget = g, graph, active, budget
        self.values: dict[Key, Expr] = dict(zip(graph.inputs, inputs, strict=True))
        self.values.update(kept)
        self._results: dict[Node, list[Expr]] = {}
        self._loops: dict[Node, TapedLoop] = {}
        for node in graph.nodes:
            operands = [self.values[value] for value in node.inputs]
            if node in tapes or (carried(node) and not active.isdisjoint(node.outputs)):
                tape = tapes.get(node) or Tape(node, budget)
                body = partial(Sweep, g, node.regions[0], budget=budget)
                self._loops[node] = TapedLoop(node, operands, tape, body, self.values)
                results = self._loops[node].run(effects=effects)
            else:
                results = copy_node(g, node, operands, effects=effects)
            self._results[node] = results
            for value, result in zip(node.outputs, results, strict=False):
                self.values.setdefault(value, result)
        self.outputs = [self.values[value] for value in graph.outputs]

    def pull_back(self, directions: Sequence[Sums]) -> None:
        """From the outputs' cotangents in each direction, add up the inputs'."""
        for node in reversed(self.graph.nodes):
            results = [value for value in node.outputs if value in self.active]
            if not any(sums[value] for sums in directions for value in results):
                continue
            self.g.source = node.source
            operands = [self.values[value] for value in node.inputs]
            if node in self._loops:
                self._loops[node].pull_back(directions, self.active)
            elif node.regions:
                self._cond(node, operands, directions)
            elif node.op == "custom_jvp":
                self._custom(node, operands, directions)
            elif node.op in ("read_row", "write_row"):
                _row(node, operands, directions)
            else:
                self._transposed(node, operands, directions)

    def _transposed(
        self, node: Node, operands: list[Expr], directions: Sequence[Sums]
    ) -> None:
        given, found = linearise(node, operands, self._results[node])
        is_active = [value in self.active for value in node.inputs]
        wanted = list(compress(given, is_active))
        inputs = list(compress(node.inputs, is_active))
        for sums in directions:
            cotangents = [sums[value] for value in node.outputs]
            pulled = evaluation.pull(found[: len(cotangents)], cotangents, wanted)
            for value, pieces in zip(inputs, pulled, strict=True):
                sums[value] += pieces

    def _custom(
        self, node: Node, operands: list[Expr], directions: Sequence[Sums]
    ) -> None:
        """The rule is linear, so to transpose it is to go back through it."""
        rule = node.attrs["rule"]
        graph = rule.graph
        span = slice(rule.results, rule.results + rule.arguments)  # Of the arguments.
        zeros = [self.g.full(x.type) for x in operands[span]]
        inputs = [*self._results[node], *zeros, *operands[span.stop :]]
        pairs = zip(graph.inputs[span], node.inputs[span], strict=True)
        arguments = {tangent: x for tangent, x in pairs if x in self.active}
        active = active_values(graph, arguments)
        inner = [new_sums() for _ in directions]
        for sums, outer in zip(inner, directions, strict=True):
            for tangent, result in zip(graph.outputs, node.outputs, strict=True):
                sums[tangent] += outer[result]
        Sweep(self.g, graph, inputs, active, self.budget, effects=True).pull_back(inner)
        for sums, outer in zip(inner, directions, strict=True):
            for tangent, argument in arguments.items():
                outer[argument] += sums[tangent]

    def _cond(
        self, cond: Node, operands: list[Expr], directions: Sequence[Sums]
    ) -> None:
        is_active = [value in self.active for value in cond.inputs]
        if any(map(rows.is_address, compress(cond.inputs, is_active))):
            raise rows.IrregularRowsError(cond)
        actives = active_in_regions(cond, is_active)
        positions = list(compress(range(len(operands)), is_active))
        active_operands = [cond.inputs[i] for i in positions]
        of_results = pop_cotangents(directions, cond.outputs)
        # The operands' sums so far pass through too, so that a side adds in place.
        so_far = pop_cotangents(directions, active_operands)

        def back(side: int) -> Bundle:
            region, inner = cond.regions[side], [new_sums() for _ in directions]
            inputs = [region.inputs[i] for i in positions]
            add_cotangents(inner, inputs, so_far)
            add_cotangents(inner, region.outputs, of_results)
            Sweep(self.g, region, operands, actives[side], self.budget).pull_back(inner)
            return Bundle([], pop_cotangents(inner, inputs))

        _, sums = regions.branch(operands[0], back)
        add_cotangents(directions, active_operands, sums)


def _row(node: Node, operands: list[Expr], directions: Sequence[Sums]) -> None:
    """A ``read_row`` adds a term to its address. A ``write_row`` collects its row's."""
    (result,), (address, _, _, *written) = node.outputs, node.inputs
    length, position = operands[1:3]
    for sums in directions:
        if node.op == "read_row":
            cotangent = summed(sums[result], result.type)
            sums[address].append(rows.OneRow(node, length, position, cotangent))
        else:
            sums[address] += sums[result]
            sums[written[0]] += whole(rows.row_of(sums[result], position))
