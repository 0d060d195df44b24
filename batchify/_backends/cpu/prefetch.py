"""Helps the processor to fetch a tile's operands from memory in time.

A tile reads its inputs in bursts and then leaves memory idle. The processor's own
prefetchers do not look far enough ahead to fill that gap, so a later tile is fetched
evenly while this one is being computed.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from batchify._backends.cpu.operands import item_in
from batchify._backends.cpu.placement import CACHE_LINE, Place, Placement
from batchify._backends.cpu.target import Target
from batchify._backends.cpu.usage import count_steps, outside_branches, typical_steps
from batchify._backends.cpu.writer import Reg
from batchify._ir import ceil_div, round_up
from batchify._kernel.ir import Array, Loop, Statement

_LEAST_DISTANCE = 1024
_SMALLEST_TILE = 3 << 10  # Shorter bursts the processor follows by itself.
_SMALLEST_TILE_WITH_BRANCH = 4 << 10
_LARGEST_TILE = 256 << 10  # More would leave the cache again before it is used.
# Zen 4 follows several streams of such bursts by itself, and is slowed by our help.
_SHORT_BURST = 1 << 10
_BURST = 4 * CACHE_LINE
_CACHED_BATCH_BYTES = 16 << 20  # So much of a batch may still be in the last cache.
_MOST_READ_AHEAD = 32  # Inputs. Each takes a loop of its own.


class Prefetch(NamedTuple):
    """Each execution fetches `size` more bytes, from `start` past the tile's own."""

    array: Array
    start: int
    size: int


Prefetches = dict[Statement, list[Prefetch]]


def plan_prefetches(placement: Placement, target: Target) -> Prefetches:
    """What to fetch after each statement. The operands take turns, in order of use."""
    # A branch may be skipped. If it is not, the fetches only have longer to arrive.
    body, lanes = outside_branches(placement.kernel.body), placement.lanes
    operands = [
        array
        for array, place in placement.places.items()
        if array.space in ("input", "output")
        and place is not Place.STREAMED
        and array.nbytes * lanes <= _LARGEST_TILE
    ]
    total = sum(array.nbytes for array in operands) * lanes
    has_branch = body is not placement.kernel.body
    if total < (_SMALLEST_TILE_WITH_BRANCH if has_branch else _SMALLEST_TILE):
        return {}
    longest = max(array.nbytes for array in operands) * lanes
    if target.vector_bytes == 64 and len(operands) > 2 and longest <= _SHORT_BURST:
        return {}
    bytes_per_step = total / max(1, count_steps(body))
    plan: Prefetches = defaultdict(list)
    waiting = list(operands)
    done = 0
    for statement, times, steps in _sites(body, 1, _BURST / bytes_per_step):
        share = steps * bytes_per_step
        while waiting and share >= CACHE_LINE:
            array = waiting[0]
            tile = array.nbytes * lanes
            size = min(tile - done, round_up(math.ceil(share), CACHE_LINE))
            start = max(tile, _LEAST_DISTANCE) + done
            plan[statement].append(Prefetch(array, start, ceil_div(size, times)))
            share, done = share - size, done + size
            if done == tile:
                del waiting[0]
                done = 0
    return plan


def write_read_ahead(placement: Placement, table: str, first: Reg) -> None:
    """Reads a byte of each cache line of a tile's inputs, from first to last.

    The transposes jump to and fro between items, which the processor's prefetchers do
    not recognise as a stream. These reads they do. They save a Kalman step a fifth of
    its time if the data come from memory, but cost a tenth if not, so the first items
    of a batch go without.
    """
    code, kernel, lanes = first.code, placement.kernel, placement.lanes
    wanted = {
        position: array.nbytes * lanes
        for position, array in enumerate(kernel.inputs)
        if array in placement.buffers and 2 * placement.uses[array] >= array.size
    }
    if not any(wanted.values()) or len(wanted) > _MOST_READ_AHEAD:
        return
    with code.when(first > _CACHED_BATCH_BYTES * lanes // sum(wanted.values())):
        for position, size in wanted.items():
            start = item_in(code, table, position, first)
            with code.loop(0, size, CACHE_LINE) as offset:
                code.define(f"load volatile i8, ptr {code.offset(start, offset)}")


def _sites(
    body: Sequence[Statement], times: int, spacing: float
) -> Iterator[tuple[Statement, int, int]]:
    """Statements about `spacing` steps apart, how often each runs, and its share."""
    steps = 0
    for statement in body:
        if isinstance(statement, Loop) and _needs_own_sites(statement, spacing):
            yield from _sites(statement.body, times * typical_steps(statement), spacing)
        else:
            steps += count_steps([statement])
        if steps >= spacing or (steps and statement is body[-1]):
            yield statement, times, steps * times
            steps = 0


def _needs_own_sites(loop: Loop, spacing: float) -> bool:
    """Short steps are spared the instruction, unless a long burst would follow."""
    steps = count_steps(loop.body)
    return 2 * steps >= spacing or steps * typical_steps(loop) >= 8 * spacing
