"""Any number of threads per item gives the loop's result."""

import numpy as np
import pytest

from benchmarks.workloads import kalman, kalman_cov, make_kalman, make_kalman_cov
from tests.cuda import cuda_source, slow
from tests.kernel.programs import PROGRAMS, maker
from tests.support import Each, columns


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(
    ("lanes", "shape", "dtype"),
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
def test_lanes_share_an_item(engine, force, program, lanes, shape, dtype):
    force(lanes)
    engine.assert_matches_loop(
        program, *columns(maker(*shape, dtype), 300 // lanes + 1)
    )


@pytest.mark.parametrize("n", [9, 17, slow(12), slow(16), slow(32), slow(64)])
@pytest.mark.parametrize(
    ("function", "make"), [(kalman, make_kalman), (kalman_cov, make_kalman_cov)]
)
@cuda_source
def test_one_failed_item_among_lanes(engine, function, make, n):
    stacks, shared = make(np.random.default_rng(n), 45, n, np.float32)
    covariances = stacks[1 if function is kalman else 0]
    covariances[7] *= -1e4
    covariances[44, 1, 2] = np.nan
    engine.assert_matches_loop(function, *map(Each, stacks), *shared, fails=True)


@pytest.mark.parametrize("program", [PROGRAMS[3], slow(PROGRAMS[4])])
@pytest.mark.parametrize("lanes", [1, 8])
@cuda_source
def test_what_shared_memory_cannot_hold_goes_to_global(engine, force, program, lanes):
    force(lanes, shared_limit=4096)
    engine.assert_matches_loop(program, *columns(maker(18, 20, 17, np.float64), 70))


@cuda_source
def test_every_lane_sees_a_factor_of_one_element(engine, force):
    def spread(a, column, _):
        s, column = 1 + a[:1, :1] ** 2, column[:, :1]
        factors = [
            np.linalg.cholesky(s),
            np.linalg.solve(s, a[1, :1]),
            np.linalg.eigvalsh(s),
            abs(np.linalg.eigh(s)[1]),
            np.linalg.svdvals(column),
            abs(np.linalg.qr(column)[1]),
            abs(np.linalg.svd(column)[2]),
        ]
        return [a * factor for factor in factors]

    force(4)
    engine.assert_matches_loop(spread, *columns(maker(8, 8, 8, np.float64), 9))


@cuda_source
def test_huge_items_are_streamed(engine):
    def error_and_gradient(a, b):
        difference = a - b
        return np.mean(difference**2), 2 * difference, difference.sum(axis=0)

    make = maker(300, 301, 300, np.float32)
    a, b, _ = columns(make, 3)
    engine.assert_matches_loop(error_and_gradient, a, Each(x.T for x in b))
