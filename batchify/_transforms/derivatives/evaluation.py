"""Runs the linear operations that a rule recorded: forward, or transposed."""

from collections.abc import Mapping, Sequence

from batchify._transforms.derivatives.linear import Pieces, Tangent
from batchify._transforms.derivatives.masked import Derivative


def _in_order(results: Sequence[Tangent | None]) -> list[Tangent]:
    """All that the results depend on, operands first."""
    found, pending = set(), [x for x in results if x]
    while pending:
        if (tangent := pending.pop()) not in found:
            found.add(tangent)
            pending += tangent.operands
    return sorted(found, key=lambda tangent: tangent.serial)


def push(
    results: Sequence[Tangent | None], given: Mapping[Tangent, Derivative]
) -> list[Derivative]:
    """The values of `results`, where the tangents that the rule got have these."""
    values = dict(given)
    for tangent in _in_order(results):
        operands = [values.get(x) for x in tangent.operands]
        if tangent.forward and any(operands):
            values[tangent] = tangent.forward(*operands)
    return [values.get(x) if x else None for x in results]


def pull(
    results: Sequence[Tangent | None],
    cotangents: Sequence[Pieces],
    wanted: Sequence[Tangent],
) -> list[Pieces]:
    """The cotangents of the `wanted` ones among the tangents that the rule got."""
    order, needed = _in_order(results), set(wanted)
    for tangent in order:
        if not needed.isdisjoint(tangent.operands):
            needed.add(tangent)  # It depends on one that is wanted.
    sums: dict[Tangent, Pieces] = {tangent: [] for tangent in (*order, *wanted)}
    for result, pieces in zip(results, cotangents, strict=True):
        if result:
            sums[result] += pieces
    for tangent in reversed(order):
        if tangent.backward and tangent in needed and sums[tangent]:
            pulled = tangent.backward(sums[tangent])
            for operand, pieces in zip(tangent.operands, pulled, strict=True):
                sums[operand] += pieces
    return [sums[tangent] for tangent in wanted]
