"""Turns a plan that stores each item's outputs into one that combines them.

Every crew stays resident and folds its tiles into a row of its own, in its global
scratch memory. A second, small kernel folds the rows. No atomics are used, so a given
card gives the same bits every time. The code itself is in ``folding.cuh``.
"""

import dataclasses
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from batchify._backends.c_like import block, literal
from batchify._backends.cuda.mapping import Mapping
from batchify._backends.cuda.placement import Placement
from batchify._backends.cuda.planner import Plan
from batchify._backends.cuda.statements import CUDA
from batchify._backends.executable import Folded
from batchify._ir import ceil_div, round_up
from batchify._kernel.ir import Array
from batchify._kernel.memory_plan import MemoryPlan
from batchify._kernel.tiling import VECTOR_BYTES
from batchify._transforms.reduction import Reduction, neutral

if TYPE_CHECKING:
    from batchify._backends.cuda.device import Device

# Takes the first step's blocks, and the addresses of its scratch memory and outputs.
SecondStep = Callable[[int, int, Sequence[int]], None]

_ROW_THREADS = 256
_ROW_SHARED_BYTES = _ROW_THREADS * 16
_ROW_BLOCKS = 64  # For each output: few elements are spread thinly over the card.
_ROW_ALIGNMENT = 128
_LARGE_CREW_BYTES = 1 << 20


class Fold(NamedTuple):
    """One output's row. The row's first `size` cells are what the second step reads."""

    number: int
    array: Array
    reduction: Reduction
    groups: int
    offset: int

    @property
    def size(self) -> int:
        return self.array.layout.elements

    @property
    def type(self) -> str:
        """Signed overflow is undefined in C++, so integers are summed unsigned."""
        wraps = self.is_sum and self.array.dtype.kind == "i"
        return "uint64" if wraps else self.array.dtype.name

    @property
    def is_sum(self) -> bool:
        return self.reduction in ("sum", "mean")

    @property
    def partial(self) -> str:
        if self.is_sum:
            return f"Sum<{self.type}>"
        if self.reduction == "logsumexp":
            return f"LogSum<{self.type}>"
        return f"Extreme<{self.type}, {str(self.reduction == 'max').lower()}>"

    @property
    def neutral(self) -> str:
        number = neutral(self.reduction, self.array.dtype)
        return f"{self.type}({literal(CUDA, number)})"

    @property
    def nbytes(self) -> int:
        numbers = 1 if self.reduction in ("max", "min") else 2
        return self.groups * self.size * self.array.dtype.itemsize * numbers

    @property
    def columns(self) -> int:
        """The elements that a block of the second step takes: a power of two."""
        return min(1 << (self.size // _ROW_BLOCKS).bit_length(), _ROW_THREADS)

    @property
    def blocks(self) -> int:
        return ceil_div(self.size, self.columns)


@dataclasses.dataclass(frozen=True, slots=True)
class FoldingPlan(Plan):
    folds: tuple[Fold, ...]


def folding_plan(plan: Plan, folded: Folded, shared_limit: int) -> Plan:
    """Outputs that `plan` writes where they belong get a place in the crew's memory."""
    mapping, placement = plan.mapping, plan.placement
    outputs = [
        (i, a) for i, a in enumerate(plan.kernel.outputs[: folded.outputs]) if a.size
    ]
    if not outputs:
        return plan
    tile, overflow, strides = placement.tile, placement.overflow, {**placement.strides}
    room = (shared_limit - plan.shared_bytes) // (mapping.rounds * mapping.crews)
    room += tile.total
    for _, array in outputs:
        if array in tile.offsets:
            continue
        strides[array] = array.size
        staged = _with(tile, array, array.nbytes * mapping.tile_items)
        if array.size == 1 and staged.total <= room:
            tile = staged
        else:
            stride = round_up(array.nbytes, VECTOR_BYTES)
            strides[array] = stride // array.dtype.itemsize
            overflow = _with(overflow, array, stride * mapping.tile_items)
            mapping = dataclasses.replace(mapping, rounds=1)
    folds, total = [], round_up(overflow.total, _ROW_ALIGNMENT)
    for number, array in outputs:
        fold = Fold(number, array, folded.reduction, 1, total)
        groups = min(max(mapping.crew_threads // fold.size, 1), mapping.tile_items)
        folds.append(fold._replace(groups=groups))
        total += round_up(folds[-1].nbytes, _ROW_ALIGNMENT)
    # Memory then limits the crews, so each should have a multiprocessor to itself.
    crews = 1 if total > _LARGE_CREW_BYTES else mapping.crews
    return FoldingPlan(
        plan.kernel,
        dataclasses.replace(mapping, crews=crews, persistent=True),
        dataclasses.replace(
            placement,
            tile=tile,
            overflow=overflow._replace(total=total),
            strides=strides,
        ),
        plan.work,
        plan.registers,
        tuple(folds),
    )


def _with(memory: MemoryPlan, array: Array, nbytes: int) -> MemoryPlan:
    start = round_up(memory.total, VECTOR_BYTES)
    offsets = {**memory.offsets, array: start}
    return MemoryPlan(offsets, start + round_up(nbytes, VECTOR_BYTES))


def start_row(m: Mapping, placement: Placement, fold: Fold) -> Iterator[str]:
    """Declares ``fold<number>``, where ``worker`` and ``thread`` are defined."""
    layout = fold.array.layout
    shape = f"{layout.rows}, {layout.columns}, {layout.pitch}, {layout.skew}"
    item = f"Tile<{fold.type}, 1, {shape}, {fold.size}, 1, 1>"
    stride = placement.strides[fold.array]
    numbers = f"{m.tile_items}, {stride}, {fold.groups}, {m.crew_threads}"
    row = f"a.overflow + worker * {placement.overflow.total} + {fold.offset}"
    yield f"Fold<{fold.partial}, {item}, {numbers}> fold{fold.number}"
    yield f"    {{({fold.partial}*)({row}), thread, {fold.neutral}}};"
    yield f"fold{fold.number}.start();"


def second_step(plan: FoldingPlan, name: str) -> Iterator[str]:
    """The kernel that folds the rows."""
    results = " ".join(f"{fold.type}* out{fold.number};" for fold in plan.folds)
    yield f"struct Arguments {{ int64 count; const uint8* rows; {results} }};"
    body, first = ["extern __shared__ __align__(16) uint8 memory[];"], 0
    for fold in plan.folds:
        call = f"fold_rows<{fold.partial}, {fold.size}, {fold.columns}, {_ROW_THREADS}>"
        rows = f"a.rows + {fold.offset}, a.count, {plan.placement.overflow.total}"
        rest = f"blockIdx.x - {first}, memory, {fold.neutral}, a.out{fold.number}"
        first += fold.blocks
        body += [f"if (blockIdx.x < {first})", f"  return {call}({rows}, {rest});"]
    yield f'extern "C" __global__ __launch_bounds__({_ROW_THREADS})'
    yield from block(f"void {name}(const __grid_constant__ Arguments a)", body)


def load_second_step(plan: FoldingPlan, source: str, device: "Device") -> SecondStep:
    launch = device.load(source, _ROW_THREADS, _ROW_SHARED_BYTES).launch
    pack = struct.Struct(f"<qQ{len(plan.folds)}Q").pack
    own_blocks = sum(fold.blocks for fold in plan.folds)

    def run(blocks: int, rows: int, outputs: Sequence[int]) -> None:
        results = (outputs[fold.number] for fold in plan.folds)
        launch(own_blocks, pack(blocks * plan.mapping.crews, rows, *results))

    return run
