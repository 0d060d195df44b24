"""The fused CPU engine."""

import functools
import struct
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchify._backends.cpu import jit
from batchify._backends.cpu.break_even import why_replay_is_faster
from batchify._backends.cpu.fingerprint import fingerprint
from batchify._backends.disk_cache import cached_compile
from batchify._backends.executable import require_small_items
from batchify._backends.gathering import run_gathered
from batchify._backends.threads import Worker, raise_if_abandoned, run_spans
from batchify._config import config
from batchify._ir import Graph, ceil_div, holds_open_ended_loop, round_up

if TYPE_CHECKING:
    from batchify._backends.cpu.emitter import KernelModule

_SHORTEST_SPAN_SECONDS = 100e-6  # About what it costs to wake a thread.
_LONGEST_SPAN_SECONDS = 0.05
_STEP_SECONDS = 0.2e-9  # A first guess at one statement of a kernel.
_COPY_BYTES = 256 << 10  # For each thread: still in its cache when the kernel reads it.

_HEADER = struct.Struct("4d")  # In front of the machine code: the rest of its module.

Arrays = Sequence[NDArray[Any]]


class _Loaded(NamedTuple):
    native: jit.NativeKernel
    lanes: int
    scratch_bytes: int
    has_stragglers: bool


class CpuExecutable:
    """One kernel for the whole graph, run on as many threads as the batch repays."""

    kernels = 1

    def __init__(self, graph: Graph) -> None:
        require_small_items(graph)
        self._graph = graph
        self._dtypes = [value.dtype for value in graph.inputs]
        # Not `cached_property`, whose lock in Python 3.11 a fork could leave held.
        self._loaded: _Loaded | None = None
        self._item_seconds = 0.0
        # With such a loop, no estimate holds for the next data.
        self._open_ended = holds_open_ended_loop(graph)

    @property
    def slower_than_replay(self) -> str | None:
        return why_replay_is_faster(self._graph, jit.host_target())

    @property
    def source(self) -> str:
        return _generate(self._graph).source

    def scratch_bytes(self, count: int) -> int:
        """The most that a `run` allocates on all its threads. It compiles nothing."""
        facts = self._loaded or _generate(self._graph)
        return facts.scratch_bytes * min(config.threads, ceil_div(count, facts.lanes))

    def run(
        self, count: int, inputs: Arrays, outputs: Arrays, *, alone: bool = False
    ) -> bool:
        for array, dtype in zip(inputs, self._dtypes, strict=True):
            plain = type(array) is np.ndarray and array.dtype is dtype
            if not (plain and array.flags.c_contiguous):
                return self._run(count, *self._sort_layouts(inputs), outputs, alone)
        return self._run(count, inputs, (), outputs, alone)

    def _load(self) -> _Loaded:
        def compile() -> bytes:
            source, *facts = _generate(self._graph)
            return _HEADER.pack(*facts) + jit.compile_object(source, jit.host_target())

        entry = cached_compile([jit.toolchain(), fingerprint(self._graph)], compile)
        lanes, scratch_bytes, steps, uneven = map(int, _HEADER.unpack_from(entry))
        self._item_seconds = _STEP_SECONDS * (1 + steps) / lanes
        if self._open_ended:
            self._item_seconds += _SHORTEST_SPAN_SECONDS / lanes
        native = jit.NativeKernel(entry[_HEADER.size :])
        loaded = self._loaded = _Loaded(native, lanes, scratch_bytes, bool(uneven))
        return loaded

    def _sort_layouts(self, inputs: Arrays) -> tuple[Arrays, Sequence[int]]:
        """The inputs, and those to copy. The kernel takes any stride between items."""
        arrays, copied = [], []
        for i, (array, value) in enumerate(
            zip(inputs, self._graph.inputs, strict=True)
        ):
            if not value.batched:
                arrays.append(np.asarray(array, value.dtype, order="C"))
                continue
            arrays.append(np.asarray(array))
            if array.dtype != value.dtype or not array[:1].flags.c_contiguous:
                copied.append(i)
        return arrays, copied

    def _run(
        self,
        count: int,
        inputs: Arrays,
        copied: Sequence[int],
        outputs: Arrays,
        alone: bool,
    ) -> bool:
        native, lanes, scratch_bytes, is_uneven = loaded = self._loaded or self._load()
        stragglers = (np.zeros(count, bool),) if is_uneven else ()
        item_seconds, threads = self._item_seconds, 1
        started = time.perf_counter()
        brief = _LONGEST_SPAN_SECONDS if alone else 2 * _SHORTEST_SPAN_SECONDS
        if count * item_seconds < brief and not copied:
            arrays = *inputs, *outputs, np.empty(scratch_bytes, np.uint8), *stragglers
            alarm: bool = native.call(arrays, 0, count)
        else:
            shortest = int(_SHORTEST_SPAN_SECONDS / item_seconds / lanes + 1) * lanes
            threads = 1 if alone else min(config.threads, ceil_div(count, shortest))
            shortest = lanes if self._open_ended else shortest
            worker = functools.partial(
                self._worker, loaded, inputs, outputs, copied, stragglers
            )
            alarm = run_spans(
                worker, count, (shortest, count), threads, _LONGEST_SPAN_SECONDS
            )
        if is_uneven and len(again := np.flatnonzero(*stragglers)):
            batched = [value.batched for value in self._graph.inputs]
            run = functools.partial(self.run, alone=alone)
            alarm |= run_gathered(run, again, inputs, batched, outputs)
        # The estimate follows the clock, unless the call was mostly overhead.
        elapsed = time.perf_counter() - started
        if elapsed > _SHORTEST_SPAN_SECONDS / 2 or 4 * elapsed < count * item_seconds:
            self._item_seconds = elapsed * threads / max(count, lanes)
        return alarm

    def _worker(
        self,
        loaded: _Loaded,
        inputs: Arrays,
        outputs: Arrays,
        copied: Sequence[int],
        stragglers: Arrays,
    ) -> Worker:
        call, scratch = loaded.native.call, np.empty(loaded.scratch_bytes, np.uint8)
        if not copied:
            return functools.partial(call, (*inputs, *outputs, scratch, *stragglers))
        values = self._graph.inputs
        chunk = max(1, _COPY_BYTES // max(1, sum(values[i].nbytes for i in copied)))
        chunk = round_up(chunk, loaded.lanes)

        def copy_and_run(start: int, stop: int) -> bool:
            alarm = False
            for first in range(start, stop, chunk):
                raise_if_abandoned()
                span = slice(first, min(first + chunk, stop))
                arrays = [
                    array[span] if value.batched else array
                    for array, value in zip(inputs, values, strict=True)
                ]
                for i in copied:
                    arrays[i] = np.ascontiguousarray(arrays[i], values[i].dtype)
                arrays += [output[span] for output in outputs]
                arrays += scratch, *(flags[span] for flags in stragglers)
                alarm |= call(tuple(arrays), 0, span.stop - first)
            return alarm

        return copy_and_run


def _generate(graph: Graph) -> "KernelModule":
    """The generator is imported late, since a kernel from the cache needs none."""
    from batchify._backends.cpu.emitter import generate

    return generate(graph, jit.host_target())
