"""The fused CPU engine."""

import functools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchify._backends.cpu import jit, tuning
from batchify._backends.cpu.emitter import emit
from batchify._backends.cpu.placement import CACHE_LINE
from batchify._backends.cpu.threads import Worker, run_spans
from batchify._backends.cpu.usage import count_steps
from batchify._config import config
from batchify._ir import Graph

_SHORTEST_SPAN_SECONDS = 100e-6  # About what it costs to wake a thread.
_LONGEST_SPAN_SECONDS = 0.05
_STEP_SECONDS = 0.5e-9  # A first guess at one statement of a kernel.
_COPY_BYTES = 4 << 20  # For all threads together.

Arrays = Sequence[NDArray[Any]]


class CpuExecutable:
    """One kernel that computes several items at a time, one in each SIMD lane.

    Attributes:
        slower_than_replay: Why replay is the faster engine for this graph, if it is.
    """

    kernels = 1

    def __init__(self, graph: Graph) -> None:
        self._inputs = graph.inputs
        self._dtypes = [value.dtype for value in graph.inputs]
        self._plan = tuning.plan(graph, jit.host_target())
        self._source: str | None = None
        self._native: jit.NativeKernel | None = None
        steps = 1 + count_steps(self._plan.kernel.body)
        self._item_seconds = _STEP_SECONDS * steps / self._plan.lanes
        self.slower_than_replay: str | None = None

    @property
    def source(self) -> str:
        if self._source is None:
            self._source = emit(self._plan, jit.host_target())
        return self._source

    def run(self, count: int, inputs: Arrays, outputs: Arrays) -> bool:
        for array, dtype in zip(inputs, self._dtypes, strict=True):
            plain = type(array) is np.ndarray and array.dtype is dtype
            if not (plain and array.flags.c_contiguous):
                return self._run_any_layout(count, inputs, outputs)
        return self._run(count, inputs, outputs, ())

    # Before Python 3.12 `cached_property` takes a lock, which a fork could leave held.
    def _compiled(self) -> jit.NativeKernel:
        if self._native is None:
            native = jit.NativeKernel(self.source)
            self._native = self._native or native  # Another thread may be running one.
        return self._native

    def _run_any_layout(self, count: int, inputs: Arrays, outputs: Arrays) -> bool:
        """The kernel takes any stride between items. Other layouts are copied."""
        arrays, copied = [], []
        for position, (array, value) in enumerate(
            zip(inputs, self._inputs, strict=True)
        ):
            if not value.batched:
                arrays.append(np.asarray(array, value.dtype, order="C"))
                continue
            arrays.append(np.asarray(array))
            if array.dtype != value.dtype or not array[:1].flags.c_contiguous:
                copied.append(position)
        return self._run(count, arrays, outputs, copied)

    def _run(
        self, count: int, inputs: Arrays, outputs: Arrays, copied: Sequence[int]
    ) -> bool:
        native, lanes = self._compiled(), self._plan.lanes
        started = time.perf_counter()
        if count * self._item_seconds < 2 * _SHORTEST_SPAN_SECONDS and not copied:
            threads = 1
            alarm: bool = native.call(
                (*inputs, *outputs, self._new_scratch()), 0, count
            )
        else:
            threads = config.threads
            shortest = (
                int(_SHORTEST_SPAN_SECONDS / self._item_seconds / lanes + 1) * lanes
            )
            longest = int(_LONGEST_SPAN_SECONDS / self._item_seconds)
            threads = min(threads, -(-count // shortest))
            new_worker = functools.partial(
                self._worker, inputs, outputs, copied, threads
            )
            alarm = run_spans(new_worker, count, (shortest, longest), threads)
        # How long a loop runs can depend on the data: the estimate follows the clock.
        elapsed = time.perf_counter() - started
        if elapsed > _SHORTEST_SPAN_SECONDS / 2:
            self._item_seconds = elapsed * threads / max(count, lanes)
        return alarm

    def _new_scratch(self) -> NDArray[np.uint8]:
        return np.empty(self._plan.scratch_bytes + CACHE_LINE, np.uint8)

    def _worker(
        self, inputs: Arrays, outputs: Arrays, copied: Sequence[int], threads: int
    ) -> Worker:
        call, scratch = self._compiled().call, self._new_scratch()
        if not copied:
            return functools.partial(call, (*inputs, *outputs, scratch))
        lanes = self._plan.lanes
        item_bytes = sum(self._inputs[position].nbytes for position in copied)
        chunk = max(1, min(_COPY_BYTES // threads, 1 << 18) // max(1, item_bytes))
        chunk -= chunk % lanes if chunk > lanes else 0

        def copy_and_run(start: int, stop: int) -> bool:
            alarm = False
            for first in range(start, stop, chunk):
                span = slice(first, min(first + chunk, stop))
                arrays = [
                    array[span] if value.batched else array
                    for array, value in zip(inputs, self._inputs, strict=True)
                ]
                for i in copied:
                    arrays[i] = np.ascontiguousarray(arrays[i], self._dtypes[i])
                arrays += [output[span] for output in outputs]
                alarm |= call((*arrays, scratch), 0, span.stop - first)
            return alarm

        return copy_and_run
