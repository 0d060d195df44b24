"""Gives a thread a new item as soon as its own has left a long loop.

Otherwise a warp takes as long as the slowest of its 32 items. Here it fetches several
tiles at once, its *pool*. Every few steps of the loop the threads meet, and those whose
item is done store its results and take the next ones from the pool.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from batchify._backends.c_like import block
from batchify._backends.cuda.mapping import WARP
from batchify._backends.cuda.planner import Plan
from batchify._backends.cuda.polling import STOP_LABEL
from batchify._backends.cuda.statements import CudaBodyWriter
from batchify._backends.cuda.workload import count_work
from batchify._ir import round_up
from batchify._kernel.ir import Break, Kernel, Loop, Op, Statement, operands, walk
from batchify._kernel.memory_plan import MemoryPlan
from batchify._kernel.tiling import VECTOR_BYTES

_POOL_BYTES = 8 << 10  # For each warp. More would leave room for fewer warps.
_MOST_TILES = 8
_LONG_LOOP = 64  # In steps. The sweeps of a factorisation are fewer.
_MEETING_INSTRUCTIONS = 100  # Generous, since even a short step should seldom meet.
# The whole warp waits while some of its threads change items. So the steps between two
# meetings take this many times as long as a change.
_WORK_PER_CHANGE = 4


@dataclass(frozen=True, slots=True)
class RefillingPlan(Plan):
    """Its mapping's `rounds` are the most tiles in a pool.

    Attributes:
        loop: The outermost loop whose threads are refilled.
        steps: How many of its steps they take between two meetings.
    """

    loop: Loop
    steps: int


def with_refilling(plan: Plan, shared_limit: int) -> Plan:
    """`plan` itself, unless it has small items and a dominant uneven loop."""
    kernel, placement = plan.kernel, plan.placement
    loops = [x for x in kernel.body if isinstance(x, Loop) and _is_uneven(x)]
    if not loops or plan.mapping.team_size > 1 or placement.overflow.total:
        return plan
    loop = max(loops, key=lambda x: _instructions(kernel, x.body))
    change = _instructions(kernel, [x for x in kernel.body if x is not loop])
    between = _WORK_PER_CHANGE * (change + _MEETING_INSTRUCTIONS)
    steps = math.ceil(between / _instructions(kernel, loop.body))

    # Items are at different stages, so no output can take the place of an input.
    sizes = [
        round_up(placement.strides[a] * a.dtype.itemsize * WARP, VECTOR_BYTES)
        for a in placement.tile.offsets
    ]
    *offsets, total = itertools.accumulate(sizes, initial=0)
    room = min(_POOL_BYTES, shared_limit // plan.mapping.crews)
    rounds = min(room // max(total, 1), _MOST_TILES)
    if rounds < 2 or 2 * steps > loop.stop.offset:
        return plan
    tile = MemoryPlan(dict(zip(placement.tile.offsets, offsets, strict=True)), total)
    mapping = replace(plan.mapping, rounds=rounds)
    placement = replace(placement, tile=tile, body=kernel.body)
    return RefillingPlan(
        kernel, mapping, placement, plan.work, plan.registers, loop, steps
    )


def _is_uneven(loop: Loop) -> bool:
    is_long = not loop.stop.terms and loop.stop.offset >= _LONG_LOOP
    stops_each = any(isinstance(x, Break) and x.condition.varying for x in loop.body)
    return is_long and stops_each and not loop.start.terms


def _instructions(kernel: Kernel, body: list[Statement]) -> float:
    return count_work(replace(kernel, body=body), 1).instructions


def pool_lines(
    plan: RefillingPlan, writer: CudaBodyWriter, pointers: Sequence[str], polls: bool
) -> Iterator[str]:
    """Computes ``pool`` items. `pointers` declare the arrays of item ``mine``."""
    body, loop, alarm = plan.kernel.body, plan.loop, plan.kernel.alarm
    before, after = body[: body.index(loop)], body[body.index(loop) + 1 :]
    needed = {alarm, *(op for x in walk([loop, *after]) for op in operands(x))}
    kept = [x for x in before if isinstance(x, Op) and x in needed]
    counter = loop.counter

    # In this order, since the writer names each value where it first meets it.
    begin = [*pointers, *writer.lines(before)]
    begin += [f"kept{i} = {writer.name(op)};" for i, op in enumerate(kept)]
    begin += [f"step = {loop.start.offset};", "running = true;"]
    writer.rename({counter: "step"} | {op: f"kept{i}" for i, op in enumerate(kept)})
    pause = "if (!--steps) { running = true; break; }"
    step = [*writer.lines(loop.body), "++step;", pause]
    finish = [*pointers, *writer.lines(after)]
    finish += [f"if ({writer.name(alarm)}) a.flags->alarm = 1;"] if alarm else []

    change = [
        *block("if (mine < pool)", finish),
        "mine = taken + __popc(idle & ((1u << thread) - 1));",
        *block("if (mine < pool)", begin),
    ]
    header = f"for (int32 steps = {plan.steps}; step < {loop.stop.offset};)"
    advance = [*pointers, "running = false;", "#pragma unroll 1", *block(header, step)]
    meeting = [
        "const uint32 idle = __ballot_sync(~0u, !running);",
        *block("if (!running)", change),
        "if (idle == ~0u && taken == pool) break;",
        "taken = pool - taken < __popc(idle) ? pool : taken + __popc(idle);",
        *block("if (running)", advance),
    ]
    if polls:  # The others wait for this thread, so it drops its item and stays.
        meeting += "continue;", f"{STOP_LABEL}: running = false, mine = pool;"
    yield from (f"{op.dtype.name} kept{i};" for i, op in enumerate(kept))
    yield f"{counter.dtype.name} step;"
    yield "int32 taken = 0, mine = pool;"
    yield "bool running = false;"
    yield "#pragma unroll 1"
    yield from block("for (;;)", meeting)
