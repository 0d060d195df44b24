"""Plans, compiles and launches the one kernel of a graph."""

import copy
import ctypes
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from batchify._backends.cuda import arguments
from batchify._backends.cuda.choice import choose_plan, why_cublas_wins
from batchify._backends.cuda.device import (
    Device,
    LoadedKernel,
    current_gpu,
    shared_limit,
)
from batchify._backends.cuda.emitter import emit, emit_second_step
from batchify._backends.cuda.folding import (
    FoldingPlan,
    SecondStep,
    folding_plan,
    load_second_step,
)
from batchify._backends.cuda.planner import Plan
from batchify._backends.cuda.polling import poll_lines
from batchify._backends.cuda.refilling import RefillingPlan, with_refilling
from batchify._backends.executable import CannotFuseError, Folded, require_small_items
from batchify._config import config
from batchify._devices import Array
from batchify._ir import Graph, Value, ceil_div, real_dtype
from batchify._kernel.tiling import VECTOR_BYTES

_BY_VALUE_BYTES = 2048
_MAX_BLOCKS = 2**31 - 1
_OVERFLOW_BUDGET = 1 << 30
_TYPICAL_RESIDENT_THREADS = 132 * 1024
_HOST_TYPES = np.ndarray, np.generic


class _Dense(NamedTuple):
    """A C-contiguous batch of one input."""

    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    part: int  # The bytes of a real number.
    stride: int  # From item to item, in those.


class _Loaded(NamedTuple):
    """The kernel for one device and one set of shared inputs on the host."""

    kernel: LoadedKernel
    packer: struct.Struct
    by_value: frozenset[int]
    block_items: int
    max_blocks: int
    overflow_bytes: int
    second_step: SecondStep | None
    polls: bool
    refilling_threads: int  # Of a block, if the kernel sizes its pools by the grid.


class CudaExecutable:
    """One generated kernel. See `Executable`."""

    kernels = 1

    def __init__(self, graph: Graph) -> None:
        _check_limits(graph)
        self.graph = graph
        self._folded: Folded | None = None
        self._plans: dict[int, Plan] = {}
        self._loaded: dict[tuple[Any, ...], _Loaded] = {}
        self._shared = [i for i, value in enumerate(graph.inputs) if not value.batched]
        self._dense = [_dense(v) if v.batched else None for v in graph.inputs]
        self._has_alarm = any(node.op == "alarm" for node in graph.nodes)

    @property
    def plan(self) -> Plan:
        return self._plan_within(shared_limit())

    @property
    def source(self) -> str:
        return emit(self.plan, self._by_value(self._shared))

    @property
    def slower_than_replay(self) -> str | None:
        return why_cublas_wins(self.graph)

    def folding(self, folded: Folded) -> Self:
        """See `Folds`."""
        twin = copy.copy(self)
        twin._folded, twin._plans, twin._loaded = folded, {}, {}
        return twin

    def scratch_bytes(self, count: int) -> int:
        mapping, each = self.plan.mapping, self.plan.overflow_bytes
        blocks = min(
            ceil_div(count, mapping.block_items),
            _TYPICAL_RESIDENT_THREADS // mapping.block_threads,
        )
        return each and each * _within_budget(blocks, each)

    def run(
        self,
        count: int,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        *,
        alone: bool = False,
    ) -> bool:
        device = self._device()
        on_host = [i for i in self._shared if isinstance(inputs[i], _HOST_TYPES)]
        loaded = self._loaded.get((device, *on_host)) or self._load(device, on_host)
        address = device.address
        # Freed on return: CuPy's pool reuses them only later in the same stream.
        copies = []
        fields: list[int | bytes] = []
        for number, array in enumerate(inputs):
            if dense := self._dense[number]:
                strides, dtype, part, stride = dense
                start = address(array)
                if array.strides != strides or start % part or array.dtype != dtype:
                    if not start % part and _has_dense_items(array, part):
                        stride = array.strides[0] // part
                    else:
                        copies.append(device.copy(array))
                        start = address(copies[-1])
                fields += start, stride
            elif number in loaded.by_value:
                dtype = self.graph.inputs[number].dtype
                fields.append(np.asarray(array, dtype).tobytes())
            else:
                if number in on_host:
                    dtype = self.graph.inputs[number].dtype
                    copies.append(array := device.copy(np.asarray(array, dtype)))
                elif address(array) % VECTOR_BYTES or not array.flags.c_contiguous:
                    copies.append(array := device.copy(array))
                fields.append(address(array))
        blocks = min(ceil_div(count, loaded.block_items), loaded.max_blocks)
        if loaded.refilling_threads:
            # Pools grow only once the card is full twice over.
            unpooled = ceil_div(count, loaded.refilling_threads)
            blocks = max(blocks, min(unpooled, 2 * loaded.kernel.resident_blocks))
        overflow = flags_address = 0
        if loaded.overflow_bytes:
            if loaded.second_step:
                blocks = _within_budget(blocks, loaded.overflow_bytes)
            copies.append(device.allocate(loaded.overflow_bytes * blocks))
            overflow = address(copies[-1])
        if self._has_alarm:
            flags = device.flags()
            flags.alarm, flags_address = 0, ctypes.addressof(flags)
        packed = loaded.packer.pack(
            count, overflow, flags_address, *fields, *map(address, outputs)
        )
        try:
            loaded.kernel.launch(blocks, packed)
            if loaded.second_step:
                loaded.second_step(blocks, overflow, [*map(address, outputs)])
            if not self._has_alarm:
                return False
            device.wait(interruptible=loaded.polls)
        except BaseException:
            if self._has_alarm:
                device.stop()
            raise
        return bool(flags.alarm)

    def _device(self) -> Device:
        return current_gpu()

    def _choose_plan(self, limit: int) -> Plan:
        return choose_plan(self.graph, limit)

    def _plan_within(self, limit: int) -> Plan:
        if limit not in self._plans:
            plan = self._choose_plan(limit)
            if self._folded:
                plan = folding_plan(plan, self._folded, limit)
            else:
                plan = with_refilling(plan, limit)
            self._plans[limit] = plan
        return self._plans[limit]

    def _by_value(self, on_host: Sequence[int]) -> frozenset[int]:
        """Small host arrays ride in the launch: no copy, and they read as constants."""
        total, chosen = 0, set()
        for number in sorted(on_host, key=lambda i: self.graph.inputs[i].nbytes):
            total += self.graph.inputs[number].nbytes
            if (
                total <= _BY_VALUE_BYTES
                and _argument_bytes(self.graph) + total <= arguments.MAX_BYTES
            ):
                chosen.add(number)
        return frozenset(chosen)

    def _load(self, device: Device, on_host: Sequence[int]) -> _Loaded:
        plan, by_value = self._plan_within(device.shared_limit), self._by_value(on_host)
        mapping = plan.mapping
        kernel = device.load(
            emit(plan, by_value), mapping.block_threads, plan.shared_bytes
        )
        max_blocks = kernel.resident_blocks if mapping.persistent else _MAX_BLOCKS
        if plan.overflow_bytes:
            max_blocks = min(
                max_blocks, max(1, _OVERFLOW_BUDGET // plan.overflow_bytes)
            )
        packer = arguments.packer(plan.kernel, by_value)
        loaded = _Loaded(
            kernel,
            packer,
            by_value,
            mapping.block_items,
            max_blocks,
            plan.overflow_bytes,
            load_second_step(plan, emit_second_step(plan), device)
            if isinstance(plan, FoldingPlan)
            else None,
            bool(poll_lines(plan)),
            mapping.block_threads if isinstance(plan, RefillingPlan) else 0,
        )
        self._loaded[device, *on_host] = loaded
        return loaded


def _within_budget(blocks: int, bytes_each: int) -> int:
    return min(blocks, max(1, config.memory_budget // bytes_each))


def _dense(value: Value) -> _Dense:
    shape, size = value.shape, value.dtype.itemsize
    strides = tuple(math.prod(shape[axis:]) * size for axis in range(len(shape) + 1))
    part = real_dtype(value.dtype).itemsize
    return _Dense(strides, value.dtype, part, value.nbytes // part)


def _has_dense_items(array: Array, part: int) -> bool:
    """Whether a kernel can read the array, given the distance between its items."""
    fits = array.dtype.isnative and not array.strides[0] % part
    return bool(fits and array[0, ...].flags.c_contiguous)


def _argument_bytes(graph: Graph) -> int:
    """At most; without the operands that travel by value."""
    return 24 + 16 * len(graph.inputs) + 8 * len(graph.outputs)


def _check_limits(graph: Graph) -> None:
    if _argument_bytes(graph) > arguments.MAX_BYTES:
        raise CannotFuseError(
            f"its {len(graph.inputs)} inputs and {len(graph.outputs)} outputs are more "
            "than a CUDA launch can name. Stack like arrays into one."
        )
    require_small_items(graph)
