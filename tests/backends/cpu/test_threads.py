import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from batchify import Batched, batched, config, while_loop
from batchify._backends import threads
from batchify._backends.cpu import CpuExecutable
from batchify._backends.threads import run_spans
from tests.backends.cpu.graphs import build, product, run


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    monkeypatch.setattr(config, "threads", 4)


def check_product(executable, graph, count, seed=0):
    n = graph.inputs[0].shape[0]
    a, b = np.random.default_rng(seed).integers(-9, 9, (2, count, n, n)).astype(float)
    np.testing.assert_array_equal(run(executable, graph, a, b)[0], a @ b)


@pytest.mark.parametrize("n", [3, 9])
def test_an_item_has_the_same_bits_wherever_it_is(n, monkeypatch):
    def body(g, a):
        factor, _ = g.emit_all("cholesky", g.emit("matmul", a, transpose(g, a)))
        return [g.emit("sin", g.emit("exp", factor))]

    def transpose(g, a):
        return g.emit("transpose", a, axes=(1, 0))

    graph = build(body, ((n, n), np.float32))
    executable = CpuExecutable(graph)
    count = 1_000_003 // n**2
    a = np.random.default_rng(0).standard_normal((count, n, n), np.float32)
    (together,) = run(executable, graph, a)
    for i in (0, 5, count // 2, count - 1):
        (alone,) = run(executable, graph, a[i : i + 1])
        assert alone.tobytes() == together[i].tobytes()
    monkeypatch.setattr(config, "threads", 1)
    assert run(executable, graph, a[3:])[0].tobytes() == together[3:].tobytes()


def test_an_alarm_in_any_item_is_heard():
    def body(g, x):
        g.emit_all("alarm", x)
        return []

    executable = CpuExecutable(build(body, ((), bool)))
    for count in (1, 13, 3_000_001):
        flags = np.zeros(count + 1, bool)
        flags[-1] = True  # Just past the end.
        assert executable.run(count, [flags[:-1]], []) is False
        for i in (0, count // 2, count - 1):
            flags[i] = True
            assert executable.run(count, [flags[:-1]], []) is True
            flags[i] = False


def test_calls_from_many_threads():
    """They start together, so they also race to compile."""
    graph = product(3)
    executable = CpuExecutable(graph)
    counts = [7, 50_000, 1, 20_001] * 6
    with ThreadPoolExecutor(8) as pool:
        calls = [
            pool.submit(check_product, executable, graph, count, seed)
            for seed, count in enumerate(counts)
        ]
        for call in calls:
            call.result()


def threads_that_take_part(count):
    """Each waits for the others, so this fails unless they really run at once."""
    together, seen = threading.Barrier(count, timeout=30), set()

    def new_worker():
        together.wait()
        seen.add(threading.get_ident())
        return lambda start, stop: False

    run_spans(new_worker, 1000, (1, 10), count)
    return len(seen)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_and_compiles():
    graph = product(2)
    executable = CpuExecutable(graph)
    check_product(executable, graph, 300_000)
    assert threads_that_take_part(3) == 3

    def in_child():
        check_product(executable, graph, 300_000)
        check_product(CpuExecutable(product(3)), product(3), 10)
        assert threads_that_take_part(3) == 3

    compiling = threading.Thread(
        target=check_product, args=(CpuExecutable(product(5)), product(5), 1)
    )
    compiling.start()
    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    compiling.join()
    assert child.exitcode == 0


def test_a_small_call_stays_in_its_thread(monkeypatch):
    graph = product(2)
    executable = CpuExecutable(graph)
    monkeypatch.delattr("batchify._backends.cpu.executable.run_spans")
    check_product(executable, graph, 100)


def test_a_large_call_can_be_kept_in_its_thread(monkeypatch):
    (a, out), asked = np.ones((2, 300_000, 2, 2)), []
    monkeypatch.setattr(
        threads._pool, "offer", lambda job, helpers: asked.append(helpers)
    )
    CpuExecutable(product(2)).run(len(a), [a, a], [out], alone=True)
    assert (out == 2).all()
    assert not any(asked)


def test_a_loop_of_unknown_length_starts_with_one_tile(monkeypatch):
    shortest = []

    def watch(new_worker, count, spans, *rest):
        shortest.append(spans[0])
        return run_spans(new_worker, count, spans, *rest)

    monkeypatch.setattr("batchify._backends.cpu.executable.run_spans", watch)
    halve = batched(lambda x: while_loop(lambda y: y > 1, lambda y: y / 2, x))
    assert (halve(Batched.from_arrays(np.full(1000, 12.0))).arrays == 0.75).all()
    assert shortest[0] <= 32


def test_spans_cover_every_item_once():
    spans = []

    def worker(start, stop):
        spans.append(range(start, stop))
        return False

    run_spans(lambda: worker, 10_007, (8, 100), 4)
    assert sorted(i for span in spans for i in span) == list(range(10_007))
    assert all(span.start % 8 == 0 and len(span) <= 100 for span in spans)


def test_spans_stay_short_when_items_turn_out_to_be_slow(monkeypatch):
    lengths = []
    monkeypatch.setattr(
        threads, "time", SimpleNamespace(perf_counter=lambda: sum(lengths))
    )

    def worker(start, stop):
        lengths.append(stop - start)  # By that clock an item takes a second.
        return False

    run_spans(lambda: worker, 1000, (2, 1000), 1, seconds=21)
    assert (sum(lengths), lengths[0], max(lengths)) == (1000, 2, 20)


@pytest.mark.parametrize("failing", ["caller", "helper"])
def test_an_interruption_reaches_the_caller_and_spares_the_pool(failing):
    caller, together = threading.current_thread(), threading.Barrier(2, timeout=30)

    def new_worker():
        together.wait()
        if (threading.current_thread() is caller) == (failing == "caller"):
            raise KeyboardInterrupt
        return lambda start, stop: False

    with pytest.raises(KeyboardInterrupt):
        run_spans(new_worker, 1000, (1, 10), 2)
    assert threads_that_take_part(4) == 4
