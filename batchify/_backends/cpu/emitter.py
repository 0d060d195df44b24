"""Turns a graph into an LLVM module: the tile function, and a loop that calls it."""

from collections.abc import Sequence
from typing import NamedTuple

from batchify._backends.cpu import interrupts, tuning
from batchify._backends.cpu.jit import ENTRY_POINT
from batchify._backends.cpu.placement import CACHE_LINE, Placement
from batchify._backends.cpu.stragglers import find_uneven_loop
from batchify._backends.cpu.target import Target
from batchify._backends.cpu.tile import TILE_FUNCTION, TileWriter
from batchify._backends.cpu.usage import count_steps
from batchify._backends.cpu.writer import Function, Module, Reg, Variable
from batchify._ir import BOOL, INT64, Graph
from batchify._kernel.ir import Array
from batchify._kernel.polls import CPU_FUEL, Polls, plan_polls

# The entry point reads its tuple of arrays in place, which saves about a microsecond
# for each operand. These are the fields behind the C macros PyTuple_GET_ITEM,
# PyArray_DATA and PyArray_STRIDES; NumPy keeps its two fixed as part of its ABI.
_POINTER_BYTES = tuple.__itemsize__
_TUPLE_ITEMS = tuple.__basicsize__
_ARRAY_DATA = object.__basicsize__
_ARRAY_STRIDES = _ARRAY_DATA + 3 * _POINTER_BYTES

_PACK_ITEMS = "pack_items"


class _Operand(NamedTuple):
    array: Array
    data: str
    stride: Reg
    buffer: str | None  # Room for a tile, if the tile function needs adjacent items.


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
    module = Module(target.function_attributes, has_fma=target.has_fma)
    polls = plan_polls(placement.kernel.body, CPU_FUEL)
    interrupts.define_poll(module)
    uneven = find_uneven_loop(placement)
    TileWriter(module, placement, polls, uneven).write()
    _write_entry_point(module, placement, polls, bool(uneven))
    unaligned_bytes = placement.scratch_bytes + CACHE_LINE
    steps = count_steps(placement.kernel.body)
    return KernelModule(
        str(module), placement.lanes, unaligned_bytes, steps, bool(uneven)
    )


def _write_entry_point(
    module: Module, placement: Placement, polls: Polls, has_stragglers: bool
) -> None:
    kernel, lanes, buffers = placement.kernel, placement.lanes, placement.buffers
    parameters = ["ptr %arrays", "i64 %start", "i64 %stop"]
    code = module.function("zeroext i1", ENTRY_POINT, parameters)
    interrupts.release_gil(code)
    start, stop = (Reg(code, name, INT64, 1) for name in ("%start", "%stop"))
    arrays = (*kernel.inputs, *kernel.outputs)
    *objects, scratch_object = (
        code.load_pointer("%arrays", _TUPLE_ITEMS + i * _POINTER_BYTES)
        for i in range(len(arrays) + 1)
    )
    flags = None
    if has_stragglers:
        place = _TUPLE_ITEMS + (len(arrays) + 1) * _POINTER_BYTES
        flags = code.load_pointer(code.load_pointer("%arrays", place), _ARRAY_DATA)
    scratch = code.load_pointer(scratch_object, _ARRAY_DATA)
    address = code.emit(f"ptrtoint ptr {scratch} to i64", INT64)
    scratch = code.offset(scratch, -address & (CACHE_LINE - 1))

    operands, adjacent = [], code.constant(True, BOOL)
    for array, source in zip(arrays, objects, strict=True):
        stride, buffer = code.constant(0), None
        if array.space != "shared":
            stride = code.load(code.load_pointer(source, _ARRAY_STRIDES), INT64)
        if array in buffers:
            buffer = code.offset(scratch, buffers[array])
            adjacent &= stride.equals(array.nbytes)
        data = code.load_pointer(source, _ARRAY_DATA)
        operands.append(_Operand(array, data, stride, buffer))

    alarm, done = Variable(code.constant(False, BOOL)), code.new_label()

    def call_tile(tile: Sequence[_Operand], last: Reg) -> None:
        arguments = [f"ptr {operand.data}, {operand.stride}" for operand in tile]
        arguments += f"ptr {scratch}", str(last), f"ptr {interrupts.METER}"
        arguments += [f"ptr {code.offset(flags, first)}"] if flags else []
        alarm.set(alarm.get() | code.call(TILE_FUNCTION, arguments, BOOL))
        if polls.charges:
            interrupts.leave_if_stopped(code, done)

    with code.loop(start, stop, lanes, after=done) as first:
        fuel = interrupts.Fuel(code)
        fuel.spend(polls.prepaid, done)
        fuel.put_back()
        last = (stop - first - 1).intrinsic("smin", lanes - 1)
        tile = [
            o._replace(data=code.offset(o.data, first * o.stride)) for o in operands
        ]
        in_place = adjacent & last.equals(lanes - 1)
        with code.when(in_place):
            call_tile(tile, last)
        with code.when(~in_place):
            call_tile([_packed(code, operand, last, lanes) for operand in tile], last)
            for array, data, _, buffer in tile:
                if buffer and array.space == "output":
                    _copy(code, data, buffer, (last + 1) * array.nbytes)
    interrupts.take_gil(code)
    code.write(f"ret {alarm.get()}")


def _packed(code: Function, operand: _Operand, last: Reg, lanes: int) -> _Operand:
    """The operand as a full tile of adjacent items. Nothing past `last` is touched."""
    array, data, stride, buffer = operand
    if buffer is None:
        return operand
    if array.space == "output":
        return operand._replace(data=buffer)
    if _PACK_ITEMS not in code.module.symbols:
        _write_pack_items(code.module, lanes)
    arguments = f"ptr {buffer}, ptr {data}, {stride}, i64 {array.nbytes}, {last}"
    return operand._replace(data=code.define(f"call ptr @{_PACK_ITEMS}({arguments})"))


def _write_pack_items(module: Module, lanes: int) -> None:
    names = "%stride", "%size", "%last"
    parameters = ["ptr %buffer", "ptr %data", *(f"i64 {name}" for name in names)]
    code = module.function("internal ptr", _PACK_ITEMS, parameters)
    stride, size, last = (Reg(code, name, INT64, 1) for name in names)
    scattered = stride.differs(size) | (last < lanes - 1)
    with code.when(scattered), code.loop(0, lanes) as lane:
        item = code.offset("%data", lane.intrinsic("smin", last) * stride)
        _copy(code, code.offset("%buffer", lane * size), item, size)
    code.write(f"ret ptr {code.define(f'select {scattered}, ptr %buffer, ptr %data')}")


def _copy(code: Function, target: str, source: str, size: Reg) -> None:
    symbol = "llvm.memcpy.p0.p0.i64"
    code.module.declare("void", symbol, ["ptr", "ptr", "i64", "i1"])
    code.write(f"call void @{symbol}(ptr {target}, ptr {source}, {size}, i1 false)")
