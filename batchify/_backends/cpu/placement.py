"""Decides where each array of a kernel lives while a tile of items is computed."""

import enum
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from batchify._kernel.ir import (
    Array,
    Break,
    If,
    Index,
    Kernel,
    Loop,
    Op,
    Statement,
    Store,
)

_LARGEST_ADJACENT_ITEM = 1 << 10
_LARGEST_PROMOTED_ARRAY = 256
_STAGING_BYTES = 2 << 20
_TYPICAL_STEPS = 8  # Of a loop that ends when its items have converged.


class Place(enum.Enum):
    UNIFORM = enum.auto()  # One copy in memory for all lanes.
    REGISTERS = enum.auto()  # Vectors; an operand is transposed on the way.
    SCRATCH = enum.auto()  # Vectors in memory; an operand is transposed there whole.
    STREAMED = enum.auto()  # An operand that each lane reads or writes where it lies.


@dataclass
class Usage:
    """How a kernel uses its arrays.

    Attributes:
        steps: About how many statements one item executes.
        accesses: About how many loads and stores of each array it executes.
        indexed: The arrays with an index that is not constant.
        revisited: The arrays that are loaded, or stored in a loop or a branch.
    """

    steps: float = 0
    accesses: Counter[Array] = field(default_factory=Counter)
    indexed: set[Array] = field(default_factory=set)
    revisited: set[Array] = field(default_factory=set)


def measure_usage(kernel: Kernel) -> Usage:
    usage = Usage()

    def visit(body: Sequence[Statement], times: int) -> None:
        usage.steps += times * len(body)
        for statement in body:
            if isinstance(statement, Loop):
                visit(statement.body, times * typical_steps(statement))
            elif isinstance(statement, If):
                visit(statement.body, times)
            elif isinstance(statement, Op | Store) and statement.array:
                usage.accesses[statement.array] += times
                if statement.index and statement.index.terms:
                    usage.indexed.add(statement.array)
                if isinstance(statement, Op) or body is not kernel.body:
                    usage.revisited.add(statement.array)

    visit(kernel.body, 1)
    return usage


def typical_steps(loop: Loop) -> int:
    steps = max(1, round(_middle(loop.stop) - _middle(loop.start)))
    ends_early = any(isinstance(statement, Break) for statement in loop.body)
    return min(steps, _TYPICAL_STEPS) if ends_early else steps


def _middle(index: Index) -> float:
    return index.offset + sum(sum(op.bounds or ()) / 2 * k for op, k in index.terms)


def is_adjacent(array: Array, lanes: int) -> bool:
    """Whether the code takes a tile's items to lie end to end, at constant offsets.

    Where they do not, or the tile is not full, it is given a copy. Larger items have a
    pointer for each lane instead.
    """
    batched = array.space in ("input", "output")
    return batched and lanes > 1 and array.nbytes <= _LARGEST_ADJACENT_ITEM


def choose_places(kernel: Kernel, usage: Usage, lanes: int) -> dict[Array, Place]:
    """A place for every array that is used. Small operands are staged first."""
    places = {}
    room = _STAGING_BYTES
    for array in sorted(usage.accesses, key=lambda array: array.nbytes):
        constant = array not in usage.indexed
        if array.space in ("shared", "table"):
            places[array] = Place.UNIFORM
        elif array.space == "private":
            small = constant and array.size <= _LARGEST_PROMOTED_ARRAY
            places[array] = Place.REGISTERS if small else Place.SCRATCH
        elif lanes == 1:
            places[array] = Place.STREAMED
        elif constant and (array.space == "input" or array not in usage.revisited):
            places[array] = Place.REGISTERS
        elif array.nbytes * lanes <= room and 4 * usage.accesses[array] >= array.size:
            places[array] = Place.SCRATCH
            room -= array.nbytes * lanes
        else:
            places[array] = Place.STREAMED
    return places
