"""Writes the function that runs a span of items, one tile after another."""

from typing import NamedTuple

from batchify._backends.cpu import interrupts
from batchify._backends.cpu.operands import (
    Operands,
    copy_bytes,
    item_in,
    new_table,
    operand_in,
    put_operand,
)
from batchify._backends.cpu.placement import Placement
from batchify._backends.cpu.prefetch import write_read_ahead
from batchify._backends.cpu.stragglers import FLAGS, find_uneven_loop
from batchify._backends.cpu.target import Target
from batchify._backends.cpu.tile import TileWriter
from batchify._backends.cpu.writer import Function, Module, Reg, Variable
from batchify._ir import BOOL, INT64
from batchify._kernel.polls import CPU_FUEL, plan_polls

TABLE, SCRATCH = "%table", "%scratch"


class SpanFunction(NamedTuple):
    """It computes the items from a start to a stop, and returns their alarm.

    Attributes:
        lanes: It is fastest if their number is a multiple of this.
        has_stragglers: Whether it may set flags for items that must be run again.
    """

    symbol: str
    lanes: int
    scratch_bytes: int
    has_stragglers: bool

    def call(self, table: str, scratch: str, flags: str, start: Reg, stop: Reg) -> Reg:
        pointers = (f"ptr {x}" for x in (table, scratch, flags, interrupts.METER))
        return start.code.call(self.symbol, [*pointers, start, stop], BOOL)


def begin_span_function(module: Module, symbol: str) -> tuple[Function, Reg, Reg]:
    """Its body, its start and its stop."""
    pointers = (f"ptr {x}" for x in (TABLE, SCRATCH, FLAGS, interrupts.METER))
    code = module.function(
        "internal i1", symbol, [*pointers, "i64 %start", "i64 %stop"]
    )
    return code, Reg(code, "%start", INT64, 1), Reg(code, "%stop", INT64, 1)


def write_span_function(
    module: Module, symbol: str, placement: Placement, target: Target
) -> SpanFunction:
    lanes, tile_symbol = placement.lanes, f"{symbol}.tile"
    polls = plan_polls(placement.kernel.body, CPU_FUEL)
    uneven = find_uneven_loop(placement)
    TileWriter(module, tile_symbol, placement, target, polls, uneven).write()

    code, start, stop = begin_span_function(module, symbol)
    packer = _Packer(code, placement)
    alarm, done = Variable(code.constant(False, BOOL)), code.new_label()

    def run_tile(table: str, row: Reg, first: Reg, last: Reg) -> None:
        """`row` is where item `first` lies in that table."""
        fuel = interrupts.Fuel(code)
        fuel.spend(polls.prepaid, done)
        fuel.put_back()
        arguments = [f"ptr {table}", row, f"ptr {SCRATCH}", last]
        arguments += [f"ptr {interrupts.METER}"]
        arguments += [f"ptr {code.offset(FLAGS, first)}"] if uneven else []
        alarm.set(alarm.get() | code.call(tile_symbol, arguments, BOOL))
        if polls.charges:
            interrupts.leave_if_stopped(code, done)

    whole_tiles = start + ((stop - start) & -lanes)
    in_place = packer.are_adjacent().select(whole_tiles, start)
    with code.loop(start, in_place, lanes) as first:
        write_read_ahead(placement, TABLE, first)
        run_tile(TABLE, first, first, code.constant(lanes - 1))
    with code.loop(in_place, stop, lanes, after=done) as first:
        last = (stop - first - 1).intrinsic("smin", lanes - 1)
        run_tile(packer.pack(first, last), code.constant(0), first, last)
        packer.unpack(first, last)
    code.write(f"ret {alarm.get()}")
    return SpanFunction(symbol, lanes, placement.scratch_bytes, bool(uneven))


class _Packer:
    """Copies a tile that is not full, or whose items do not lie end to end."""

    def __init__(self, code: Function, placement: Placement) -> None:
        self._code, self._lanes = code, placement.lanes
        self._operands = Operands(code, placement.kernel, placement.buffers)

    def are_adjacent(self) -> Reg:
        """Whether the items lie end to end in all operands where a tile needs that."""
        adjacent = Variable(self._code.constant(True, BOOL))
        for position, size, buffer in self._operands.each():
            _, stride = operand_in(self._code, TABLE, position)
            adjacent.set(adjacent.get() & ((buffer < 0) | stride.equals(size)))
        return adjacent.get()

    def pack(self, first: Reg, last: Reg) -> str:
        """The tile's own table. Lanes past `last` repeat that item."""
        code, operands = self._code, self._operands
        packed = new_table(code, operands.count)
        for position, size, buffer in operands.each():
            data, stride = operand_in(code, TABLE, position)
            data = code.offset(data, first * stride)
            put_operand(packed, position, data, stride)
            is_input = position < operands.first_output
            is_scattered = stride.differs(size) | (last < self._lanes - 1)
            with code.when((buffer >= 0) & is_scattered):
                room = code.offset(SCRATCH, buffer)
                put_operand(packed, position, room, size)
                with code.when(is_input), code.loop(0, self._lanes) as lane:
                    item = code.offset(data, lane.intrinsic("smin", last) * stride)
                    copy_bytes(code.offset(room, lane * size), item, size)
        return packed

    def unpack(self, first: Reg, last: Reg) -> None:
        """Outputs always lie end to end, so only a tile that is not full is copied."""
        code, operands = self._code, self._operands
        for position, size, buffer in operands.each(operands.first_output):
            with code.when((buffer >= 0) & (last < self._lanes - 1)):
                results = item_in(code, TABLE, position, first)
                copy_bytes(results, code.offset(SCRATCH, buffer), (last + 1) * size)
