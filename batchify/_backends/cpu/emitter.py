"""Turns a graph into an LLVM module: the tile function, and a loop that calls it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from batchify._backends.cpu import interrupts, tuning
from batchify._backends.cpu.jit import ENTRY_POINT
from batchify._backends.cpu.placement import CACHE_LINE, Placement
from batchify._backends.cpu.stragglers import find_uneven_loop
from batchify._backends.cpu.target import Target
from batchify._backends.cpu.tile import TILE_FUNCTION, TileWriter
from batchify._backends.cpu.tile_memory import TABLE_ROW, operand_in
from batchify._backends.cpu.usage import count_steps
from batchify._backends.cpu.writer import Function, Module, Reg, Variable
from batchify._ir import BOOL, INT64, Graph
from batchify._kernel.polls import CPU_FUEL, Polls, plan_polls

# The entry point reads its tuple of arrays in place, which saves about a microsecond
# for each operand. These are the fields behind the C macros PyTuple_GET_ITEM,
# PyArray_DATA and PyArray_STRIDES; NumPy keeps its two fixed as part of its ABI.
_POINTER_BYTES = tuple.__itemsize__
_TUPLE_ITEMS = tuple.__basicsize__
_ARRAY_DATA = object.__basicsize__
_ARRAY_STRIDES = _ARRAY_DATA + 3 * _POINTER_BYTES


class KernelModule(NamedTuple):
    """A module, and what its caller must know.

    Attributes:
        source: Its entry point takes ``(*inputs, *outputs, scratch)``, a start and a
            stop. Each item is native and in C order, but may lie anywhere in its array.
        lanes: How many items make a tile.
        steps: About how many statements a tile executes.
        has_stragglers: Whether the tuple has one more array, with a zero byte for each
            item. The kernel sets those of the items that must be run again.
    """

    source: str
    lanes: int
    scratch_bytes: int
    steps: int
    has_stragglers: bool


def generate(graph: Graph, target: Target) -> KernelModule:
    placement = tuning.plan(graph, target)
    module = Module(
        target.function_attributes,
        has_fma=target.has_fma,
        converts_float16=target.converts_float16,
    )
    polls = plan_polls(placement.kernel.body, CPU_FUEL)
    interrupts.define_poll(module)
    uneven = find_uneven_loop(placement)
    TileWriter(module, placement, target, polls, uneven).write()
    _write_entry_point(module, placement, polls, bool(uneven))
    unaligned_bytes = placement.scratch_bytes + CACHE_LINE
    steps = count_steps(placement.kernel.body)
    return KernelModule(
        str(module), placement.lanes, unaligned_bytes, steps, bool(uneven)
    )


def _write_entry_point(
    module: Module, placement: Placement, polls: Polls, has_stragglers: bool
) -> None:
    parameters = ["ptr %arrays", "i64 %start", "i64 %stop"]
    code, lanes = (
        module.function("zeroext i1", ENTRY_POINT, parameters),
        placement.lanes,
    )
    interrupts.release_gil(code)
    start, stop = (Reg(code, name, INT64, 1) for name in ("%start", "%stop"))
    operands = _Operands(code, placement)
    flags = (
        _data_of(code, _argument(code, operands.count + 1)) if has_stragglers else ""
    )
    alarm, done = Variable(code.constant(False, BOOL)), code.new_label()

    def run_tile(table: str, row: Reg, first: Reg, last: Reg) -> None:
        """`row` is where item `first` lies in that table."""
        fuel = interrupts.Fuel(code)
        fuel.spend(polls.prepaid, done)
        fuel.put_back()
        arguments = [f"ptr {table}", row, f"ptr {operands.scratch}", last]
        arguments += [f"ptr {interrupts.METER}"]
        arguments += [f"ptr {code.offset(flags, first)}"] if flags else []
        alarm.set(alarm.get() | code.call(TILE_FUNCTION, arguments, BOOL))
        if polls.charges:
            interrupts.leave_if_stopped(code, done)

    whole_tiles = start + ((stop - start) & -lanes)
    in_place = operands.are_adjacent.select(whole_tiles, start)
    with code.loop(start, in_place, lanes) as first:
        run_tile(operands.given, first, first, code.constant(lanes - 1))
    with code.loop(in_place, stop, lanes, after=done) as first:
        last = (stop - first - 1).intrinsic("smin", lanes - 1)
        operands.pack(first, last)
        run_tile(operands.packed, code.constant(0), first, last)
        operands.unpack(first, last)
    interrupts.take_gil(code)
    code.write(f"ret {alarm.get()}")


def _argument(code: Function, position: Reg | int) -> str:
    place = code.offset("%arrays", position, _POINTER_BYTES)
    return code.load_pointer(place, _TUPLE_ITEMS)


def _data_of(code: Function, array: str) -> str:
    return code.load_pointer(array, _ARRAY_DATA)


class _Operand(NamedTuple):
    """One of them, in a loop over all.

    Attributes:
        size: The bytes of an item. It is negative if the operand is shared.
        buffer: Where in the scratch memory there is room for a tile of it. It is
            negative if the tile function does not need adjacent items.
    """

    position: Reg
    size: Reg
    buffer: Reg


class _Operands:
    """The tables of a pointer and a stride for each operand, which a tile is given.

    They are filled by loops, so that this code is the same for any number of operands.

    Attributes:
        given: For the arrays as they are.
        packed: For one tile that is not full, or whose items do not lie end to end.
    """

    def __init__(self, code: Function, placement: Placement) -> None:
        kernel, self._code, self._lanes = placement.kernel, code, placement.lanes
        arrays, self._inputs = (*kernel.inputs, *kernel.outputs), len(kernel.inputs)
        self.count = len(arrays)
        facts = [
            (-1 if a.space == "shared" else a.nbytes, placement.buffers.get(a, -1))
            for a in arrays
        ]
        self._facts = code.module.table(np.array([*facts, (0, 0)], INT64).tobytes())
        table = f"[{self.count} x [{TABLE_ROW} x i8]], align 8"
        self.given, self.packed = code.allocate(table), code.allocate(table)
        scratch = _data_of(code, _argument(code, self.count))
        address = code.emit(f"ptrtoint ptr {scratch} to i64", INT64)
        self.scratch = code.offset(scratch, -address & (CACHE_LINE - 1))

        adjacent = Variable(code.constant(True, BOOL))
        for position, size, buffer in self._each(0):
            array, stride = _argument(code, position), Variable(code.constant(0))
            with code.when(size >= 0):
                stride.set(code.load(code.load_pointer(array, _ARRAY_STRIDES), INT64))
            self._put(self.given, position, _data_of(code, array), stride.get())
            adjacent.set(adjacent.get() & ((buffer < 0) | stride.get().equals(size)))
        self.are_adjacent = adjacent.get()

    def pack(self, first: Reg, last: Reg) -> None:
        """Lanes past `last` repeat that item. Nothing beyond it is touched."""
        code = self._code
        for position, size, buffer in self._each(0):
            data, stride = self._tile_at(position, first)
            self._put(self.packed, position, data, stride)
            is_input = position < self._inputs
            is_scattered = stride.differs(size) | (last < self._lanes - 1)
            with code.when((buffer >= 0) & is_scattered):
                room = code.offset(self.scratch, buffer)
                self._put(self.packed, position, room, size)
                with code.when(is_input), code.loop(0, self._lanes) as lane:
                    item = code.offset(data, lane.intrinsic("smin", last) * stride)
                    _copy(code, code.offset(room, lane * size), item, size)

    def unpack(self, first: Reg, last: Reg) -> None:
        """Outputs always lie end to end, so only a tile that is not full is copied."""
        code = self._code
        for position, size, buffer in self._each(self._inputs):
            with code.when((buffer >= 0) & (last < self._lanes - 1)):
                room = code.offset(self.scratch, buffer)
                _copy(code, self._tile_at(position, first)[0], room, (last + 1) * size)

    def _each(self, start: int) -> Iterator[_Operand]:
        code = self._code
        with code.loop(start, self.count) as position:
            row = code.offset(self._facts, position, 2 * INT64.itemsize)
            size, buffer = (code.load(code.offset(row, i, 8), INT64) for i in range(2))
            yield _Operand(position, size, buffer)

    def _tile_at(self, position: Reg, first: Reg) -> tuple[str, Reg]:
        data, stride = operand_in(self._code, self.given, position)
        return self._code.offset(data, first * stride), stride

    def _put(self, table: str, position: Reg, data: str, stride: Reg) -> None:
        row = self._code.offset(table, position, TABLE_ROW)
        self._code.write(f"store ptr {data}, ptr {row}")
        self._code.store(self._code.offset(row, _POINTER_BYTES), stride)


def _copy(code: Function, target: str, source: str, size: Reg) -> None:
    symbol = "llvm.memcpy.p0.p0.i64"
    code.module.declare("void", symbol, ["ptr", "ptr", "i64", "i1"])
    code.write(f"call void @{symbol}(ptr {target}, ptr {source}, {size}, i1 false)")
