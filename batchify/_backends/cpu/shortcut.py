"""Lets the items that avoid a very costly branch run without it.

Otherwise one item that takes the branch makes its whole tile pay, and the code for all
the others is laid out to suit work that they skip. So each chunk of items first runs
the *shortcut*, which lacks that side and flags the items that need it. Those wait in a
queue until they fill a tile, and then run the whole graph. The shortcut alone decides
which of the two gives an item's result, so its bits do not depend on its neighbours.
"""

from collections.abc import Iterator

from batchify._backends.cpu import interrupts
from batchify._backends.cpu.operands import (
    Operands,
    copy_bytes,
    item_in,
    new_table,
    operand_in,
    put_operand,
)
from batchify._backends.cpu.placement import CACHE_LINE
from batchify._backends.cpu.span import (
    SCRATCH,
    TABLE,
    SpanFunction,
    begin_span_function,
)
from batchify._backends.cpu.stragglers import FLAGS
from batchify._backends.cpu.writer import BYTE, Function, Module, Reg, Variable
from batchify._ir import BOOL, INT64, round_up
from batchify._kernel.ir import Kernel

# Each chunk costs about 100 ns, but its flagged items should still be in the cache.
_CHUNK_BYTES = 128 << 10
_LONGEST_CHUNK = 1024


def write_dispatcher(
    module: Module, kernel: Kernel, shortcut: SpanFunction, whole: SpanFunction
) -> SpanFunction:
    """`kernel` is the whole graph's. The table needs a spare row for the flags."""
    own = [a for a in (*kernel.inputs, *kernel.outputs) if a.space != "shared"]
    buffers, scratch_bytes = {}, max(shortcut.scratch_bytes, whole.scratch_bytes)
    for array in own:
        buffers[array] = scratch_bytes = round_up(scratch_bytes, CACHE_LINE)
        scratch_bytes += array.nbytes * whole.lanes
    lanes, item_bytes = max(shortcut.lanes, whole.lanes), sum(a.nbytes for a in own)
    chunk = round_up(min(_CHUNK_BYTES // (item_bytes + 1) + 1, _LONGEST_CHUNK), lanes)

    code, start, stop = begin_span_function(module, "dispatch")
    operands = Operands(code, kernel, buffers)
    alarm, done = Variable(code.constant(False, BOOL)), code.new_label()
    queue = _Queue(code, operands, whole)
    left_out = code.allocate(f"[{chunk} x i8]")

    def note(raised: Reg) -> None:
        alarm.set(alarm.get() | raised)
        interrupts.leave_if_stopped(code, done)

    position, length = Variable(start), Variable(code.constant(chunk))
    with code.loop(start, stop, after=(finished := code.new_label())):
        first = position.get()
        code.jump_if(first >= stop, finished)
        position.set(end := (first + length.get()).intrinsic("smin", stop))
        length.set((length.get() * 2).intrinsic("smin", chunk))
        flag_of_item_0 = code.offset(left_out, -first)
        put_operand(TABLE, operands.count, flag_of_item_0, code.constant(1))
        note(shortcut.call(TABLE, SCRATCH, FLAGS, first, end))
        with code.loop(first, end, whole.lanes) as tile:
            flags = code.offset(flag_of_item_0, tile)
            bits = _as_bits(flags, whole.lanes, end - tile)
            is_full = bits.equals((1 << whole.lanes) - 1)
            with code.when(is_full):
                # Such a tile needs no copy. More of its kind may follow, and a short
                # chunk of them can be fetched from memory while this one is computed.
                length.set(code.constant(lanes))
                note(whole.call(TABLE, SCRATCH, FLAGS, tile, tile + whole.lanes))
            with code.when(bits.differs(0) & ~is_full):
                for lane in _set_bits(bits):
                    with code.when(queue.push(tile + lane).equals(whole.lanes)):
                        note(queue.run())
    note(queue.run())
    code.write(f"br label %{done}")
    code.start_block(done)
    code.write(f"ret {alarm.get()}")
    return SpanFunction("dispatch", lanes, scratch_bytes, whole.has_stragglers)


def _as_bits(flags: str, lanes: int, most: Reg) -> Reg:
    """So many bytes as one bit each, but no more than `most` of them."""
    code = most.code
    # The bytes past `most` were never written, and LLVM must not draw conclusions.
    found = code.emit(f"freeze {code.load(flags, BYTE, lanes)}", BYTE, lanes)
    mask = code.define(f"bitcast {found.differs(0)} to i{lanes}")
    wanted = (code.constant(1) << most.intrinsic("smin", lanes)) - 1
    return code.emit(f"zext i{lanes} {mask} to i64", INT64) & wanted


def _set_bits(bits: Reg) -> Iterator[Reg]:
    """Writes a loop over their positions."""
    left = Variable(bits)
    with bits.code.loop(0, bits.intrinsic("ctpop")):
        now = left.get()
        left.set(now & (now - 1))
        yield (~now & (now - 1)).intrinsic("ctpop")


class _Queue:
    """Up to a tile of items that wait for the whole graph."""

    def __init__(self, code: Function, operands: Operands, whole: SpanFunction) -> None:
        self._code, self._operands, self._whole = code, operands, whole
        self._items = code.allocate(f"[{whole.lanes} x i64]")
        self._length = Variable(code.constant(0))

    def push(self, item: Reg) -> Reg:
        """Gives the new length."""
        length = self._length.get()
        self._code.store(self._code.offset(self._items, length, INT64.itemsize), item)
        self._length.set(length + 1)
        return self._length.get()

    def run(self) -> Reg:
        """Runs copies of the items, puts their results back, and gives the alarm."""
        code, operands, lanes = self._code, self._operands, self._whole.lanes
        table, flags = new_table(code, operands.count), code.allocate(f"[{lanes} x i8]")
        code.store(flags, code.constant(0, BYTE, lanes))
        for position, size, buffer in operands.each():
            put_operand(table, position, *operand_in(code, TABLE, position))
            with code.when(buffer >= 0):
                put_operand(table, position, code.offset(SCRATCH, buffer), size)
                with code.when(position < operands.first_output):
                    for lane, item in self._each():
                        source = item_in(code, TABLE, position, item)
                        copy_bytes(item_in(code, table, position, lane), source, size)
        length = self._length.get()
        alarm = self._whole.call(table, SCRATCH, flags, code.constant(0), length)
        for position, size, _ in operands.each(operands.first_output):
            for lane, item in self._each():
                source = item_in(code, table, position, lane)
                copy_bytes(item_in(code, TABLE, position, item), source, size)
        for lane, item in self._each() if self._whole.has_stragglers else ():
            code.store(
                code.offset(FLAGS, item), code.load(code.offset(flags, lane), BYTE)
            )
        self._length.set(code.constant(0))
        return alarm

    def _each(self) -> Iterator[tuple[Reg, Reg]]:
        code = self._code
        with code.loop(0, self._length.get()) as lane:
            yield lane, code.load(code.offset(self._items, lane, INT64.itemsize), INT64)
