"""Ctrl-C ends a call that would run for hours, and the next call is right."""

import _thread
import contextlib
import faulthandler
import signal
import sys
import threading
import time

import numpy as np
import pytest

from batchify import Batched, batched, config, scan, while_loop
from batchify._backends import threads
from batchify._backends.cpu import CpuExecutable, jit
from tests.backends.cpu.graphs import build

MANY = 2**31 - 1
ON_CPU = pytest.mark.parametrize("option", ["fused", "replay"])


@contextlib.contextmanager
def ctrl_c(after=0.3):
    """Expects the block to be interrupted. A deaf one ends the process, not hangs."""
    timer = threading.Timer(after, _thread.interrupt_main)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()
        faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGINT, handler)


def halve(x, max_steps=MANY):
    """Infinity never gets there."""
    return while_loop(
        lambda y: y > 1, lambda y: np.hypot(y / 2, 0), x, max_steps=max_steps
    )


def nested(x):
    def step(y):
        return y * halve(np.minimum(y, 3), 30)

    return while_loop(lambda y: y > 1, step, x, max_steps=MANY)


def short_loops_in_a_scan(x):
    return scan(lambda y, _: (halve(8 * y, 1000), None), x, length=MANY)[0]


def endless_at(position, count):
    values = np.full(count, 12.0)
    values[position] = np.inf
    return Batched.from_arrays(values)


@ON_CPU
@pytest.mark.parametrize("f", [halve, nested])
@pytest.mark.parametrize("count", [1, 1000])
def test_a_while_loop(option, f, count):
    config.threads = 3
    function, ordinary = batched(f, engine=option), endless_at([], count)
    function(ordinary)
    with ctrl_c():
        function(endless_at(slice(None), count))
    assert (function(ordinary).arrays == f(12.0)).all()


@ON_CPU
def test_a_scan(option):
    function = batched(short_loops_in_a_scan, engine=option, on_error="mask")
    with ctrl_c(after=1):
        function(endless_at([], 1))


@ON_CPU
@pytest.mark.parametrize("position", [0, 150_000, -1, slice(None)], ids=str)
@pytest.mark.parametrize("way", ["call", "reduce", "into"])
def test_whichever_thread_has_the_endless_item(option, position, way):
    config.threads, count = 3, 300_000
    function = batched(halve, engine=option, reduce="max" if way == "reduce" else None)

    def call(batch):
        if way == "into":
            function.into(batch, batch)
            return batch.arrays
        return function(batch) if way == "reduce" else function(batch).arrays

    call(endless_at([], count))
    with ctrl_c(after=0.15):
        call(endless_at(position, count))
    assert (call(endless_at([], count)) == 0.75).all()


def run_kernel(graph, count, *inputs):
    """One call of the machine code, with no Python between the items."""
    loaded = CpuExecutable(graph)._load()
    outputs = [
        np.lib.stride_tricks.as_strided(
            room := np.zeros((1, *v.shape), v.dtype),
            (count, *v.shape),
            (0, *room.strides[1:]),
        )
        for v in graph.outputs
    ]
    scratch = np.empty(loaded.scratch_bytes, np.uint8)
    with ctrl_c(after=0.1):
        loaded.native.call((*inputs, *outputs, scratch), 0, count)
    return outputs


def test_many_short_items():
    def body(g, x):
        g.emit_all("alarm", x)
        return []

    run_kernel(build(body, ((), bool)), 2**50, np.broadcast_to(False, 2**50))


def test_one_huge_factorisation_is_left_unfinished():
    n = 4000
    graph = build(lambda g, a: g.emit_all("cholesky", a)[:1], ((n, n), float))
    (factor,) = run_kernel(graph, 1, 4 * np.eye(n)[None])
    assert factor[0, -1, -1] != 2


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_a_handler_that_returns_changes_no_bit():
    def orbit(x):
        return scan(lambda y, _: (3.9 * y * (1 - y), None), x, length=10**8)[0]

    function, batch = batched(orbit, engine="fused"), Batched.from_list([0.1, 0.2])
    undisturbed, heard = function(batch).arrays, []
    square = batched(lambda x: x * x, engine="fused")
    square(batch)
    handler = signal.signal(signal.SIGALRM, lambda *_: heard.append(square(batch)[1]))
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.05)
        disturbed = function(batch).arrays
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    assert disturbed.tobytes() == undisturbed.tobytes()
    assert set(heard) == {0.2 * 0.2}


@pytest.mark.parametrize("failing", ["caller", "helper"])
def test_an_error_in_one_thread_stops_the_kernel_of_another(failing):
    function, caller = batched(halve, engine="fused"), threading.current_thread()
    function(endless_at([], 1))
    together = threading.Barrier(2, timeout=60)

    def work(start, stop):
        together.wait()
        if (threading.current_thread() is caller) != (failing == "caller"):
            function(endless_at(0, 1))
        time.sleep(0.1)
        raise MemoryError(failing)

    with pytest.raises(MemoryError, match=failing):
        threads.run_spans(lambda: work, 2, (1, 1), 2)
    assert threads.ABANDONED.get() is None


def test_only_loops_that_can_take_long_have_polls():
    def polls(f, item):
        source = batched(f, engine="fused").explain(Batched.from_list([item])).source
        assert jit.POLL_CALLBACK in source
        return source.count("call preserve_mostcc") - 2  # Two are between the tiles.

    def power(a, n):
        return scan(lambda x, _: (a @ x, None), a, length=n)[0]

    assert polls(lambda a: a @ a, np.eye(16)) == 0
    assert polls(lambda x: halve(x, 30), 1.0) == 0
    assert polls(lambda a: np.linalg.inv(a), np.eye(64)) == 0
    assert polls(lambda a: power(a, 1000), np.eye(4)) == 0
    assert polls(lambda a: power(a, 100_000), np.eye(4)) == 1
    assert polls(nested, 1.0) == 1
    # Few steps, but each can take microseconds.
    assert polls(lambda x: scan(lambda y, _: (x % y, None), x, length=999)[0], 1.0) == 1
