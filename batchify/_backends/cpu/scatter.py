"""``scatter`` on a CPU: each lane in turn adds into the thread's own memory.

That is the target itself or a copy of it. If threads must share the target, it is a
small table of recent sums instead, from which an entry goes to the target atomically
once another needs its slot. So threads do not fight over an element that many items
hit, and the target's memory has been fetched by the time that it is needed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from batchify._backends.cpu.scalar_ops import OPERATIONS, across
from batchify._backends.cpu.transposes import item_by_item
from batchify._backends.cpu.writer import DType, Function, Reg, llvm_type
from batchify._ir import BOOL, INT64

_WORD = 8  # A handle is the address of words: see `Executable`.
_GOLDEN_RATIO = 0x9E3779B9  # Its fraction in 32 bits, for Fibonacci hashing.
_WIDEST_ADDITION = 32  # In bytes.
_MOST_WAITING = 8  # Even, so that no pair is parted.


class _Run(NamedTuple):
    """Numbers for adjacent elements. A lane with a negative start is idle."""

    kind: str
    handle: Reg
    starts: Reg
    values: Sequence[Reg]


class Scatters:
    """Writes the scatters of straight code, in pairs where it can.

    Stencils add into neighbours, as in ``grid[i] += a; grid[i + 1] += b``. Two runs
    that prove to lie end to end are added as one, which halves the loads and stores.

    Each addition is a call, around which all live vectors go to the stack and back. So
    the runs wait, and are added one after another.
    """

    def __init__(self) -> None:
        self._waiting: dict[str, list[_Run]] = {}  # By target.

    def add(
        self, kind: str, handle: Reg, wanted: Reg, start: Reg, *values: Reg
    ) -> None:
        runs = self._waiting.setdefault(handle.name, [])
        runs.append(_Run(kind, handle.lane(0), wanted.select(start, -1), values))
        if len(runs) == _MOST_WAITING:
            _write(self._waiting.pop(handle.name))

    def flush(self) -> None:
        """Before and after each loop or branch, and at the end."""
        while self._waiting:
            _write(self._waiting.popitem()[1])


def _write(runs: list[_Run]) -> None:
    while runs:
        kind, handle, starts, values = runs.pop(0)
        if runs and len(runs[0].values) == len(values):
            second = runs.pop(0)
            both = starts, *values, second.starts, *second.values
            _call(_add_pair, kind, handle, *both)
        else:
            _call(_add, kind, handle, starts, *values)


def _call(write_body: Callable[..., None], kind: str, *arguments: Reg) -> None:
    """Call a function that is written once for each kind, type and width."""
    code, last = arguments[0].code, arguments[-1]
    name = write_body.__name__.lstrip("_")
    symbol = f"{name}.{kind}.{last.dtype.kind}.{last.suffix}.{len(arguments)}"
    if symbol not in code.module.symbols:
        declared = [f"{x.type} %x{i}" for i, x in enumerate(arguments)]
        callee = code.module.function("internal void", symbol, declared)
        own = (Reg(callee, f"%x{i}", x.dtype, x.lanes) for i, x in enumerate(arguments))
        write_body(kind, *own)
        callee.write("ret void")
    code.write(f"call void @{symbol}({', '.join(map(str, arguments))})")


def _word(handle: Reg, number: int) -> Reg:
    code = handle.code
    return code.load(code.offset(_pointer(handle), number * _WORD), INT64)


def _pointer(address: Reg) -> str:
    return address.code.define(f"inttoptr {address} to ptr")


def _add_pair(kind: str, handle: Reg, *runs: Reg) -> None:
    half = len(runs) // 2
    (starts, *first), (next_starts, *second) = runs[:half], runs[half:]
    is_apart = next_starts.differs(starts + len(first)) | (starts < 0)
    with _instead(~is_apart.any()):
        _call(_add, kind, handle, starts, *first, *second)
    _call(_add, kind, handle, starts, *first)
    _call(_add, kind, handle, next_starts, *second)


def _add(kind: str, handle: Reg, starts: Reg, *values: Reg) -> None:
    first = starts.lane(0)
    if starts.lanes > 1:  # At one place, each lane would wait for the one before it.
        with _instead(~starts.differs(first.splat(starts.lanes)).any()):
            _call(_add, kind, handle, first, *(across(x, kind) for x in values))
    with _instead(_word(handle, 3).differs(0)):
        _call(_add_to_recent, kind, handle, starts, *values)
    _add_directly(kind, handle, starts, values)


@contextmanager
def _instead(condition: Reg) -> Iterator[None]:
    """If the condition holds, run the block and return."""
    code = condition.code
    with code.when(condition):
        yield
        code.write("ret void")
        code.start_block(code.new_label())


def _add_directly(kind: str, handle: Reg, starts: Reg, values: Sequence[Reg]) -> None:
    """An idle lane adds into a spare place, which is quicker than to branch."""
    code, dtype, lanes = handle.code, values[0].dtype, starts.lanes
    spare = code.allocate(llvm_type(dtype, len(values)))
    code.store(spare, code.constant(0, dtype, len(values)))
    idle = code.emit(f"ptrtoint ptr {spare} to i64", INT64).splat(lanes)
    own = _word(handle, 0).splat(lanes) + starts * dtype.itemsize
    addresses, blocks = (starts < 0).select(idle, own), []
    longest = min(_WIDEST_ADDITION // dtype.itemsize, lanes)
    while values:
        length = min(longest, 1 << len(values).bit_length() - 1)
        blocks.append(item_by_item(values[:length]))
        values = values[length:]
    for lane, parts in enumerate(zip(*blocks, strict=True)):
        place = _pointer(addresses.lane(lane))
        for part in parts:
            code.store(
                place, OPERATIONS[kind](code.load(place, dtype, part.lanes), part)
            )
            place = code.offset(place, part.lanes, dtype.itemsize)


def _add_to_recent(kind: str, handle: Reg, starts: Reg, *values: Reg) -> None:
    code = handle.code
    target, positions, sums = (_pointer(_word(handle, i)) for i in range(3))
    table = _RecentSums(target, positions, sums, _word(handle, 3))
    with code.loop(0, starts.lanes) as lane:
        start = starts.lane(lane)
        with code.when(start >= 0):
            for i, x in enumerate(values):
                table.add(kind, start + i, x.lane(lane))


class _RecentSums(NamedTuple):
    """A direct-mapped cache of sums. An empty slot has a negative position."""

    target: str
    positions: str
    sums: str
    slots: Reg

    def add(self, kind: str, position: Reg, value: Reg) -> None:
        code, size = value.code, value.dtype.itemsize
        # Not the low bits alone: a grid's neighbours often lie a power of two apart.
        slot = (position * _GOLDEN_RATIO & 0xFFFFFFFF) * self.slots >> 32
        position_at = code.offset(self.positions, slot, _WORD)
        sum_at = code.offset(self.sums, slot, size)
        held, total = code.load(position_at, INT64), code.load(sum_at, value.dtype)
        is_held = held.equals(position)
        code.store(sum_at, is_held.select(OPERATIONS[kind](total, value), value))
        with code.when(~is_held):
            code.store(position_at, position)
            _prefetch(code, code.offset(self.target, position, size))
            with code.when(held >= 0):
                _combine_atomically(kind, code.offset(self.target, held, size), total)


def _prefetch(code: Function, pointer: str) -> None:
    code.module.declare("void", "llvm.prefetch.p0", ["ptr", "i32", "i32", "i32"])
    code.write(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 1, i32 3, i32 1)")


def _combine_atomically(kind: str, place: str, value: Reg) -> None:
    """Compare and swap, until no other thread has come in between."""
    code, again = value.code, value.code.new_label()
    word: DType = value.view("u").dtype
    type, align = llvm_type(word), f"align {word.itemsize}"
    code.write(f"br label %{again}")
    code.start_block(again)
    old = code.emit(f"load atomic {type}, ptr {place} monotonic, {align}", word)
    new = OPERATIONS[kind](old.view(value.dtype.kind), value).view("u")
    swap = code.define(
        f"cmpxchg ptr {place}, {old}, {new} monotonic monotonic, {align}"
    )
    code.jump_if(~code.emit(f"extractvalue {{{type}, i1}} {swap}, 1", BOOL), again)
