"""Items that are run again, or in another order, give what they give alone."""

import numpy as np
import pytest

from batchify import Batched, BatchError, batched, config, while_loop
from batchify._backends import gathering
from batchify._backends.cpu import executable
from tests.cases.ragged import Series
from tests.support import ENGINES, Each

W, FUSED = Batched.from_arrays, ENGINES[1]


@pytest.fixture
def gathered(monkeypatch):
    """The number of items in each run on gathered ones."""
    counts, real = [], gathering.run_gathered

    def counting(run, items, *rest):
        counts.append(len(items))
        return real(run, items, *rest)

    for module in gathering, executable:
        monkeypatch.setattr(module, "run_gathered", counting)
    return counts


def walk(x, steps):
    taken = 0
    while taken < steps:
        x, taken = (x * 5 + 1) % 16, taken + 1
    if x[0] == 3:
        raise ValueError
    return x, taken


def uneven(count):
    rng = np.random.default_rng(0)
    steps = np.where(rng.random(count) < 0.06, rng.integers(300, 900, count), 3)
    return rng.integers(16, size=(count, 2)), steps


@pytest.mark.parametrize("threads", [1, 3])
def test_stragglers_finish_and_fail_as_in_the_loop(gathered, threads):
    config.threads, config.memory_budget = threads, 2000
    FUSED.assert_matches_loop(walk, *map(Each, uneven(1003)), fails=True)
    config.memory_budget = 1 << 20
    assert 20 < sum(gathered) < 200


def test_an_item_that_is_given_up_raises_no_alarm(gathered):
    def count_down(steps):
        return while_loop(lambda k: k > 0, lambda k: k - 1, steps, max_steps=1000)

    f, (_, steps) = batched(count_down, engine="fused"), uneven(500)
    assert not f(W(steps.astype(">i8"))).arrays.any() and gathered
    steps[77] = 1001
    with pytest.raises(BatchError) as caught:
        f(W(steps))
    assert caught.value.indices.tolist() == [77]


def test_even_work_runs_once(gathered):
    x, _ = uneven(500)
    batched(walk, engine="fused", on_error="mask")(W(x), W(400 + x[:, 0]))
    assert not gathered


def test_a_straggler_adds_into_a_target_once():
    def f(x, steps, total):
        total += 1
        while steps > 0:
            steps -= 1
            total += x

    FUSED.assert_adds_as_loop(f, list(map(Each, uneven(100))), [np.zeros(2, int)])


def test_ragged_items_run_by_length(gathered):
    def f(series, scale):
        assert len(series) != 7
        return np.cumsum(series * scale), series.sum()

    rng = np.random.default_rng(0)
    lengths = [*rng.lognormal(4, 1.3, 150).astype(int), 0, 7]
    series = Series(rng.integers(9, size=n) for n in lengths)
    scales = Each(rng.integers(9, size=len(lengths)))
    FUSED.assert_matches_loop(f, series, scales, fails=True)
    assert gathered == [len(lengths)]
