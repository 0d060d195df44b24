"""Any number of threads per item gives the loop's result."""

import numpy as np
import pytest

from batchify import scan
from benchmarks.workloads import kalman, kalman_cov, make_kalman, make_kalman_cov
from tests.backends.cuda import cuda_source
from tests.kernel.programs import PROGRAMS, factorisations, loops, maker
from tests.support import Each, columns, slow


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(
    ("team_size", "shape", "dtype"),
    [
        (3, (5, 7, 3), np.float32),
        (16, (16, 12, 17), np.float32),
        slow(2, (4, 2, 1), np.float64),
        slow(8, (9, 8, 6), np.float64),
        slow(32, (33, 24, 32), np.float32),
        slow(64, (20, 70, 9), np.float64),
    ],
)
@cuda_source
def test_threads_share_an_item(engine, force, program, team_size, shape, dtype):
    force(team_size)
    engine.assert_matches_loop(
        program, *columns(maker(*shape, dtype), 300 // team_size + 1)
    )


@pytest.mark.parametrize("n", [9, 17, *map(slow, (12, 16, 32, 48, 64))])
@pytest.mark.parametrize(
    ("function", "make"), [(kalman, make_kalman), (kalman_cov, make_kalman_cov)]
)
@cuda_source
def test_one_failed_item_among_teams(engine, function, make, n):
    stacks, shared = make(np.random.default_rng(n), 45, n, np.float32)
    covariances = stacks[1 if function is kalman else 0]
    covariances[7] *= -1e4
    covariances[44, 1, 2] = np.nan
    engine.assert_matches_loop(function, *map(Each, stacks), *shared, fails=True)


@pytest.mark.parametrize("program", [factorisations, slow(loops)])
@cuda_source
def test_what_shared_memory_cannot_hold_goes_to_global(engine, force, program):
    force(8, shared_limit=4096)
    engine.assert_matches_loop(program, *columns(maker(18, 20, 17, np.float64), 70))


@cuda_source
def test_long_temporaries_of_one_thread_go_to_global(engine, force):
    def there_and_back(rows):
        def step(x, row):
            return x / 2 + row, x

        forwards = scan(step, rows[0], rows)[1]
        return scan(step, rows[0], forwards, reverse=True)[0]

    force(1)
    series = Each(np.random.default_rng(0).normal(size=(300, 100, 3)))
    engine.assert_matches_loop(there_and_back, series)
    plan = engine.batched(there_and_back).explain(engine.pack(series), device="cuda")
    assert "a.overflow + worker" in plan.source


@cuda_source
def test_huge_items_are_streamed(engine):
    def error_and_gradient(a, b):
        difference = a - b
        return np.mean(difference**2), 2 * difference, difference.sum(axis=0)

    make = maker(300, 301, 300, np.float32)
    a, b, _ = columns(make, 3)
    engine.assert_matches_loop(error_and_gradient, a, Each(x.T for x in b))
