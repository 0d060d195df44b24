"""Lowers a graph, and gives each array of the kernel its place.

Most operands have a buffer each. A struct, the *call*, says where in them they lie, and
holds the shared inputs that are read only at fixed places. A work-item's own arrays are
private if small, and else lie in its part of a global scratch buffer.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchify._backends.executable import Folded
from batchify._ir import Graph, round_up
from batchify._kernel import Kernel, Schedule, lower
from batchify._kernel.ir import Array, Op, Statement, accesses, walk
from batchify._kernel.memory_plan import MemoryPlan, assign_offsets, lifetimes
from batchify._kernel.polls import CPU_FUEL, Polls, plan_polls
from batchify._transforms import Reduction

# The call's first int64: the items, the work-items, and how items are dealt to them.
CALL_HEADER = "count", "workers", "turns", "spacing", "step"
BUFFER_SHIFT = 48  # An address has its buffer's number above these bits of offset.
FUEL = CPU_FUEL

_SCHEDULE = Schedule(unroll_limit=512, block=(4, 2), loop_unroll=2)
_LARGEST_PACKED_INPUT = 512
_PARAMETER_BYTES = 1024  # What every device takes.
_FIXED_BUFFERS = 4  # The alarm, the flag to stop, the tables and the scratch memory.
# A GPU reserves private memory for every thread that it can hold. PoCL puts that of a
# whole work-group on one thread's stack, and crashes if it overflows.
_LARGEST_PRIVATE_ARRAY = 2048
_PRIVATE_BYTES = 8192
_WORKERS_TO_FILL_A_GPU = 1 << 16
_MOST_TURNS = 1024  # Beyond it, what a float32 sum keeps of its errors has errors too.
_ALIGNMENT = 16
_CACHE_LINE = 64


class Fold(NamedTuple):
    """An output to combine. A work-item's totals lie at `offset` in its scratch."""

    number: int
    array: Array
    dtype: np.dtype[Any]
    offset: int


@dataclass(frozen=True, slots=True)
class Plan:
    """Arrays that the body never reaches are left out.

    Attributes:
        buffers: The operands with a buffer each, by their positions among the inputs
            and outputs. The call has an offset and a stride for each.
        packed: Likewise the shared inputs in the call, each with its offset there.
        tables: The offsets of the constants, in a buffer of their own.
        private: The work-item's own arrays, with any folded outputs, that are small.
        scratch: The others, and the room for the folds.
        addresses: The positions of the inputs that point into further buffers.
    """

    kernel: Kernel
    buffers: dict[int, Array]
    packed: dict[int, int]
    call_bytes: int
    tables: MemoryPlan
    private: list[Array]
    scratch: MemoryPlan
    addresses: tuple[int, ...]
    reduction: Reduction | None
    folds: list[Fold]
    polls: Polls

    @property
    def passes_call_by_value(self) -> bool:
        """Where it fits. PoCL vectorises no kernel that reads it from a buffer."""
        pointers = _FIXED_BUFFERS + len(self.buffers) + len(self.addresses)
        return self.call_bytes + 8 * pointers <= _PARAMETER_BYTES

    @property
    def is_persistent(self) -> bool:
        """Whether work-items own global memory, so are few and take many items each."""
        return self.scratch.total > 0

    def workers(self, count: int, room: int, enough: int | None = None) -> int:
        """How many persistent work-items share `count` items and `room` for scratch.

        Args:
            enough: How many keep the device busy. By default, any GPU.
        """
        wanted = max(enough or _WORKERS_TO_FILL_A_GPU, count // _MOST_TURNS)
        return max(min(wanted, count, room // max(self.scratch.total, 1)), 1)

    @property
    def dtypes(self) -> set[np.dtype[Any]]:
        """Those of all values and arrays."""
        ops = [op for op in walk(self.kernel.body) if isinstance(op, Op)]
        found = {x.dtype for op in ops for x in (op, *op.args)}
        found |= {array.dtype for array in lifetimes(self.kernel.body)}
        return found | {fold.dtype for fold in self.folds}


def make_plan(graph: Graph, addresses: Collection[int], folded: Folded | None) -> Plan:
    kernel = lower(graph, _SCHEDULE)
    used = lifetimes(kernel.body)
    combined = kernel.outputs[: folded.outputs] if folded else ()
    operands = {
        position: array
        for position, array in enumerate(kernel.inputs + kernel.outputs)
        if array in used and array not in combined
    }
    indexed = {array for array, index, _ in accesses(kernel.body) if index.terms}
    small = {
        position: array
        for position, array in operands.items()
        if array.space == "shared" and array not in indexed
        if array.nbytes <= _LARGEST_PACKED_INPUT
    }
    buffers = {i: array for i, array in operands.items() if i not in small}
    call = _end_to_end(small.values(), 8 * (len(CALL_HEADER) + 2 * len(buffers)))
    own = [array for array in used if array.space == "private" or array in combined]
    private = _smallest(own)
    scratch = _share_scratch(kernel.body, [x for x in own if x not in private])
    folds, total = [], scratch.total
    for number, array in enumerate(combined):
        if folded and array.size:
            dtype = _folding_dtype(folded.reduction, array.dtype)
            folds.append(Fold(number, array, dtype, total))
            total += round_up(2 * array.size * dtype.itemsize, _ALIGNMENT)
    return Plan(
        kernel,
        buffers,
        {position: call.offsets[array] for position, array in small.items()},
        call.total,
        _end_to_end(array for array in used if array.space == "table"),
        private,
        scratch._replace(total=round_up(total, _CACHE_LINE)),
        tuple(addresses),
        folded.reduction if folded else None,
        folds,
        plan_polls(kernel.body, FUEL),
    )


def _folding_dtype(reduction: Reduction, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    # Signed overflow is undefined in C, so integers are summed unsigned.
    wraps = reduction in ("sum", "mean") and dtype.kind == "i"
    return np.dtype(np.uint64) if wraps else dtype


def _end_to_end(arrays: Iterable[Array], start: int = 0) -> MemoryPlan:
    offsets = {}
    for array in arrays:
        offsets[array] = start
        start += round_up(array.nbytes, 8)
    return MemoryPlan(offsets, start)


def _smallest(arrays: list[Array]) -> list[Array]:
    """As many as fit in private memory."""
    chosen, total = [], 0
    for array in sorted(arrays, key=lambda array: array.nbytes):
        total += array.nbytes
        if array.nbytes <= _LARGEST_PRIVATE_ARRAY and total <= _PRIVATE_BYTES:
            chosen.append(array)
    return chosen


def _share_scratch(body: list[Statement], arrays: list[Array]) -> MemoryPlan:
    """Only arrays of one dtype reuse memory, since C assumes that others never meet."""
    by_dtype: dict[np.dtype[Any], dict[Array, int]] = defaultdict(dict)
    for array in arrays:
        by_dtype[array.dtype][array] = round_up(array.nbytes, _ALIGNMENT)
    offsets: dict[Array, int] = {}
    total = 0
    for sizes in by_dtype.values():
        part = assign_offsets(body, sizes)
        offsets |= {array: total + offset for array, offset in part.offsets.items()}
        total += part.total
    return MemoryPlan(offsets, total)
