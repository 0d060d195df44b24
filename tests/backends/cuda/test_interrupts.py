"""Ctrl-C stops a kernel that the host is waiting for."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from batchify import Batched, batched, while_loop
from batchify._backends.cuda.device import Gpu
from tests.backends.cuda import cuda_source
from tests.backends.test_interrupts import MANY, ctrl_c
from tests.support import slow, to_numpy
from tests.support.cuda_host import HostCudaExecutable, HostDevice


def normalise(a):
    """With an infinite entry this never ends."""
    half = np.eye(4) / 2
    return while_loop(lambda x: ~(x.sum() <= 1), lambda x: x @ half, a, max_steps=MANY)


class QueuedDevice(HostDevice):
    """Launches return at once, and `Gpu`'s own code waits for them and stops them."""

    def __init__(self, queue):
        super().__init__()
        self._queue, self._last, self._retired = queue, [], []
        stream = SimpleNamespace(ptr=0, synchronize=self._synchronize)
        self._cupy = SimpleNamespace(
            cuda=SimpleNamespace(
                get_current_stream=lambda: stream,
                runtime=SimpleNamespace(streamQuery=self._query),
                alloc_pinned_memory=self._pinned,
            )
        )

    wait, flags, stop = Gpu.wait, Gpu.flags, Gpu.stop

    def load(self, *arguments):
        kernel = super().load(*arguments)

        def launch(*arguments):
            self._last.append(self._queue.submit(kernel.launch, *arguments))

        return kernel._replace(launch=launch)

    def copy(self, array):
        self._retired.append(super().copy(array))
        return self._retired[-1]

    def _query(self, stream):
        return 0 if self._last[-1].done() else 600

    def _synchronize(self):
        while self._last:
            self._last.pop().result()

    def _pinned(self, size):
        memory = ctypes.create_string_buffer(b"\xff" * size)
        return SimpleNamespace(memory=memory, ptr=ctypes.addressof(memory))


class QueuedExecutable(HostCudaExecutable):
    def run(self, count, inputs, outputs, **options):
        """Keeps the arrays, as a GPU does for the kernels in its stream."""
        self.device._retired += inputs, outputs
        return super().run(count, inputs, outputs, **options)


@pytest.fixture
def queued(engine, monkeypatch):
    with ThreadPoolExecutor(1) as queue:
        if engine.device == "cpu":
            device = QueuedDevice(queue)
            monkeypatch.setattr(
                "batchify._runtime.engines.fused_executable",
                lambda graph, on_host: QueuedExecutable(graph, device=device),
            )
        yield engine


@pytest.mark.parametrize(
    ("team_size", "reduce"),
    [(1, None), (5, None), (32, None), (64, None), slow(256, None), (5, "max")],
)
@cuda_source
def test_an_endless_item(queued, force, team_size, reduce):
    """The harness reports a deadlock if only some of a team's threads leave."""
    force(team_size)
    function = queued.batched(normalise, reduce=reduce)
    ordinary = np.tile(np.eye(4), (9, 1, 1))
    endless = ordinary.copy()
    endless[[1, 8], 0, 0] = np.inf
    function(queued.wrap(ordinary))
    with ctrl_c(after=0.1):
        function(queued.wrap(endless))
    # This passes many polls, and must not be stopped by the earlier Ctrl-C.
    result = function(queued.wrap(ordinary * 2.0**1000))
    assert (to_numpy(result if reduce else result.arrays) == np.eye(4) / 4).all()


@cuda_source
def test_an_endless_item_among_threads_that_are_refilled(queued):
    def halve(x):
        return while_loop(lambda x: x > 1, lambda x: x / 2, x, max_steps=MANY)

    function, ordinary = queued.batched(halve), np.full(700, 2.0**40)
    assert (
        "__ballot_sync"
        in function.explain(Batched.from_arrays(ordinary), device="cuda").source
    )
    function(queued.wrap(ordinary))
    with ctrl_c(after=0.1):
        function(queued.wrap(np.where(np.arange(700) % 300, ordinary, np.inf)))
    assert (to_numpy(function(queued.wrap(ordinary)).arrays) == 1).all()


def test_only_a_long_loop_that_is_waited_for_polls():
    def source(f, **options):
        batch = Batched.from_list([np.eye(4)])
        return batched(f, **options).explain(batch, device="cuda").source

    assert "flags->stop" in source(normalise)
    assert "flags->stop" not in source(normalise, on_error="mask")
    assert "flags->stop" not in source(np.linalg.cholesky)
