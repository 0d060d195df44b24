"""Finds the loads and stores of neighbouring elements that make one wide access."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from batchify._kernel.ir import Array, Index, Op, Statement, Store


@dataclass(eq=False)
class Vector:
    """Accesses in program order. Loads happen at the first, stores at the last."""

    start: Index
    width: int
    members: list[Op | Store] = field(default_factory=list)

    def part_of(self, access: Op | Store) -> int:
        assert access.index
        return access.index.offset - self.start.offset


def find_vectors(
    body: Sequence[Statement], widths: Mapping[Array, int]
) -> dict[Statement, Vector]:
    """The vector of each access in `body` itself that belongs to one.

    `widths` gives the number of elements to which each array is aligned. Its memory
    reaches to the next multiple of that.
    """
    found: list[Vector] = []
    growing: dict[Array, dict[Index, Vector]] = {}  # Those that can take more members.
    # The terms of each array's last access if that was a store, and None for a load.
    storing: dict[Array, Index | None] = {}
    for statement in body:
        if not isinstance(statement, Op | Store):
            growing.clear()
            continue
        array, index = statement.array, statement.index
        if not (array and index and widths.get(array, 1) > 1):
            continue
        # Nothing moves past an access that might touch the same place.
        run = Index(0, index.terms) if isinstance(statement, Store) else None
        if storing.get(array) != run:
            growing.pop(array, None)
        storing[array] = run
        width = math.gcd(widths[array], *(factor for _, factor in index.terms))
        start = Index(index.offset - index.offset % width, index.terms)
        vectors = growing.setdefault(array, {})
        if start not in vectors:
            vectors[start] = Vector(start, width)
            found.append(vectors[start])
        vectors[start].members.append(statement)
    return {member: v for v in found if _pays(v) for member in v.members}


def _pays(vector: Vector) -> bool:
    """A load may fetch elements that nobody wants, but a store must have them all."""
    parts = {vector.part_of(member) for member in vector.members}
    complete = len(parts) == vector.width
    return len(parts) > 1 and (complete or isinstance(vector.members[0], Op))
