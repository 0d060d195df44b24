"""Turns a graph into an LLVM module, whose entry point takes a tuple of arrays."""

from typing import NamedTuple

from batchify._backends.cpu import interrupts, tuning
from batchify._backends.cpu.jit import ENTRY_POINT
from batchify._backends.cpu.operands import Operands, new_table, put_operand
from batchify._backends.cpu.placement import CACHE_LINE
from batchify._backends.cpu.shortcut import write_dispatcher
from batchify._backends.cpu.span import SpanFunction, write_span_function
from batchify._backends.cpu.target import Target
from batchify._backends.cpu.usage import count_steps
from batchify._backends.cpu.writer import Function, Module, Reg, Variable
from batchify._ir import INT64, Graph
from batchify._kernel.ir import Kernel
from batchify._transforms.shortcuts import find_shortcut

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
    module = Module(target)
    interrupts.define_poll(module)
    placement = tuning.plan(graph, target)
    span = write_span_function(module, "span", placement, target)
    if shortcut := find_shortcut(graph):
        plan = tuning.plan(shortcut, target)
        quick = write_span_function(module, "shortcut", plan, target)
        span = write_dispatcher(module, placement.kernel, quick, span)
    _write_entry_point(module, placement.kernel, span)
    unaligned_bytes = span.scratch_bytes + CACHE_LINE
    steps = count_steps(placement.kernel.body)
    return KernelModule(
        str(module), span.lanes, unaligned_bytes, steps, span.has_stragglers
    )


def _write_entry_point(module: Module, kernel: Kernel, span: SpanFunction) -> None:
    parameters = ["ptr %arrays", "i64 %start", "i64 %stop"]
    code = module.function("zeroext i1", ENTRY_POINT, parameters)
    interrupts.release_gil(code)
    operands = Operands(code, kernel, {})
    table = new_table(code, operands.count + 1)  # A shortcut has one more output.
    for position, size, _ in operands.each():
        array, stride = _argument(code, position), Variable(code.constant(0))
        with code.when(size >= 0):
            stride.set(code.load(code.load_pointer(array, _ARRAY_STRIDES), INT64))
        put_operand(table, position, _data_of(code, array), stride.get())
    scratch = _data_of(code, _argument(code, operands.count))
    address = code.emit(f"ptrtoint ptr {scratch} to i64", INT64)
    scratch = code.offset(scratch, -address & (CACHE_LINE - 1))
    flags = "null"
    if span.has_stragglers:
        flags = _data_of(code, _argument(code, operands.count + 1))
    start, stop = (Reg(code, name, INT64, 1) for name in ("%start", "%stop"))
    alarm = span.call(table, scratch, flags, start, stop)
    interrupts.take_gil(code)
    code.write(f"ret {alarm}")


def _argument(code: Function, position: Reg | int) -> str:
    place = code.offset("%arrays", position, _POINTER_BYTES)
    return code.load_pointer(place, _TUPLE_ITEMS)


def _data_of(code: Function, array: str) -> str:
    return code.load_pointer(array, _ARRAY_DATA)
