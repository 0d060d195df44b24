"""Gives each array of a kernel its place in the GPU's memories."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from batchify._backends.cuda.banks import ROW_BYTES, Access, total_cycles
from batchify._backends.cuda.mapping import Mapping as ThreadMapping
from batchify._backends.cuda.workload import Workload
from batchify._ir import round_up
from batchify._kernel import Kernel
from batchify._kernel.ir import Array, Barrier, Statement
from batchify._kernel.memory_plan import MemoryPlan, assign_offsets, lifetimes, overlap
from batchify._kernel.tiling import VECTOR_BYTES

# The driver reserves local memory for every thread that could be resident, for good.
_LARGEST_LOCAL_ARRAY = 2048


@dataclass(frozen=True, slots=True)
class Placement:
    """Any other array is a thread's own, or an operand that is reached where it lies.

    Attributes:
        tile: A crew's shared memory: staged operands and team arrays.
        block: A block's shared memory: staged operands that all items share.
        overflow: A crew's global scratch memory, for what fits nowhere else.
        strides: The elements from one item's array to the next in a tile or overflow.
        body: The kernel's body, with a barrier wherever memory changes hands.
    """

    tile: MemoryPlan
    block: MemoryPlan
    overflow: MemoryPlan
    strides: dict[Array, int]
    body: list[Statement]


def place(
    kernel: Kernel,
    work: Workload,
    mapping: ThreadMapping,
    staged: Collection[Array],
    team_limit: int,
) -> Placement:
    """Team arrays of more than `team_limit` bytes overflow."""
    tile: dict[Array, int] = {}
    overflow: dict[Array, int] = {}
    strides: dict[Array, int] = {}
    shared_offsets: dict[Array, int] = {}
    shared_bytes = 0
    for array in lifetimes(kernel.body):
        if array.space == "shared":
            if array in staged:
                shared_offsets[array] = shared_bytes
                shared_bytes += round_up(array.nbytes, VECTOR_BYTES)
        elif array.space == "private":
            if array.nbytes > _LARGEST_LOCAL_ARRAY:
                overflow[array] = round_up(array.nbytes, 8) * mapping.crew_threads
        elif array in staged or array.space == "team":
            stride = _stride_bytes(array, work.accesses[array])
            strides[array] = stride // array.dtype.itemsize
            fits = array in staged or array.nbytes <= team_limit
            size = round_up(stride * mapping.tile_items, VECTOR_BYTES)
            (tile if fits else overflow)[array] = size
    plans = assign_offsets(kernel.body, tile), assign_offsets(kernel.body, overflow)
    body = _guard_reuse(kernel.body, plans[0], tile)
    body = _guard_reuse(body, plans[1], overflow)
    block = MemoryPlan(shared_offsets, shared_bytes)
    return Placement(plans[0], block, plans[1], strides, body)


def _stride_bytes(array: Array, accesses: Mapping[Access, float]) -> int:
    """Pads an item so that its neighbours in the warp fall in other banks."""
    if array.nbytes % VECTOR_BYTES:
        return array.nbytes  # Padding would rule out wide copies.
    padding = min(ROW_BYTES, max(2 * VECTOR_BYTES, array.nbytes // 4))
    strides = range(array.nbytes, array.nbytes + padding, VECTOR_BYTES)
    return min(strides, key=lambda stride: total_cycles(accesses, stride))


def _guard_reuse(
    body: Sequence[Statement], plan: MemoryPlan, sizes: Mapping[Array, int]
) -> list[Statement]:
    """Nobody may write an array while another thread still reads what lay there."""
    alive = lifetimes(body)
    spans = {a: range(start, start + sizes[a]) for a, start in plan.offsets.items()}
    freed_at: dict[int, int] = {}
    for new, span in spans.items():
        birth = alive[new].start
        for old in spans:
            if alive[old].stop <= birth and overlap(span, spans[old]):
                freed_at[birth] = max(freed_at.get(birth, 0), alive[old].stop)
    guarded: list[Statement] = []
    last_barrier = -1
    for time, statement in enumerate(body):
        if freed_at.get(time, -1) > last_barrier:
            guarded.append(Barrier())
            last_barrier = time
        if isinstance(statement, Barrier):
            last_barrier = time
        guarded.append(statement)
    return guarded
