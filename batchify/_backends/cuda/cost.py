"""Predicts a multiprocessor's cycles per item.

The counts of instructions and of shared-memory cycles agree with Nsight Compute's to
about 5% on Kalman steps. How they combine is fitted to timings on an H100 and an H200.
"""

import math

from batchify._backends.cuda.banks import ROW_BYTES, total_cycles
from batchify._backends.cuda.mapping import WARP
from batchify._backends.cuda.planner import SCHEDULERS, Plan

_DRAM_BYTES_PER_CYCLE = 15
_FAR_CYCLES = 6  # For a warp to reach one row of local or global memory.
_WARPS_THAT_HALVE_SPEED = 5
# With the copying code, so many fill the 128 KB instruction cache. Longer straight code
# ran three times slower.
_CACHED_INSTRUCTIONS = 6500
_UNCACHED_SLOWDOWN = 3


def cycles(plan: Plan) -> float:
    mapping = plan.mapping
    warps_per_item = mapping.crew_threads / WARP / mapping.tile_items
    staging = _operand_bytes(plan) / ROW_BYTES
    issuing = plan.work.instructions * warps_per_item / SCHEDULERS + staging / 2
    accessing = _access_cycles(plan) * warps_per_item + staging
    warps = mapping.resident * mapping.block_threads / WARP
    # The units work side by side, so `hypot` and the cube root are soft maxima.
    busy = math.hypot(issuing, accessing) * stalling(warps)
    if plan.work.code > max(_CACHED_INSTRUCTIONS, plan.work.instructions / 3):
        busy *= _UNCACHED_SLOWDOWN
    return math.cbrt(busy**3 + memory_cycles(plan) ** 3)


def stalling(warps: float) -> float:
    """How many times longer work takes when only so many warps can hide latency."""
    return 1 + (_WARPS_THAT_HALVE_SPEED / warps) ** 2


def memory_cycles(plan: Plan) -> float:
    """What it takes just to move the operands."""
    return _operand_bytes(plan) / _DRAM_BYTES_PER_CYCLE


def _operand_bytes(plan: Plan) -> int:
    return sum(
        array.layout.elements * array.dtype.itemsize
        for array in (*plan.kernel.inputs, *plan.kernel.outputs)
        if array.space != "shared"
    )


def _access_cycles(plan: Plan) -> float:
    placement = plan.placement
    total = plan.registers.spilled * _FAR_CYCLES
    for array, accesses in plan.work.accesses.items():
        if array in placement.tile.offsets or array.space in ("shared", "table"):
            stride = placement.strides.get(array, 0) * array.dtype.itemsize
            total += total_cycles(accesses, stride)
        else:
            # Private arrays are interleaved. Else each item has its own cache line.
            apart = array.space != "private" and array.size > 1
            lines = plan.mapping.tile_items if apart else 1
            total += accesses.total() * (lines + _FAR_CYCLES)
    return total
