"""Lowers a graph for a given number of lanes, and fits it into a card's memories."""

import dataclasses
from typing import NamedTuple

from batchify._backends.cuda.mapping import WARP, Mapping
from batchify._backends.cuda.placement import Placement, place
from batchify._ir import Graph, Value
from batchify._kernel import Kernel, Schedule, lower

ALONE_UNROLL_LIMIT = 4096

_TEAM_UNROLL_LIMIT = 1024
_STAGED_BYTES_PER_THREAD = 2048
_BYTES_IN_FLIGHT_PER_CREW = 2048
_MAX_ROUNDS = 4
_RESERVED_PER_BLOCK = 1024  # Shared memory that the driver takes.
_MAX_WARPS = 16


class Plan(NamedTuple):
    kernel: Kernel
    mapping: Mapping
    placement: Placement

    @property
    def shared_bytes(self) -> int:
        """Shared memory per block."""
        tiles = self.mapping.rounds * self.mapping.crews
        return self.placement.block.total + self.placement.tile.total * tiles

    @property
    def overflow_bytes(self) -> int:
        """Global scratch memory per block."""
        return self.placement.overflow.total * self.mapping.crews


def make_plan(graph: Graph, lanes: int, shared_limit: int) -> Plan:
    """`shared_limit` is the most shared memory that the card gives one block."""
    mapping = Mapping(lanes)
    budget = min(_STAGED_BYTES_PER_THREAD * lanes, shared_limit // mapping.tile_items)
    while True:
        staged = _operands_to_stage(graph, lanes, budget)
        schedule = Schedule(
            unroll_limit=ALONE_UNROLL_LIMIT if lanes == 1 else _TEAM_UNROLL_LIMIT,
            block=(1, 4),
            lanes=lanes,
            padded=frozenset(staged if lanes > 1 else ()),
        )
        kernel = lower(graph, schedule)
        operands = zip(
            graph.inputs + graph.outputs, kernel.inputs + kernel.outputs, strict=True
        )
        arrays = {array for value, array in operands if value in staged}
        plan = Plan(kernel, mapping, place(kernel, mapping, arrays, budget))
        if plan.shared_bytes <= shared_limit:
            return plan._replace(mapping=_fill_block(plan, shared_limit))
        budget //= 4


def _operands_to_stage(graph: Graph, lanes: int, budget: int) -> set[Value]:
    """The smallest first. Scalars are coalesced as they lie."""
    staged = set()
    shared = [v for v in graph.inputs if not v.batched and lanes > 1]
    for group in [v for v in graph.inputs if v.batched], graph.outputs, shared:
        total = 0
        for value in sorted(group, key=lambda value: value.nbytes):
            total += value.nbytes
            if value.size > 1 and total <= budget:
                staged.add(value)
    return staged


def _fill_block(plan: Plan, shared_limit: int) -> Mapping:
    """The smallest block that keeps about as many warps resident as any."""
    kernel, mapping, placement = plan
    persistent = bool(placement.block.total or placement.overflow.total)
    mapping = dataclasses.replace(mapping, persistent=persistent)
    if mapping.lanes > WARP:
        return mapping
    tile = max(1, placement.tile.total)
    fetched = sum(a.nbytes for a in kernel.inputs if a in placement.tile.offsets)
    rounds = _BYTES_IN_FLIGHT_PER_CREW // max(1, fetched * mapping.tile_items)
    rounds = max(1, min(rounds, _MAX_ROUNDS, 2 * _BYTES_IN_FLIGHT_PER_CREW // tile))
    if placement.overflow.total or not fetched:
        rounds = 1

    def resident_warps(crews: int) -> int:
        block = placement.block.total + tile * rounds * crews + _RESERVED_PER_BLOCK
        blocks = (shared_limit + _RESERVED_PER_BLOCK) // block
        return min(crews * blocks, 2 * _MAX_WARPS)

    largest = _MAX_WARPS if placement.block.total else 4
    choices = [4, 2, 1, 3, *range(5, largest + 1)]
    crews = max(choices, key=resident_warps)
    return dataclasses.replace(mapping, crews=crews, rounds=rounds)
