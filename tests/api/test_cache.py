"""When a function is traced again, and that nothing stale is ever used."""

import gc
import logging
import multiprocessing
import os
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest

from batchify import Batched, TraceError, batched, config
from batchify._api import cache
from batchify._backends.executable import CannotFuseError
from tests.support import assert_same

NUMBERS = Batched.from_arrays(np.arange(4.0))
replayed = batched(engine="replay")


@pytest.fixture
def traces(caplog):
    """Returns what has been logged about tracing so far."""
    caplog.set_level(logging.INFO, "batchify")
    return lambda: [text for text in caplog.messages if text.startswith("traced")]


def test_run_time_values_and_the_number_of_items_do_not_trace(real_engine, traces):
    f = real_engine.batched(lambda x, a, s, w: x * (a @ a) + s * w)
    for n in (3, 1, 0, 500):
        x, a = np.arange(float(n)), np.full(2, n + 0.5)
        result = f(real_engine.wrap(x), a, np.float32(n), n / 3)
        assert_same(np.asarray(result), x * (a @ a) + np.float32(n) * (n / 3))
    f(real_engine.wrap(np.ones((2, 2)), batch_ndim=2), a, np.float32(0), 0.0)
    assert len(traces()) == 1


def test_statics_that_are_equal_but_differ_in_type():
    f = replayed(lambda x, k: x * k["k"])
    flags = Batched.from_arrays(np.array([True, False]))
    for k in (1, True, 1.0, np.int8(1), np.array(1), 1 + 0j) * 2:
        assert_same(f(flags, {"k": k}).arrays, flags.arrays * k)


def test_the_shape_of_the_arguments_is_part_of_the_key():
    def f(x, a=(), b=()):
        return x + 10 * len(a) + len(b) + sum(a)

    g = replayed(f)
    for args, kwargs in [
        (([1.0], [2.0]), {}),
        (([1.0, 2.0], []), {}),
        (([1.0],), {}),
        ((), {"b": [1.0]}),
        ((), {"a": [1.0]}),
        (({1: 0.0},), {}),
        (({2: 0.0},), {}),
    ]:
        assert_same(
            g(NUMBERS, *args, **kwargs).arrays, f(NUMBERS.arrays, *args, **kwargs)
        )


def test_a_value_that_tracing_needs_joins_the_key(traces):
    @replayed
    def integrate(x, span, dt, gain):
        return x + np.full(int(span / dt), gain).sum()

    for span, gain in [(1.0, 1.0), (2.0, 1.0), (1.0, 3.0), (2.0, 0.5)]:
        result = integrate(NUMBERS, span, 0.5, gain)
        assert_same(result.arrays, NUMBERS.arrays + 2 * span * gain)
    assert len(traces()) == 2
    assert "the argument span changed" in traces()[1]


def test_a_shared_mask_edited_in_place():
    f, mask = replayed(lambda x, mask: x[mask]), np.array([True, False])
    pairs = Batched.from_list([np.array([1.0, 2.0])])
    assert f(pairs, mask)[0].tolist() == [1.0]
    mask[1] = True
    assert f(pairs, mask)[0].tolist() == [1.0, 2.0]


def test_captured_values_and_static_objects_are_never_stale(traces):
    class Settings:
        gain = 1.0

    offset, settings = np.zeros(1), Settings()
    f = replayed(lambda x, settings: x * settings.gain + offset[0])
    for offset[0], settings.gain in [(0, 1.0), (0, 1.0), (5, 1.0), (5, 2.0)]:
        expected = NUMBERS.arrays * settings.gain + offset
        assert_same(f(NUMBERS, settings).arrays, expected)
    assert len(traces()) == 3


def test_a_static_field_edited_after_packing():
    @dataclass
    class Item:
        x: float
        powers: list = field(metadata={"static": True})

    f = replayed(lambda item: sum(item.x**p for p in item.powers))
    first, second = (Batched.from_list([Item(2.0, [1])]) for _ in range(2))
    assert (f(first)[0], f(second)[0]) == (2.0, 2.0)
    second[0].powers.append(3)
    assert (f(second)[0], f(first)[0]) == (10.0, 2.0)
    assert f(Item(NUMBERS, [2]))[3] == 9 and f(Item(NUMBERS, [3]))[3] == 27


def test_a_class_defined_again_is_another_class():
    f = replayed(lambda item: item.double())
    for factor in (2, 3):

        @dataclass
        class Cell:
            x: float

            def double(self, factor=factor):
                return type(self)(self.x * factor)

        assert f(Batched.from_list([Cell(1.0)]))[0] == Cell(factor)


def test_repeated_tracing_warns_once_and_names_the_argument():
    f = replayed(lambda x, settings: x * settings["step"])
    with warnings.catch_warnings(record=True, action="always") as caught:
        for step in range(3 * cache.CHANGES_BEFORE_WARNING):
            f(NUMBERS, {"name": "run", "step": step})
    (warning,) = caught
    assert "the argument settings['step'] keeps changing" in str(warning.message)
    assert warning.filename == __file__


def test_the_least_recently_used_program_is_evicted(monkeypatch, traces):
    monkeypatch.setattr(cache, "MAX_PROGRAMS", 3)
    f = replayed(lambda x, k: x * k)
    for k in (0, 1, 2, 0, 3, 0, 2):
        assert f(NUMBERS, k)[1] == k
    assert len(traces()) == 4
    f(NUMBERS, 1)
    assert len(traces()) == 5


def test_the_cache_keeps_no_data_alive():
    f, stack, shared = replayed(lambda x, a: x * a), np.ones(3), np.ones(2)
    f(Batched.from_arrays(stack), shared)
    alive = [weakref.ref(stack), weakref.ref(shared)]
    del stack, shared
    gc.collect()
    assert [ref() for ref in alive] == [None, None]


def test_a_failed_trace_or_compile_fails_the_same_way_again(monkeypatch):
    def refuse(graph, on_host):
        raise CannotFuseError("it is too large")

    monkeypatch.setattr("batchify._runtime.engines.fused_executable", refuse)
    for f, message in [
        (batched(lambda x: np.ones(3)[np.arange(3) > x]), "differs from item to item"),
        (batched(lambda x: x + 1, engine="fused"), "one kernel: it is too large"),
    ]:
        for _ in range(2):
            with pytest.raises(TraceError, match=message):
                f(NUMBERS)
    plan = batched(lambda x: x + 1).explain(NUMBERS)
    assert (plan.engine, plan.reason) == ("replay", "it is too large")


def test_calls_from_many_threads(real_engine):
    f = real_engine.batched(lambda x, k, gain: x * gain + k)
    stack = np.arange(5000.0)
    batch = real_engine.wrap(stack)

    def call(i):
        assert_same(np.asarray(f(batch, i % 2, float(i))), stack * i + i % 2)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(call, range(64)))) == 64


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", ["fused", "replay"])
def test_call_fork_call(name):
    config.threads = 2
    f, stack = batched(lambda x, k: x * k, engine=name), np.arange(2e6)

    def call(*factors):
        for k in factors:
            assert np.array_equal(f(Batched.from_arrays(stack), k), stack * k)

    call(2)
    child = multiprocessing.get_context("fork").Process(target=call, args=(2, 3))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
