"""Moves the costly sides of branches into ``cond`` nodes, which engines can skip.

Tracing gives both sides of a branch, and a ``select`` for each value that they set. The
nodes that only one side needs are gathered, together with those selects::

    y = svd(a)                     z = cond(c, then: svd(a),
    z = select(c, y, x)     ->                 otherwise: x)

Each side is then searched for branches of its own. A cheap branch is left as it is.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from batchify._ir import (
    SMALL_ARRAY,
    Graph,
    GraphBuilder,
    Node,
    Value,
    carried,
    emit_cond,
    has_effect,
    known_steps,
    overwritten,
)
from batchify._transforms.conditions import (
    Condition,
    Conditions,
    Literal,
    as_literal,
    has_condition,
    holds,
    tested_by,
)
from batchify._transforms.dead_code import remove_dead_code
from batchify._transforms.flops import steps_of

# Each level is walked again by every later pass. Deeper branches stay blended.
_DEEPEST = 8
# A side must take this many steps more than moving its operands and results does. A
# shorter one loses more when it is taken, since no other work can overlap with it.
_STEPS_OF_A_COND = 250
_STEPS_TO_MOVE_AN_ELEMENT = 4

Assumed = Mapping[Value, bool]
"""The flags of the enclosing sides, and the truth that each has there."""


def make_branches(graph: Graph) -> Graph:
    """For a simplified graph that still has its checks."""
    branched = _branched(graph, {}, 0)
    return graph if branched is graph else remove_dead_code(branched)


@dataclass(eq=False)
class _Branch:
    """Nodes that can run as one ``cond``, in the place of the last of them.

    Attributes:
        sides: For each node, the truth of its side. A select that joins them has None.
        results: What the nodes give that is used elsewhere.
    """

    flag: Value
    sides: dict[Node, bool | None] = field(default_factory=dict)
    results: dict[Value, None] = field(default_factory=dict)

    @property
    def last(self) -> Node:
        return next(reversed(self.sides))

    def nodes_of(self, truth: bool) -> list[Node]:
        return [node for node, side in self.sides.items() if side in (truth, None)]

    def has(self, value: Value, truth: bool) -> bool:
        """Whether this side can read `value`: not if only the other computes it."""
        return value.node is None or self.sides.get(value.node) in (truth, None)

    def is_worthwhile(self) -> bool:
        work = [node for node, side in self.sides.items() if side is not None]
        if any(map(_overwrites_large_array, work)):
            return True  # To blend it would copy all of the array.
        operands = {x for node in work for x in node.inputs if x.node not in self.sides}
        moved = sum(min(x.size, SMALL_ARRAY) for x in operands if x.batched)
        moved += sum(value.size for value in self.results)
        steps = max(
            sum(steps_of(node) for node in work if self.sides[node] is truth)
            for truth in (True, False)
        )
        return steps > _STEPS_OF_A_COND + _STEPS_TO_MOVE_AN_ELEMENT * moved


def _overwrites_large_array(node: Node) -> bool:
    return any(node.outputs[i].size > SMALL_ARRAY for i in overwritten(node))


def _keeps_its_turn(node: Node) -> bool:
    """Whether no node of a branch may be put off until after this one.

    The first check that fails is reported, and stops later loops. A read that comes
    after a write needs a copy of the old array.
    """
    return (
        has_effect(node)
        or known_steps(node) is None
        or holds(node, "read_row", "write_row")
        or _overwrites_large_array(node)
    )


def _gather_branches(places: Mapping[Node, Literal | None]) -> dict[Node, _Branch]:
    """Groups the nodes, which are in order, by the flag of the side that each is on.

    A branch takes no more nodes once something outside it needs one of its results.
    """
    branches: dict[Node, _Branch] = {}
    growing: dict[Value, _Branch] = {}
    for node, place in places.items():
        reads_a_side = any(x.node in branches for x in node.inputs[1:])
        test = tested_by(node) if reads_a_side and not place else None
        literal = place or test
        branch = growing.get(literal.flag) if literal else None
        if branch and literal:
            reads = [(x, literal.truth) for x in node.inputs]
            if test:
                reads[2] = node.inputs[2], not test.truth
            if not all(branch.has(*read) for read in reads):
                branch = None
                del growing[literal.flag]
        if growing and _keeps_its_turn(node):
            growing = {branch.flag: branch} if branch else {}
        for x in (*node.inputs, *([literal.flag] if literal else [])):
            source = branches.get(x.node) if x.node else None
            if source and source is not branch and growing.get(source.flag) is source:
                del growing[source.flag]
        if place and not branch:
            branch = growing[place.flag] = _Branch(place.flag)
        if branch:
            branch.sides[node] = place.truth if place else None
            branches[node] = branch
    return branches


def _branched(graph: Graph, assumed: Assumed, depth: int) -> Graph:
    """`graph` itself, if it has no branch that is worth a ``cond``."""
    if not any(map(has_condition, graph.walk())):
        return graph
    brancher, builder = _Brancher(graph), GraphBuilder()
    builder.inputs += graph.inputs
    outputs = brancher.copy(builder, graph.nodes, graph.outputs, assumed, depth)
    return builder.finish(outputs) if brancher.has_changed else graph


class _Brancher:
    """Copies one graph or region, and puts each ``cond`` in the place of its nodes."""

    def __init__(self, graph: Graph) -> None:
        self.has_changed = False
        self._conditions = Conditions(graph)
        # For each value that can be used at this point, its copy.
        self._copies = {value: value for value in graph.inputs}

    def copy(
        self,
        builder: GraphBuilder,
        nodes: Sequence[Node],
        outputs: Sequence[Value],
        assumed: Assumed,
        depth: int,
    ) -> list[Value]:
        conditions = self._conditions.to_compute(nodes, outputs)
        nodes = [node for node in nodes if node in conditions]
        may_branch = depth < _DEEPEST and any(conditions.values())
        branches = self._plan(conditions, outputs, assumed) if may_branch else {}
        for node in nodes:
            builder.source = node.source
            if node not in branches:
                results = self._copy_node(builder, node, assumed, depth)
                self._copies.update(zip(node.outputs, results, strict=True))
            elif node is branches[node].last:
                self._emit_cond(builder, branches[node], assumed, depth)
        return [self._copies[value] for value in outputs]

    def _plan(
        self,
        conditions: Mapping[Node, Condition],
        outputs: Iterable[Value],
        assumed: Assumed,
    ) -> dict[Node, _Branch]:
        """The branch of each node that goes into one."""
        order = {node: i for i, node in enumerate(reversed([*conditions]))}

        def is_usable(flag: Value) -> bool:
            return flag not in assumed and (flag in self._copies or flag.node in order)

        places = {}
        for node in order:
            usable = [each for each in conditions[node] if is_usable(each.flag)]
            joined = (each for each in usable if each.flag in self._conditions.tested)
            places[node] = next(joined, usable[0]) if usable else None
        branches = _gather_branches(places)

        reads = [(branches.get(node), x) for node in order for x in node.inputs]
        reads += [(branch, branch.flag) for branch in branches.values()]
        for reader, x in [*reads, *((None, value) for value in outputs)]:
            if x.node in branches and branches[x.node] is not reader:
                branches[x.node].results[x] = None

        def has_its_flag_in_time(branch: _Branch) -> bool:
            maker = branch.flag.node
            return maker not in order or order[maker] < order[branch.last]

        chosen = {
            branch
            for branch in set(branches.values())
            if has_its_flag_in_time(branch) and branch.is_worthwhile()
        }
        return {node: branch for node, branch in branches.items() if branch in chosen}

    def _copy_node(
        self, builder: GraphBuilder, node: Node, assumed: Assumed, depth: int
    ) -> Sequence[Value]:
        if (test := tested_by(node)) and test.flag in assumed:
            chosen = node.inputs[1 if assumed[test.flag] == test.truth else 2]
            return [self._copies[chosen]]
        operands = [self._copies[x] for x in node.inputs]
        regions = tuple(
            _branched(region, _assumed_inside(node, region, assumed), depth)
            for region in node.regions
        )
        if regions == node.regions:
            return builder.repeat(node, operands)
        self.has_changed = True
        attrs = {**node.attrs, "regions": regions}
        return builder.emit_all(node.op, *operands, **attrs)

    def _emit_cond(
        self, builder: GraphBuilder, branch: _Branch, assumed: Assumed, depth: int
    ) -> None:
        self.has_changed = True
        sides = []
        for truth in (True, False):
            side, nodes = GraphBuilder(), branch.nodes_of(truth)
            implied = dict(self._conditions.implied(branch.flag, truth))
            known = {**implied, **assumed, branch.flag: truth}
            own = [value for value in branch.results if branch.has(value, truth)]
            given = dict(
                zip(own, self.copy(side, nodes, own, known, depth + 1), strict=True)
            )
            outputs = [given.get(x) or _zeros(side, x) for x in branch.results]
            sides.append(side.finish(outputs))
            for value in (value for node in nodes for value in node.outputs):
                self._copies.pop(value, None)
        results = emit_cond(builder.emit_all, self._copies[branch.flag], *sides)
        self._copies.update(zip(branch.results, results, strict=True))


def _assumed_inside(node: Node, region: Graph, assumed: Assumed) -> Assumed:
    inside = {}
    for position in range(carried(node), len(node.inputs)):
        literal = as_literal(node.inputs[position])
        if literal and literal.flag in assumed:
            inside[region.inputs[position]] = assumed[literal.flag] == literal.truth
    return inside


def _zeros(builder: GraphBuilder, like: Value) -> Value:
    return builder.emit("broadcast", builder.constant(0, like.dtype), shape=like.shape)
