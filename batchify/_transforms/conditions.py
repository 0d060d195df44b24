"""Finds under which conditions an item needs each node.

In ``select(c, f(x), x)``, only items for which ``c`` is true need ``f``. The same goes
for the second operand of ``c & f(x)``, and so for a check that was traced under ``c``.
A condition is a conjunction of literals. A node that is needed in several places keeps
the literals that all of them have.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from batchify._ir import (
    FLAG_TYPE,
    INDEX_TYPE,
    MAX_ROWS,
    Graph,
    Node,
    Value,
    carried,
    has_effect,
    may_not_end,
)

# Any part of a condition holds too, so a long one is cut to keep the time linear.
_MOST_LITERALS = 12
# The value of an operand for which the other one decides the result.
_UNDECIDED_BY = {"bitwise_and": True, "bitwise_or": False}


class Literal(NamedTuple):
    """A scalar bool has this truth."""

    flag: Value
    truth: bool


Condition = tuple[Literal, ...]
"""All of these hold. The literal of the outermost branch comes first."""


def as_literal(value: Value, truth: bool = True) -> Literal | None:
    """That all of `value` has this truth, if it is one scalar bool or its opposite."""
    while node := value.made_by("invert", "broadcast", "reshape"):
        if not value.shape and node.op != "invert":
            break
        value, truth = node.inputs[0], truth != (node.op == "invert")
    is_flag = value.type == FLAG_TYPE and not value.made_by("constant")
    return Literal(value, truth) if is_flag else None


def tested_by(node: Node) -> Literal | None:
    """When a ``select`` that is a branch gives its first choice."""
    return as_literal(node.inputs[0]) if node.op == "select" else None


def has_condition(node: Node) -> bool:
    """Whether a scalar flag decides if it needs one of its operands."""
    if node.op in _UNDECIDED_BY:
        return any(map(as_literal, node.inputs))
    return tested_by(node) is not None


def holds(node: Node, *ops: str) -> bool:
    """Whether it is, or a region of it has, one of these primitives."""
    if not node.regions:
        return node.op in ops
    return any(each.op in ops for region in node.regions for each in region.walk())


def _conjunction(*conditions: Iterable[Literal]) -> Condition:
    return tuple(dict.fromkeys(chain(*conditions)))[:_MOST_LITERALS]


def _common(conditions: Sequence[Condition]) -> Condition:
    first, *rest = conditions
    for other in rest:
        if other != first:
            first = tuple(literal for literal in first if literal in other)
    return first


class Conditions:
    """What the flags of one graph imply.

    Attributes:
        tested: The flags by which a ``select`` chooses.
    """

    def __init__(self, graph: Graph) -> None:
        self.tested = {test.flag for test in map(tested_by, graph.nodes) if test}
        self._positions = {node: i for i, node in enumerate(graph.nodes)}
        self._implied: dict[Literal, Condition] = {}
        for node in graph.nodes:
            if node.op in _UNDECIDED_BY and node.outputs[0].type == FLAG_TYPE:
                own = Literal(node.outputs[0], _UNDECIDED_BY[node.op])
                parts = [self.implied(x, own.truth) for x in self._in_order(node)]
                whole = [own] if own.flag in self.tested else []
                self._implied[own] = _conjunction(whole, *parts)

    def implied(self, value: Value, truth: bool = True) -> Condition:
        """What holds if `value` has this truth. ``a & b`` gives ``a`` and ``b``."""
        literal = as_literal(value, truth)
        return self._implied.get(literal, (literal,)) if literal else ()

    def _in_order(self, node: Node) -> list[Value]:
        """The operands of ``&`` or ``|``: a scalar first, else the earlier one."""

        def rank(x: Value) -> tuple[bool, int]:
            literal = as_literal(x)
            maker = literal.flag.node if literal else None
            return not literal, self._positions[maker] if maker else -1

        return sorted(node.inputs, key=rank)

    def to_compute(
        self, nodes: Sequence[Node], outputs: Iterable[Value]
    ) -> dict[Node, Condition]:
        """For each live node, last first, the condition under which an item needs it.

        Other items may skip the node, and take zeros for its results.
        """
        needs: dict[Value, Condition] = dict.fromkeys(outputs, ())
        found = {}
        for node in reversed(nodes):
            uses = [needs[value] for value in node.outputs if value in needs]
            if not uses and not has_effect(node):
                continue
            guards = self._guards(node)
            if guards is not None:
                uses.append(_conjunction(*(self.implied(*each) for each in guards)))
            for_all = _is_for_all_items(node)
            need = found[node] = () if for_all else _common(uses)
            is_flag = node.op == "bitwise_and" and node.outputs[0].type == FLAG_TYPE
            if is_flag and not for_all:
                # Where an operand is false, zero is the very result.
                found[node] = _conjunction(need, *map(self.implied, node.inputs))
            exact = [(flag, ()) for flag, _ in guards or ()]
            for value, condition in chain(self._operand_needs(node, need), exact):
                needs[value] = _common([needs.get(value, condition), condition])
        return found

    def _operand_needs(
        self, node: Node, need: Condition
    ) -> Iterator[tuple[Value, Condition]]:
        if node.op == "select":
            flag, yes, no = node.inputs
            yield flag, need
            yield yes, _conjunction(need, self.implied(flag))
            yield no, _conjunction(need, self.implied(flag, False))
        elif node.op in _UNDECIDED_BY:
            first, second = self._in_order(node)
            undecided = self.implied(first, _UNDECIDED_BY[node.op])
            yield first, need
            yield second, _conjunction(need, undecided)
        else:
            # Rows are read through an address and a length, which must always be real.
            reads_rows = holds(node, "read_row")
            for x in node.inputs:
                yield x, () if reads_rows and x.type == INDEX_TYPE else need

    def _guards(self, node: Node) -> list[tuple[Value, bool]] | None:
        """The flags that must have these truths for a node to fail, add or never end.

        For ``check(c & bad)`` that is its operand. Those flags must be right for every
        item, and the node's other operands only where they hold. None for a node that
        can do none of the three.
        """
        if not has_effect(node) and not (node.regions and may_not_end(node)):
            return None
        own = [] if node.op == "cond" else [(node.inputs[0], True)]
        if not node.regions or node.attrs.get("steps", 0) > MAX_ROWS:
            return own
        each_effect = []
        for region in node.regions:
            inner = Conditions(region)
            pairs = zip(region.inputs, node.inputs, strict=True)
            captured = dict(islice(pairs, carried(node), None))
            for guards in map(inner._guards, region.nodes):
                if guards is not None:
                    literals = chain(*(inner.implied(*each) for each in guards))
                    each_effect.append(
                        tuple(
                            Literal(captured[flag], truth)
                            for flag, truth in literals
                            if flag in captured
                        )
                    )
        return [*own, *_common(each_effect)]


def _is_for_all_items(node: Node) -> bool:
    """Shared work must stay where it can be hoisted, and rows must all be written."""
    is_shared = not any(value.batched for value in node.inputs)
    return is_shared or node.op == "alarm" or holds(node, "write_row")
