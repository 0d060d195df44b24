"""Whole programs, unchanged, against the plain loop."""

import numpy as np
import pytest

from benchmarks.workloads import WORKLOADS
from tests.cases.programs import PROGRAMS
from tests.support import Each, columns

COUNT = 37  # More than one tile on every target, and a multiple of none.


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(engine, name):
    f, make, _ = PROGRAMS[name]
    arguments = columns(make, COUNT)
    engine.assert_matches_loop(f, *arguments, tol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["update", "kalman", "kalman_cov"])
def test_workload(engine, name, dtype):
    f, make = WORKLOADS[name].load(), WORKLOADS[name].make
    stacks, shared = make(np.random.default_rng(0), COUNT, 4, dtype)
    items = [Each(engine.wrap(stack)) for stack in stacks]
    engine.assert_matches_loop(f, *items, *shared)
