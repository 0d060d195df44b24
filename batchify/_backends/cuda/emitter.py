"""Writes a whole CUDA kernel: which thread takes what, the staging, then the body."""

import functools
import math
from collections.abc import Collection, Iterable, Iterator
from importlib import resources

from batchify._backends.c_like import block, literal
from batchify._backends.cuda import arguments, folding, polling, refilling
from batchify._backends.cuda.arguments import KERNEL_NAME
from batchify._backends.cuda.mapping import WARP
from batchify._backends.cuda.planner import Plan
from batchify._backends.cuda.statements import CUDA, CudaBodyWriter, Pointer
from batchify._kernel.ir import Array, walk
from batchify._kernel.memory_plan import lifetimes
from batchify._kernel.tiling import VECTOR_BYTES, vector_length


def emit(plan: Plan, by_value: Collection[int]) -> str:
    """The complete source. `by_value` is as in `arguments.declaration`."""
    writer = _KernelWriter(plan, by_value)
    scatters = any(getattr(x, "name", "") == "scatter" for x in walk(plan.kernel.body))
    needs = {"folding": writer.folds, "polling": writer.polls, "scatter": scatters}
    headers = _headers(*(name for name, is_needed in needs.items() if is_needed))
    return _source(headers, writer.lines())


def emit_second_step(plan: folding.FoldingPlan) -> str:
    headers = _headers("folding")
    return _source(headers, folding.second_step(plan, KERNEL_NAME))


def _source(headers: str, lines: Iterable[str]) -> str:
    """It names float64 only if it needs it, for whoever searches a kernel for that."""
    text = headers + "\n".join(lines) + "\n"
    return "typedef double float64;\n" * ("float64" in text) + text


@functools.cache
def _headers(*optional: str) -> str:
    folder = resources.files(__package__)
    names = [f"{name}.cuh" for name in ("arithmetic", "staging", *optional)]
    return "".join(folder.joinpath(name).read_text("ascii") + "\n" for name in names)


class _KernelWriter:
    def __init__(self, plan: Plan, by_value: Collection[int]) -> None:
        self.kernel, self.mapping = plan.kernel, plan.mapping
        self.placement = plan.placement
        self.by_value = by_value
        self.refilling = plan if isinstance(plan, refilling.RefillingPlan) else None
        self.rounds = "rounds" if self.refilling else str(plan.mapping.rounds)
        self.polls = polling.poll_lines(plan)
        folds = plan.folds if isinstance(plan, folding.FoldingPlan) else ()
        self.folds = {fold.array: fold for fold in folds}
        kernel = self.kernel
        names = {
            **{array: f"in{i}" for i, array in enumerate(kernel.inputs)},
            **{array: f"out{i}" for i, array in enumerate(kernel.outputs)},
            **{array: f"{array.space}{i}" for i, array in enumerate(kernel.scratch)},
        }
        used = lifetimes(kernel.body)
        self.names = {array: name for array, name in names.items() if array in used}
        m = self.mapping
        if m.team_size <= WARP:
            self.crew_barrier = "__syncwarp();"
        elif m.crews == 1:
            self.crew_barrier = "__syncthreads();"
        else:
            self.crew_barrier = f"__barrier_sync_count(1 + crew, {m.team_size});"

    def lines(self) -> Iterator[str]:
        members = arguments.declaration(self.kernel, self.by_value)
        yield arguments.FLAGS_DECLARATION
        yield from ("struct Arguments {", *(f"  {line}" for line in members), "};")
        for array, name in self.names.items():
            if array.data is not None:
                yield self._table(array, name)
            elif array.space != "team" and self._is_staged(array):
                yield f"using Tile_{name} = {self._tile_type(array)};"
        yield ""
        m = self.mapping
        # For one thread the compiler is a better judge of how many registers it needs.
        bounds = (
            f"{m.block_threads}, {m.resident}" if m.team_size > 1 else m.block_threads
        )
        yield f'extern "C" __global__ __launch_bounds__({bounds})'
        signature = f"void {KERNEL_NAME}(const __grid_constant__ Arguments a)"
        yield from block(signature, self._function())

    def _function(self) -> Iterator[str]:
        m, placement = self.mapping, self.placement
        yield "extern __shared__ __align__(16) uint8 memory[];"
        yield f"const uint32 crew = threadIdx.x / {m.crew_threads};"
        yield f"const uint32 thread = threadIdx.x % {m.crew_threads};"
        yield f"const int64 worker = int64(blockIdx.x) * {m.crews} + crew;"
        start = f"{placement.block.total} + crew * {placement.tile.total * m.rounds}"
        yield f"uint8* const tiles = memory + {start};"
        for array, offset in placement.block.offsets.items():
            name, type = self.names[array], array.dtype.name
            yield f"{type}* const {name} = ({type}*)(memory + {offset});"
            yield f"Tile_{name}::share({name}, a.{name}, threadIdx.x);"
        if placement.block.offsets:
            yield "__syncthreads();"
        for fold in self.folds.values():
            yield from folding.start_row(m, placement, fold)
        if self.polls:
            yield polling.DECLARATION
        if self.refilling:  # A small batch has small pools, or it would have few warps.
            per_round = f"int64(gridDim.x) * {m.block_threads}"
            yield f"const int32 rounds = (a.count - 1) / ({per_round}) + 1;"
            yield f"int64 start = worker * {WARP} * rounds;"
        else:
            yield f"int64 start = worker * {m.tile_items * m.rounds};"
        if m.persistent:
            step = f"start += int64(gridDim.x) * {m.block_items}"
            yield "#pragma unroll 1"
            yield from block(f"for (; start < a.count; {step})", self._tiles())
        else:
            yield from block("if (start < a.count)", self._tiles())
        if self.folds:
            names = [f"fold{fold.number}" for fold in self.folds.values()]
            yield from (f"{name}.publish();" for name in names)
            yield self.crew_barrier
            yield from (f"{name}.join_groups();" for name in names)

    def _tiles(self) -> Iterator[str]:
        m = self.mapping
        if m.persistent:
            yield "// Anew for each tile, or hoisted addresses crowd the registers."
            yield f"const uint32 thread = opaque(threadIdx.x) % {m.crew_threads};"
        size = m.team_size
        yield f"const int32 slot = thread / {size}, member = thread % {size};"
        yield from self._each_round("#pragma unroll", self._fetch())
        yield "finish_copies();"
        yield self.crew_barrier
        if self.refilling:
            yield from self._process_pool(self.refilling)
            yield self.crew_barrier
            yield from self._each_round("#pragma unroll 1", self._deliver())
        else:
            yield from self._each_round("#pragma unroll 1", self._process())
        if m.persistent:
            yield self.crew_barrier

    def _each_round(self, pragma: str, lines: Iterator[str]) -> Iterator[str]:
        m = self.mapping
        opening = [
            f"const int64 first = start + round * {m.tile_items};",
            "const int64 left = a.count - first;",
            "if (round && left <= 0) break;",
            f"uint8* const tile = tiles + round * {self.placement.tile.total};",
        ]
        yield pragma
        header = f"for (int32 round = 0; round < {self.rounds}; ++round)"
        yield from block(header, [*opening, *lines])

    def _fetch(self) -> Iterator[str]:
        for number, array in enumerate(self.kernel.inputs):
            if array in self.placement.tile.offsets:
                name, stride = self.names[array], f"a.stride{number}"
                ends = f"{self._in_tile(array)}, a.{name} + first * {stride}"
                yield f"Tile_{name}::fetch({ends}, {stride}, left, thread);"

    def _process(self) -> Iterator[str]:
        m = self.mapping
        busy = m.tile_items * m.team_size
        has_item = f"if (thread < {busy})" if busy < WARP else ""
        yield from block(has_item, self._item(busy))
        if self.polls:
            yield f"{polling.STOP_LABEL}:"
        yield self.crew_barrier
        yield from self._deliver()

    def _process_pool(self, plan: refilling.RefillingPlan) -> Iterator[str]:
        tile_bytes, pointers = self.placement.tile.total, {}
        of_item = [
            f"uint8* const tile = tiles + mine / {WARP} * {tile_bytes};",
            f"const int32 slot = mine % {WARP};",
            "const int64 item = start + mine;",
        ]
        for array, name in self.names.items():
            declaration, pointers[array] = self._reach(array, name)
            if array.space == "private":
                yield declaration
            elif declaration:
                of_item.append(declaration)
        yield f"const int64 unfinished = a.count - start, room = {WARP} * rounds;"
        yield "const int32 pool = unfinished < room ? unfinished : room;"
        yield "const bool present = true;"
        writer = CudaBodyWriter(pointers, self.crew_barrier, "{}", self.polls)
        yield from refilling.pool_lines(plan, writer, of_item, bool(self.polls))

    def _deliver(self) -> Iterator[str]:
        for array in self.kernel.outputs:
            if fold := self.folds.get(array):
                staged = self._is_staged(array)
                tile = self._in_tile(array) if staged else self._in_overflow(array)
                yield f"fold{fold.number}.take((const {fold.type}*){tile}, left);"
            elif array in self.placement.tile.offsets:
                name = self.names[array]
                size = array.layout.elements
                ends = f"{self._in_tile(array)}, a.{name} + first * {size}"
                yield f"Tile_{name}::deliver({ends}, left, thread);"

    def _item(self, busy: int) -> Iterator[str]:
        yield "// Threads past the batch's end come along, for the barriers' sake."
        yield "const bool present = slot < left;"
        yield "const int64 item = first + (present ? slot : 0);"
        pointers = {}
        for array, name in self.names.items():
            declaration, pointers[array] = self._reach(array, name)
            if declaration:
                yield declaration
        # Only items that share a warp and its barriers must leave a loop together.
        barrier, all_agree = self.crew_barrier, "{}"
        if 1 < self.mapping.team_size <= WARP:
            mask = f"{(1 << busy) - 1:#x}"
            barrier, all_agree = f"__syncwarp({mask});", f"__all_sync({mask}, {{}})"
        writer = CudaBodyWriter(pointers, barrier, all_agree, self.polls)
        yield from writer.lines(self.placement.body)
        if self.kernel.alarm:
            failed = writer.name(self.kernel.alarm)
            yield f"if (present && {failed}) a.flags->alarm = 1;"

    def _reach(self, array: Array, name: str) -> tuple[str, Pointer]:
        """What to declare for the body to reach `array`, and how it then does."""
        placement, type = self.placement, array.dtype.name
        vector = vector_length(array.dtype.itemsize)
        if array in placement.tile.offsets:
            stride = placement.strides[array]
            start = f"{self._in_tile(array)} + slot * {stride}"
            pointer = Pointer(name, math.gcd(vector, stride))
            return f"{type}* const {name} = {start};", pointer
        if array in placement.overflow.offsets:
            start = self._in_overflow(array)
            if array.space != "private":
                start += f" + int64(slot) * {placement.strides[array]}"
                return f"{type}* const {name} = {start};", Pointer(name, vector)
            pointer = Pointer(name, spacing=self.mapping.crew_threads)
            return f"{type}* const {name} = {start} + thread;", pointer
        if array in placement.block.offsets:
            return "", Pointer(name, vector)
        if array.space == "private":
            return f"{type} {name}[{array.size}];", Pointer(name)
        if array.space == "table":
            return "", Pointer(name)
        if array.space == "output":
            start = f"a.{name} + item * {array.size}"
            return f"{type}* const {name} = {start};", Pointer(name, guarded=True)
        number = self.kernel.inputs.index(array)
        if array.space == "input":
            start = f"a.{name} + item * a.stride{number}"
            return f"const {type}* __restrict__ {name} = {start};", Pointer(name)
        width = 1 if number in self.by_value else math.gcd(vector, array.size)
        return "", Pointer(f"a.{name}", width)

    def _is_staged(self, array: Array) -> bool:
        placement = self.placement
        return array in placement.tile.offsets or array in placement.block.offsets

    def _in_tile(self, array: Array) -> str:
        return f"({array.dtype.name}*)(tile + {self.placement.tile.offsets[array]})"

    def _in_overflow(self, array: Array) -> str:
        plan = self.placement.overflow
        start = f"a.overflow + worker * {plan.total} + {plan.offsets[array]}"
        return f"({array.dtype.name}*)({start})"

    def _tile_type(self, array: Array) -> str:
        m, layout, size = self.mapping, array.layout, array.layout.elements
        items, threads = m.tile_items, m.crew_threads
        if array.space == "shared":
            items, threads = 1, m.block_threads
        stride = self.placement.strides.get(array, size)
        # A chunk's elements must follow one another in both memories.
        if not layout.dense:
            run = math.gcd(layout.columns, layout.pitch, layout.skew)
        else:
            run = size * items if stride == size else math.gcd(size, stride)
        width = math.gcd(VECTOR_BYTES // array.dtype.itemsize, run)
        shape = layout.rows, layout.columns, layout.pitch, layout.skew
        numbers = ", ".join(map(str, (items, *shape, stride, width, threads)))
        return f"Tile<{array.dtype.name}, {numbers}>"

    def _table(self, array: Array, name: str) -> str:
        assert array.data is not None
        type = array.dtype.name
        if array.dtype.kind != "f":
            entries = ", ".join(literal(CUDA, entry) for entry in array.data)
            return f"__device__ const {type} {name}[] = {{{entries}}};"
        # As bits, since infinity and NaN have no literal.
        bits = array.data.view(f"u{array.dtype.itemsize}")
        entries = ", ".join(f"{entry:#x}" for entry in bits.tolist())
        return (
            f"__device__ const {bits.dtype.name} bits_{name}[] = {{{entries}}};\n"
            f"#define {name} ((const {type}*)bits_{name})"
        )
