"""Lets several threads add into one array, without losing each other's sums.

One thread adds into the array itself and each other into a copy, which is added to it
at the end. Where copies would not fit, or cost more than the work, all threads share
the array and add atomically: see `cpu/scatter.py`.
"""

import queue
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from batchify._backends.executable import Executable, Offsets
from batchify._backends.threads import run_spans
from batchify._config import config
from batchify._devices import (
    CPU,
    Array,
    address_of,
    array_module,
    device_of,
    is_opencl,
    move,
)
from batchify._ir import INT64, ceil_div, neutral_of

_RECENT_SUMS = 1024  # A power of two. The table stays in a core's fastest cache.
_ALWAYS_COPIED_BYTES = 256 << 10
# An atomic addition takes as long as it does to clear and merge this many elements.
_ELEMENTS_PER_ATOMIC = 4
_SPAN_SECONDS = 0.05


def is_usable_in_place(array: Array, device: str) -> bool:
    is_aligned = not address_of(array) % array.dtype.itemsize
    return device_of(array) == device and array.flags.c_contiguous and is_aligned


def copies_pay(nbytes: int, size: int, threads: int, additions: int, room: int) -> bool:
    spare = threads - 1
    is_quick = spare * size <= _ELEMENTS_PER_ATOMIC * additions
    return spare * nbytes <= room and (is_quick or nbytes <= _ALWAYS_COPIED_BYTES)


class Accumulator:
    """One target during one call. Leaving it as a context completes the sums.

    Args:
        threads: How many may add at once.
        additions: About how many elements the items add in all.
        room: The bytes that copies may take.
    """

    def __init__(
        self,
        array: Array,
        kind: str,
        device: str,
        threads: int,
        additions: int,
        room: int,
    ) -> None:
        self._array, self._kind, self._xp = array, kind, array_module(device)
        self._memory = array
        if not is_usable_in_place(array, device):
            self._memory, room = self._blank(), room - array.nbytes
        self._has_copies = threads == 1 or copies_pay(
            array.nbytes, array.size, threads, additions, room
        )
        self._copies: list[Array] = []
        self._tables: list[tuple[Array, Array]] = []
        # The last one first, so that a thread that works alone needs no copy.
        self._free: queue.LifoQueue[Array | None] = queue.LifoQueue()
        for _ in range(threads - 1):
            self._free.put(None)
        if not is_opencl(self._memory):
            self._free.put(self._new_handle(is_first=True))

    def _blank(self) -> Array:
        like = self._array
        return self._xp.full(like.shape, neutral_of(self._kind, like.dtype), like.dtype)

    def _new_handle(self, *, is_first: bool) -> Array:
        """The words that `Executable` describes."""
        words = [address_of(self._memory), 0, 0, 0]
        if not self._has_copies:
            positions = np.full(_RECENT_SUMS, -1, INT64)
            sums = np.zeros(_RECENT_SUMS, self._memory.real.dtype)
            self._tables.append((positions, sums))
            words[1:] = address_of(positions), address_of(sums), _RECENT_SUMS
        elif not is_first:
            self._copies.append(copy := self._blank())
            words[0] = address_of(copy)
        return self._xp.asarray(words, INT64)

    @contextmanager
    def handle(self) -> Iterator[Array]:
        """The input for one thread to use."""
        if is_opencl(self._memory):
            yield Offsets(np.zeros((), INT64), self._memory)
            return
        handle = self._free.get()
        try:
            if handle is None:
                handle = self._new_handle(is_first=False)
            yield np.array(address_of(handle), INT64)
        finally:
            self._free.put(handle)

    def __enter__(self) -> "Accumulator":
        return self

    def __exit__(self, *exception: object) -> None:
        """Also after an error or Ctrl-C: what the items have added stays."""
        combine, memory, array = getattr(np, self._kind), self._memory, self._array
        with np.errstate(all="ignore"):
            for copy in self._copies:
                combine(memory, copy, out=memory)
            for positions, sums in self._tables:
                used = positions >= 0
                numbers = memory.reshape(-1).view(sums.dtype)
                combine.at(numbers, positions[used], sums[used])
            if memory is not array and is_opencl(array):
                array[...] = combine(move(array, CPU), move(memory, CPU))
            elif memory is not array:
                combine = getattr(array_module(device_of(array)), self._kind)
                combine(array, move(memory, device_of(array)), out=array)


class Scattering:
    """Runs a graph whose last inputs are given as accumulators.

    Args:
        batched: For each input, whether it has a row for each item.
        span: The fewest items that repay a call from Python.
    """

    def __init__(
        self, executable: Executable, batched: Sequence[bool], span: int, on_host: bool
    ) -> None:
        self._executable, self._batched = executable, batched
        self._span, self._on_host = span, on_host
        self._is_compiled = False

    def threads_for(self, count: int) -> int:
        spans = ceil_div(count, 2 * self._span)
        return max(min(config.threads, spans), 1) if self._on_host else 1

    def run(
        self,
        count: int,
        inputs: Sequence[Any],
        outputs: Sequence[Array],
        *,
        alone: bool = False,
    ) -> bool:
        def run_span(start: int, stop: int) -> bool:
            with ExitStack() as stack:
                operands = [
                    stack.enter_context(x.handle())
                    if isinstance(x, Accumulator)
                    else x[start:stop]
                    if is_batched
                    else x
                    for x, is_batched in zip(inputs, self._batched, strict=True)
                ]
                results = [x[start:stop] for x in outputs]
                return self._executable.run(stop - start, operands, results, alone=True)

        threads, span = 1 if alone else self.threads_for(count), self._span
        if threads == 1:
            return run_span(0, count)
        # The first run compiles, which no second thread should do beside it.
        done = 0 if self._is_compiled else span
        alarm, self._is_compiled = done > 0 and run_span(0, done), True

        def run_later(start: int, stop: int) -> bool:
            return run_span(done + start, done + stop)

        spans = span, count
        return (
            run_spans(lambda: run_later, count - done, spans, threads, _SPAN_SECONDS)
            or alarm
        )
