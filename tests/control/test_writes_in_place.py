"""A write into an array costs as much as its part, and changes nothing else."""

import numpy as np
import pytest

from batchify import Batched, batched, scan, while_loop
from batchify._backends.cpu.usage import count_steps
from batchify._kernel import Schedule, lower
from tests.support import Each

STEPS = 5


def row(out, k, v):
    out[k] = v


def element(out, k, v):
    out[k, 1] += v[0]


def element_of_a_row(out, k, v):
    out[k][k % 3] = v[1]


def column_of_the_transpose(out, k, v):
    out.T[1:, k] = v[:2]


def window(out, k, v):
    out[k : k + 2, 0] = v[1:]


def fixed_place(out, k, v):
    out[2, :2] = out[3, 1:] + v[:2]
    out[3] += out[0]


def repeated_rows(out, k, v):
    out[np.array([k, 1, k]), 2] = v


def swap(out, k, v):
    kept = out[k].copy()
    out[k] = out[k + 1] + v
    out[k + 1] = kept


def under_a_branch(out, k, v):
    if v[0] > 0:
        out[k] += v
    elif v[1] > 0:
        out[k + 1, 0] = v[2]


def by_value(out, k, v):
    out.ravel()[np.argmax(v) + 3 * k] -= 1


def in_an_inner_loop(out, k, v):
    def step(state):
        inner, j = state
        inner[j] += v
        return inner, j + 1

    return while_loop(lambda s: s[1] < k + np.argmin(v), step, (out, k))[0]


WRITES = [
    *(row, element, element_of_a_row, column_of_the_transpose, window, fixed_place),
    *(repeated_rows, swap, under_a_branch, by_value, in_an_inner_loop),
]


def filler(write, rows, counted):
    def step(state):
        out, k, v = state
        written = write(out, k, v)
        return out if written is None else written, k + 1, np.roll(v, 1) * 1.5

    def fill(v, stop):
        first = np.ones((rows, 3)), np.int64(0), v
        if counted:
            return scan(lambda s, _: (step(s), None), first, length=STEPS)[0][0]
        return while_loop(lambda s: s[1] < stop, step, first)[0]

    return fill


def items(count=11):
    rng = np.random.default_rng(0)
    return Each(rng.normal(size=(count, 3))), Each(rng.integers(STEPS + 1, size=count))


@pytest.mark.parametrize("write", WRITES)
def test_writes_in_a_loop_match_the_plain_loop(engine, write):
    def both(v, stop):
        return [filler(write, 30, counted)(v, stop) for counted in (True, False)]

    engine.assert_matches_loop(both, *items())


def kernel_steps(f, *args):
    program, _ = batched(f)._prepare("explain", args, {})
    return count_steps(lower(program.body, Schedule(100)).body)


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize("write", WRITES)
def test_a_step_does_not_grow_with_the_array(write, counted):
    def steps(rows):
        args = [Batched.from_list(each) for each in items()]
        return kernel_steps(filler(write, rows, counted), *args)

    # An element is filled at the start and stored at the end. A copy in each step of
    # the loop would load and store it that many times more.
    assert (steps(2000) - steps(1000)) / (1000 * 3) < 2 * STEPS


def test_older_versions_stay_as_they_were(engine):
    def f(v, k):
        out = np.outer(np.arange(30.0), v)
        first, part, total = out.copy(), out[k].copy(), out.sum(0)
        out[k] = -v
        second = out[:2].copy()
        out[0, 1:] = out[k, :2]
        last, rows = scan(lambda s, x: (swap(s, k, x) or s, s[k]), out, first[:4])
        return first, part, total, second, out, last, rows

    engine.assert_matches_loop(f, *items())


@pytest.mark.parametrize("ufunc", [np.add, np.maximum, np.subtract])
def test_many_updates_of_many_bins(engine, ufunc):
    def histogram(bins, weights):
        counts = np.zeros(1000)
        ufunc.at(counts, bins, weights)
        return counts

    rng = np.random.default_rng(1)
    args = Each(rng.integers(-20, 20, (5, 100))), Each(rng.normal(size=(5, 100)))
    engine.assert_matches_loop(histogram, *args, tol=0)
    assert batched(histogram).explain(*map(Batched.from_list, args)).flops == 5 * 100


def test_the_depth_of_a_graph_is_no_limit(engine):
    def fill_then_read(x):
        y, grown = np.zeros(len(x)), x[:1]
        for i in range(len(x)):
            y[i] = 2 * x[i] + y[i - 1]
            grown = np.concatenate([grown[-2:][:1], grown[:1] + 1])
        return y / y[0], grown[0]

    engine.assert_matches_loop(fill_then_read, Each([np.arange(1.0, 401)]))


def test_reading_the_start_of_a_long_chain_of_joins():
    def grow(x):
        y = x
        for _ in range(1200):
            y = np.concatenate([y, x])
        return y[0]

    assert batched(grow)(Batched.from_list([np.array([3.0])])).to_list() == [3.0]
