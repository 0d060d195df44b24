"""Runs a planned kernel on an OpenCL device, and waits for it."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from batchify._backends.executable import Offsets
from batchify._backends.opencl.compiler import build
from batchify._backends.opencl.emitter import emit, emit_second_step, scatter_ops
from batchify._backends.opencl.planner import BUFFER_SHIFT, Fold, Plan
from batchify._config import config
from batchify._devices import CPU, Array, is_opencl, move
from batchify._devices.opencl import current_queue, empty, upload
from batchify._devices.opencl.copying import wait_for
from batchify._devices.opencl.launching import GROUP_SIZE, constant_buffer, launch
from batchify._ir import Graph, ceil_div

__all__ = ["LoadedKernel", "current_queue"]

_WORKERS_FOR_EACH_CORE = 8
_ROWS_FOLDED_AT_ONCE = 64
_BRIEF_STATEMENTS = 10**9  # Nobody needs to interrupt so few.
_SHORTEST_NAP_SECONDS, _LONGEST_NAP_SECONDS = 0.00005, 0.02

# Stopped kernels may still be reading these flags, so they are never freed.
_retired: list[Any] = []


class LoadedKernel:
    """A kernel and its constants, in one context and for one device."""

    def __init__(self, graph: Graph, plan: Plan, queue: Any) -> None:
        _require_features(plan, queue.device)
        _require_room(plan, queue.device)
        self._graph, self._plan = graph, plan
        self._kernel = build(emit(plan), queue.context, queue.device)
        self._is_cpu = bool(queue.device.type & cl.device_type.CPU)
        tables = bytearray(plan.tables.total)
        for array, offset in plan.tables.offsets.items():
            assert array.data is not None
            tables[offset : offset + array.nbytes] = array.data.tobytes()
        self._tables = constant_buffer(queue, tables) if tables else None

    def run(
        self, queue: Any, count: int, inputs: Sequence[Any], outputs: Sequence[Array]
    ) -> bool:
        plan, operands, staging = self._plan, [*inputs, *outputs], _Staging(queue)
        memories = []
        for number, position in enumerate(plan.addresses):
            offsets: Offsets = inputs[position]
            memory = staging.written(offsets.memory, keeps=True)
            memories.append(memory.base_data)
            start = (number << BUFFER_SHIFT) + memory.offset
            operands[position] = offsets.counted_from(start)
        workers, turns = self._deal(count, queue.device)
        # A CPU wants each work-item's items side by side, and a GPU those of a turn.
        words = [count, workers, turns, *((turns, 1) if self._is_cpu else (1, workers))]
        buffers = []
        for position, array in plan.buffers.items():
            operand, size = operands[position], array.dtype.itemsize
            if array.space == "output":
                operand = staging.written(operand)
            else:
                operand = staging.read(operand, is_batched=array.space == "input")
            buffers.append(operand.base_data)
            stride = operand.strides[0] if array.space == "input" else 0
            words += operand.offset // size, stride // size
        call = bytearray(plan.call_bytes)
        call[: 8 * len(words)] = np.array(words, np.int64).tobytes()
        for position, offset in plan.packed.items():
            dtype = self._graph.inputs[position].dtype
            packed = np.asarray(move(operands[position], CPU), dtype).tobytes()
            call[offset : offset + len(packed)] = packed
        alarm = upload(np.zeros((), np.int32), queue) if plan.kernel.alarm else None
        scratch = empty(workers * plan.scratch.total, np.uint8, queue)
        stop = np.zeros(1, np.int32)
        in_place = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
        arguments = [
            bytes(call) if plan.passes_call_by_value else constant_buffer(queue, call),
            None if alarm is None else alarm.base_data,
            cl.Buffer(queue.context, in_place, hostbuf=stop),
            self._tables,
            scratch.base_data,
            *buffers,
            *memories,
        ]
        # A CPU's core runs a whole group, so few work-items must not form one.
        group_size = 1 if self._is_cpu and plan.is_persistent else GROUP_SIZE
        try:
            event = launch(self._kernel, queue, workers, arguments, group_size)
            if plan.polls.charges or count * plan.polls.prepaid > _BRIEF_STATEMENTS:
                _wait_in_python(queue, event)
            event.wait()
        except BaseException:
            stop[0] = 1
            _retired.append(arguments[2])
            raise
        for fold in plan.folds:
            self._fold(fold, scratch, workers, staging.written(outputs[fold.number]))
        staging.copy_back()
        return alarm is not None and bool(alarm.get())

    def _deal(self, count: int, device: Any) -> tuple[int, int]:
        """How many work-items there are, and the most items that one takes."""
        if not self._plan.is_persistent:
            return count, 1
        room = _require_room(self._plan, device)
        enough = _WORKERS_FOR_EACH_CORE * device.max_compute_units
        workers = self._plan.workers(count, room, enough if self._is_cpu else None)
        return workers, ceil_div(count, workers)

    def _fold(self, fold: Fold, scratch: Array, rows: int, result: Array) -> None:
        """Combine the work-items' totals along a fixed tree, so the bits repeat."""
        queue, size, fan = scratch.queue, fold.array.size, _ROWS_FOLDED_AT_ONCE
        assert self._plan.reduction
        source = emit_second_step(self._plan.reduction, fold.dtype)
        kernel = build(source, queue.context, queue.device)
        pitch = self._plan.scratch.total
        target = result.base_data, np.int64(result.offset // fold.dtype.itemsize)
        while True:
            numbers = np.array([fold.offset, pitch, rows, size, fan], np.int64)
            rows, pitch = ceil_div(rows, fan), pitch * fan
            arguments = [scratch.base_data, *numbers, *target]
            launch(kernel, queue, rows * size, arguments).wait()
            if rows == 1:
                return


class _Staging:
    """Copies the operands that are not dense, or not in the kernel's context."""

    def __init__(self, queue: Any) -> None:
        self._queue = queue
        self._copies: list[tuple[Array, Array]] = []

    def _is_here(self, array: Array) -> bool:
        if is_here := is_opencl(array) and array.context == self._queue.context:
            wait_for(array)
        return bool(is_here)

    def read(self, array: Array, *, is_batched: bool) -> Array:
        if not self._is_here(array):
            return upload(move(array, CPU), self._queue)
        dense = array.flags.c_contiguous or (is_batched and array[0].flags.c_contiguous)
        return array if dense else array.copy()

    def written(self, array: Array, *, keeps: bool = False) -> Array:
        """`array` is dense. If it `keeps` its contents, the kernel may read them."""
        if self._is_here(array):
            return array
        if keeps:
            copy = upload(move(array, CPU), self._queue)
        else:
            copy = empty(array.shape, array.dtype, self._queue)
        self._copies.append((array, copy))
        return copy

    def copy_back(self) -> None:
        for array, copy in self._copies:
            array[...] = copy.get()


def _wait_in_python(queue: Any, event: Any) -> None:
    """Python hears Ctrl-C between naps. They grow with the wait, so add about 2%."""
    queue.flush()
    started = time.perf_counter()
    while event.command_execution_status > cl.command_execution_status.COMPLETE:
        nap = (time.perf_counter() - started) / 50
        time.sleep(min(max(nap, _SHORTEST_NAP_SECONDS), _LONGEST_NAP_SECONDS))


def _require_features(plan: Plan, device: Any) -> None:
    extensions = device.extensions.split()
    if np.dtype(np.float64) in plan.dtypes and "cl_khr_fp64" not in extensions:
        raise TypeError(
            f"This function computes in float64, which {device.name} does not have. "
            "Pass precision=np.float32 to batched, and convert any float64 batch or "
            "target with .astype(np.float32)."
        )
    adds_wide = any(op.dtype.itemsize == 8 for op in scatter_ops(plan))
    if adds_wide and "cl_khr_int64_base_atomics" not in extensions:
        raise TypeError(
            f"This function adds into an array of 64-bit numbers, but {device.name} "
            "can add only 32 bits atomically. Make that array float32 or int32."
        )


def _require_room(plan: Plan, device: Any) -> int:
    """The bytes that the scratch buffer may take."""
    needed, largest = plan.scratch.total, device.max_mem_alloc_size
    if needed > (room := min(config.memory_budget, largest)):
        fix = "Raise config.memory_budget, run" if needed <= largest else "Run"
        raise MemoryError(
            f"An item is too large for OpenCL: its work-item needs {needed:,} bytes of "
            f"private memory, and may have {room:,}. {fix} it on the CPU with "
            'batch.to("cpu"), or make the items smaller.'
        )
    return int(room)
