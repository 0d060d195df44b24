"""Threads that leave a long loop take new items."""

import numpy as np
import pytest

from batchify import Batched, batched
from tests.backends.cpu.test_stragglers import uneven, walk
from tests.backends.cuda import cuda_source
from tests.cases.mechanics import mandelbrot
from tests.cases.ragged import Series
from tests.support import Each

W = Batched.from_arrays


def refills(f, *arguments):
    return "__ballot_sync" in batched(f).explain(*arguments, device="cuda").source


@cuda_source
@pytest.mark.parametrize("count", [1, 700, 5003])
def test_items_finish_and_fail_as_in_the_loop(engine, count):
    """On the harness, these have pools of one tile, of two, and of the most."""
    x, steps = uneven(count)
    assert refills(walk, W(x), W(steps))
    engine.assert_matches_loop(walk, Each(x), Each(steps), fails=True)


@cuda_source
def test_a_loop_ends_at_its_last_step(engine):
    real, imaginary = np.random.default_rng(0).uniform(-1, 1, (2, 1500))
    assert refills(mandelbrot, W(real + 1j * imaginary))
    engine.assert_matches_loop(mandelbrot, Each(real + 1j * imaginary))


@cuda_source
def test_values_from_before_the_loop_reach_it_and_what_follows(engine):
    def f(x, ys, total):
        rate, level = np.exp(-abs(x)), x
        for y in ys:
            level = level + rate * (y - level)
            total += y
        return level * rate + x[::-1]

    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 4))
    series = Series(
        rng.normal(size=n) for n in rng.integers(0, 200, len(x)) ** 2 // 200
    )
    assert refills(f, W(x), Batched.from_list(series, ragged=True), np.zeros(1))
    engine.assert_adds_as_loop(f, [Each(x), series], [np.zeros(1)])


def test_a_loop_of_even_length_is_left_alone():
    def f(x):
        for _ in range(1000):
            x = np.sin(x)
        return x

    assert not refills(f, W(np.ones(3)))
