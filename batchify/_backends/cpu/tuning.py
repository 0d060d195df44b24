"""Chooses how a graph is lowered for a processor, and what its vectors run along.

The constants were measured on Zen 3 (AVX2), and on Zen 4 where they are for AVX-512.
They affect only speed and rounding.
"""

from collections import Counter
from collections.abc import Sequence

from batchify._backends.cpu.ordering import sink_loads
from batchify._backends.cpu.placement import Place, Placement
from batchify._backends.cpu.rows import vectorise_rows
from batchify._backends.cpu.target import Target
from batchify._backends.cpu.usage import (
    MISPREDICTION_STEPS,
    count_steps,
    ends_early,
    executions,
    longest_chain,
    outside_branches,
)
from batchify._ir import Graph, Node, Value, real_dtype
from batchify._ir.scalar_ops import ELEMENTARY_FUNCTIONS
from batchify._kernel import Schedule, lower
from batchify._kernel.ir import Kernel, Loop, Op, Statement, walk

# Longer straight code spills so much that it loses to loops, by half at 8 by 8.
_UNROLL_LIMIT = 130
_LARGEST_UNROLLED_LU = 8  # In a loop, each item would swap its rows one by one.
_LARGEST_UNROLLED_UPDATE = 256  # Filled in a loop, it would not stay in registers.
_SHORTEST_ROW = 4
_FEWEST_ELEMENTS_FOR_ROWS = 16
_MOST_ELEMENTS_AROUND_BRANCH = 32

_MOST_LANES = 32
_SHORT_STEP = 40  # The values of such a loop fit in 32 registers four times over.

# For one vector, on its way in or out. It moves 16 bytes at a time, so a wide one costs
# more, and its jumps from item to item also slow the fetches from memory.
_TRANSPOSE_STEPS, _WIDE_TRANSPOSE_STEPS = 8, 14
_CALL_STEPS = 20
_JUMP_STEPS = MISPREDICTION_STEPS // 2  # Half of the items go the unforeseen way.
_ELEMENTARY_STEPS = 20
_STEPS_PER_CYCLE = 2.5
_CACHED_BYTES = 256 << 10  # What a core keeps in its second-level cache.
_LARGEST_TILE_SCRATCH = 4 << 20


def plan(graph: Graph, target: Target) -> Placement:
    """Vectors across items or along rows, whichever takes fewer steps for an item."""
    values = graph.values()
    lanes = target.vector_bytes // _main_itemsize(values)
    across = _across_items(graph, target, lanes)
    work, moves = count_steps(across.kernel.body), _transpose_steps(across, target)
    cached = across.scratch_bytes <= _CACHED_BYTES
    fits = across.scratch_bytes <= _LARGEST_TILE_SCRATCH
    # Rows leave more lanes idle, so they need transposes or memory to save.
    has_chance = not cached or 8 * moves > work
    if not fits or (has_chance and any(map(_has_rows, values))):
        along, steps = _along_rows(graph, target, lanes)
        # Across items, scratch memory is `lanes` times larger, and slower for it.
        slowness = 1.1 + 0.08 * min(3, across.scratch_bytes / _CACHED_BYTES)
        steps += _elementary_steps(along)
        tile_steps = work + moves + _elementary_steps(across)
        if not fits or steps * lanes < slowness * tile_steps:
            return along
    if cached and not _would_spill_around_branch(across):
        registers = _registers_per_value(across.kernel.body, work, target)
        if (wider := min(registers * lanes, _MOST_LANES)) > lanes:
            return Placement(across.kernel, wider)
    return across


def _registers_per_value(body: Sequence[Statement], work: int, target: Target) -> int:
    """Where one chain of operations dominates, some registers work as others wait."""
    waiting = longest_chain(body) * _STEPS_PER_CYCLE / max(work, 1)
    # The next tile cannot start early beside a loop whose end is not known.
    loops = (x for x in body if isinstance(x, Loop) and ends_early(x))
    main = max(loops, key=lambda loop: count_steps([loop]), default=None)
    if main is None or 2 * count_steps([main]) < work:
        return 2 if waiting > 2 else 1
    is_short = count_steps(main.body) <= _SHORT_STEP
    # With 16 registers some values then spill, which only slow operations can hide.
    has_floats = any(type(x) is Op and x.dtype.kind == "f" for x in main.body)
    takes_four = is_short and (has_floats or target.vector_registers > 16)
    return 1 if waiting < 1.5 else 4 if takes_four else 2


def _would_spill_around_branch(placement: Placement) -> bool:
    """Twice the lanes speed up a long branch, but slow down tiles that skip it."""
    kernel = placement.kernel
    elements = sum(a.size for a in placement.places if a.space in ("input", "output"))
    has_branch = outside_branches(kernel.body) is not kernel.body
    return has_branch and elements > _MOST_ELEMENTS_AROUND_BRANCH


def _across_items(graph: Graph, target: Target, lanes: int) -> Placement:
    block = (4, 3) if target.vector_registers == 16 else (6, 4)
    orders = [node.inputs[0].shape[-1] for node in graph.walk() if node.op == "lu"]
    unrolled = [n**3 for n in orders if n <= _LARGEST_UNROLLED_LU]
    sizes = (node.outputs[0].size for node in graph.nodes if _is_fixed_update(node))
    unrolled += [size for size in sizes if size <= _LARGEST_UNROLLED_UPDATE]
    schedule = Schedule(max([_UNROLL_LIMIT, *unrolled]), block, loop_unroll=2)
    return Placement(sink_loads(lower(graph, schedule)), lanes)


def _is_fixed_update(node: Node) -> bool:
    return node.op == "update" and len(node.inputs) == 2


def _transpose_steps(placement: Placement, target: Target) -> int:
    each = _WIDE_TRANSPOSE_STEPS if target.vector_bytes == 64 else _TRANSPOSE_STEPS
    steps = 0
    for array, place in placement.places.items():
        if place is Place.STREAMED:
            steps += 2 * placement.lanes * placement.uses[array]
        elif array.space in ("input", "output"):
            steps += each * min(array.size, 4 * placement.uses[array])
    return steps


def _elementary_steps(placement: Placement) -> int:
    """What `count_steps` leaves out: it takes a sine for one step."""
    return _ELEMENTARY_STEPS * sum(
        times
        for statement, times in executions(placement.kernel.body)
        if isinstance(statement, Op) and statement.name in ELEMENTARY_FUNCTIONS
    )


def _along_rows(graph: Graph, target: Target, lanes: int) -> tuple[Placement, float]:
    rows, pieces = (4, 3) if target.vector_registers == 16 else (6, 4)
    right = (node.inputs[1] for node in graph.walk() if node.op == "matmul")
    schedule = Schedule(
        _FEWEST_ELEMENTS_FOR_ROWS - 1,
        block=(rows, 1),
        loop_unroll=1,
        stored=frozenset(filter(_is_read_down_columns, right)),
    )
    placement, steps = vectorise_rows(lower(graph, schedule), lanes, pieces)
    return placement, steps + _CALL_STEPS + _JUMP_STEPS * _count_jumps(placement.kernel)


def _count_jumps(kernel: Kernel) -> int:
    """With one item at a time, LLVM picks between floats by a jump.

    The jump for a failed item is not counted, since the processor foresees it.
    """
    selects = (x for x in walk(kernel.body) if type(x) is Op and x.name == "select")
    conditions = {x.args[0] for x in selects if x.dtype.kind == "f"} - {kernel.alarm}
    return sum(type(x) is Op and x.varying and x in conditions for x in kernel.body)


def _is_read_down_columns(matrix: Value) -> bool:
    """Whether the rows of this operand of a product are not contiguous."""
    if not (transpose := matrix.made_by("transpose")):
        return False
    moved = transpose.attrs["axes"][-1] != matrix.ndim - 1
    return moved and matrix.shape[-1] >= _SHORTEST_ROW


def _has_rows(value: Value) -> bool:
    long = value.size >= _FEWEST_ELEMENTS_FOR_ROWS and max(value.shape) >= _SHORTEST_ROW
    return value.batched and long


def _main_itemsize(values: list[Value]) -> int:
    """The width of the floats that most of the work is done in."""
    elements: Counter[int] = Counter()
    for value in values:
        if value.dtype.kind in "fc":
            elements[real_dtype(value.dtype).itemsize] += value.size
    return 8 if elements[8] > elements[4] else 4
