"""Which values depend on what is differentiated. Those are called active.

The address of ragged rows is active if the rows are.
"""

from collections.abc import Iterable, Sequence
from itertools import compress

from batchify._ir import Graph, Node, Source, Value, carried, number_kind
from batchify._transforms.derivatives.rules import FLAT_OPS


class NoDerivativeError(Exception):
    """Its arguments are those of a refusal: the cause, the fix and the line."""

    def __init__(self, cause: str, fix: str, source: Source | None) -> None:
        super().__init__(cause, fix, source)


def active_values(graph: Graph, inputs: Iterable[Value]) -> set[Value]:
    """Those of `graph`, outside its regions, that depend on these active `inputs`."""
    active = set(inputs)
    for node in graph.nodes:
        if not active.isdisjoint(node.inputs):
            operands = [value in active for value in node.inputs]
            active.update(compress(node.outputs, _active_results(node, operands)))
    return active


def active_in_regions(node: Node, operands: Sequence[bool]) -> list[set[Value]]:
    """The active values of each region, given which of the operands are active.

    A loop's state is active if it is so in any step.
    """
    inputs, count = list(operands), carried(node)
    while True:
        found = [active_values(r, compress(r.inputs, inputs)) for r in node.regions]
        next_state = node.regions[0].outputs[:count]
        state = [inputs[i] or x in found[0] for i, x in enumerate(next_state)]
        if state == inputs[:count]:
            return found
        inputs[:count] = state


def _active_results(node: Node, operands: list[bool]) -> list[bool]:
    if node.regions:
        sides = list(zip(node.regions, active_in_regions(node, operands), strict=True))
        return [
            (i < carried(node) and operands[i])
            or any(region.outputs[i] in active for region, active in sides)
            for i in range(len(node.outputs))
        ]
    if node.op == "write_row":
        return [True]
    if node.op == "custom_jvp":
        return [has_active_arguments(node, operands)] * len(node.outputs)
    return [
        node.op not in FLAT_OPS and number_kind(x.dtype) in "fc" for x in node.outputs
    ]


def has_active_arguments(custom: Node, operands: Sequence[bool]) -> bool:
    """Whether a ``custom_jvp`` node has any, given which of its operands are active.

    A user's function was traced on arguments under ``stop_gradient``. If its results
    are active all the same, it took an active value from elsewhere.
    """
    rule = custom.attrs["rule"]
    if rule.users_call and any(operands[: rule.results]):
        raise NoDerivativeError(
            "this custom_jvp function closes over a value that is differentiated, "
            "which its rule cannot account for",
            "Pass that value as an argument.",
            rule.users_call,
        )
    return any(operands[rule.results : rule.results + rule.arguments])
