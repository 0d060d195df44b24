"""Lowers a graph for a given number of threads, and fits it into a card's memories."""

import dataclasses
from dataclasses import dataclass

from batchify._backends.cuda.mapping import WARP, Mapping
from batchify._backends.cuda.placement import Placement, place
from batchify._backends.cuda.registers import RegisterUse, register_use
from batchify._backends.cuda.workload import Workload, count_work
from batchify._ir import Graph, Value, ceil_div, round_up
from batchify._kernel import Kernel, Schedule, lower
from batchify._kernel.tiling import VECTOR_BYTES

ALONE_UNROLL_LIMIT = 4096
_MAX_REGISTERS = 255

_TEAM_UNROLL_LIMIT = 1200
_STAGED_BYTES_PER_THREAD = 2048
_BYTES_IN_FLIGHT_PER_CREW = 2048
_MAX_ROUNDS = 4

# A multiprocessor, from sm_80 on.
SCHEDULERS = 4
_REGISTERS_PER_SCHEDULER = 16384
_RESERVED_BYTES_PER_BLOCK = 1024
_MAX_BLOCK_WARPS = 16
_ENOUGH_WARPS = 24
# A thread's registers beside its values: addresses, and the parts of wide loads that
# are not needed yet.
_ADDRESS_REGISTERS = 44


@dataclass(frozen=True, slots=True)
class Plan:
    kernel: Kernel
    mapping: Mapping
    placement: Placement
    work: Workload
    registers: RegisterUse

    @property
    def shared_bytes(self) -> int:
        """Shared memory per block."""
        tiles = self.mapping.rounds * self.mapping.crews
        return self.placement.block.total + self.placement.tile.total * tiles

    @property
    def overflow_bytes(self) -> int:
        """Global scratch memory per block."""
        return self.placement.overflow.total * self.mapping.crews


def make_plan(graph: Graph, team_size: int, shared_limit: int, skew: int = 1) -> Plan:
    """`shared_limit` is the most shared memory that the card gives one block."""
    mapping = Mapping(team_size)
    budget = min(
        _STAGED_BYTES_PER_THREAD * team_size, shared_limit // mapping.tile_items
    )
    while True:
        staged = _operands_to_stage(graph, team_size, budget)
        schedule = Schedule(
            unroll_limit=ALONE_UNROLL_LIMIT if team_size == 1 else _TEAM_UNROLL_LIMIT,
            block=(1, 4),
            team_size=team_size,
            padded=frozenset(filter(_can_be_padded, staged) if team_size > 1 else ()),
            skew=skew,
        )
        kernel = lower(graph, schedule)
        operands = zip(
            graph.inputs + graph.outputs, kernel.inputs + kernel.outputs, strict=True
        )
        arrays = {array for value, array in operands if value in staged}
        work = count_work(kernel, team_size)
        placement = place(kernel, work, mapping, arrays, budget)
        plan = Plan(kernel, mapping, placement, work, register_use(kernel))
        if plan.shared_bytes <= shared_limit:
            return _fill_multiprocessor(plan, shared_limit)
        budget //= 4


def _operands_to_stage(graph: Graph, team_size: int, budget: int) -> set[Value]:
    """Those to copy through shared memory: the smallest that fit.

    Scalars need no copy, since a warp's accesses to them are coalesced anyway.
    """
    staged = set()
    shared = [v for v in graph.inputs if not v.batched and team_size > 1]
    for group in [v for v in graph.inputs if v.batched], graph.outputs, shared:
        total = 0
        for value in sorted(group, key=lambda value: value.nbytes):
            total += value.nbytes
            if value.size > 1 and total <= budget:
                staged.add(value)
    return staged


def _can_be_padded(value: Value) -> bool:
    """Rows that are not whole vectors would have to be copied a word at a time."""
    columns = next((length for length in reversed(value.shape) if length > 1), 1)
    return not value.batched or columns * value.dtype.itemsize % VECTOR_BYTES == 0


def _fill_multiprocessor(plan: Plan, shared_limit: int) -> Plan:
    """Chooses the block that keeps most warps resident; of equals, a small one."""
    placement, team_size = plan.placement, plan.mapping.team_size
    crew_warps = plan.mapping.crew_threads // WARP
    registers = round_up(
        min(plan.registers.peak + _ADDRESS_REGISTERS, _MAX_REGISTERS), 8
    )
    most_warps = SCHEDULERS * (_REGISTERS_PER_SCHEDULER // (WARP * registers))
    most_warps = min(most_warps, _ENOUGH_WARPS)
    rounds = _rounds(plan)

    def resident(crews: int) -> int:
        block = placement.block.total + placement.tile.total * rounds * crews
        spare = _RESERVED_BYTES_PER_BLOCK
        return min(
            (shared_limit + spare) // (block + spare),
            most_warps // (crews * crew_warps),
        )

    # A large block is only worth it to hold fewer copies of the shared operands.
    if placement.block.total:
        largest = _MAX_BLOCK_WARPS // crew_warps
    else:
        largest = 4 if crew_warps == 1 else 1
    choices = sorted(range(1, largest + 1), key=lambda crews: abs(crews - 4))
    crews = max(choices, key=lambda crews: crews * resident(crews))
    mapping = Mapping(
        team_size,
        crews,
        rounds,
        persistent=bool(placement.block.total or placement.overflow.total),
        resident=max(1, resident(crews)),
    )
    return dataclasses.replace(plan, mapping=mapping)


def _rounds(plan: Plan) -> int:
    """How many tiles to fetch at once. One of tiny items would leave the bus idle."""
    tile = plan.placement.tile
    fetched = sum(a.nbytes for a in plan.kernel.inputs if a in tile.offsets)
    if not fetched or plan.mapping.team_size > 1 or plan.placement.overflow.total:
        return 1
    wanted = ceil_div(_BYTES_IN_FLIGHT_PER_CREW, fetched * plan.mapping.tile_items)
    return max(1, min(wanted, _MAX_ROUNDS, 2 * _BYTES_IN_FLIGHT_PER_CREW // tile.total))
