"""Whole programs with Python's own loops and branches, batched unchanged."""

import numpy as np
import pytest

from batchify import TraceError
from tests.cases import control_flow, estimation, libraries, mechanics, published
from tests.cases.case import Case
from tests.cases.ragged import Series
from tests.support import ENGINES, Each, assert_same, columns, on_engine
from tests.support.engines import items_of
from tests.support.oracle import run_loop

_load_ik, _make_ik = libraries.CASES["modern_robotics.IKinBody"]
CASES = {
    **estimation.CASES,
    **mechanics.CASES,
    **published.CASES,
    "modern_robotics.IKinBody": Case(_load_ik(), _make_ik, tol=1e-5),
}
FAILING = {"variable_after_the_loop", "assert_in_a_loop"}
# Replay spends seconds on these, and so does the plain loop on a large batch.
MANY_STEPS = {"fit_bfgs", "ekf", "rts", "ilqr", "hmc", "bootstrap_filter"}
# The host's C++ compiler takes a second or more for each kernel.
QUICK_ON_CUDA_HOST = {"while_else", "continue_and_break", "j2_return_map"}
# Others that run by default have the same kinds of loop.
ALWAYS_SLOW = {"ekf", "mr_ik", "damped_ik", "bootstrap_filter", "hmc"}


def is_slow(engine, name):
    if engine.name == "cuda-host":
        return name not in QUICK_ON_CUDA_HOST
    is_long = name in MANY_STEPS or name.startswith(("sgp4.", "modern_robotics."))
    return name in ALWAYS_SLOW or (is_long and not engine.is_fused)


def on_every_engine(names):
    rows = [on_engine(e, n, slow=is_slow(e, n)) for n in names for e in ENGINES]
    return pytest.mark.parametrize(("engine", "name"), rows, indirect=["engine"])


@on_every_engine([n for n in control_flow.CASES if n not in ("append", "dtype_widens")])
def test_a_pitfall_of_control_flow(engine, name):
    f, items = control_flow.CASES[name]
    engine.assert_matches_loop(f, Each(items), fails=name in FAILING, exact_types=False)


def test_an_item_that_takes_no_step_gets_the_wider_dtype_too(engine):
    f, items = control_flow.CASES["dtype_widens"]
    result = engine.batched(f)(engine.pack(items))
    assert_same(result.to_list(), list(np.array([f(n) for n in items])), tol=0)


def test_a_list_whose_length_differs_is_right_or_refused_with_its_line(engine):
    f, items = control_flow.CASES["append"]
    try:
        engine.assert_matches_loop(f, Each(items), exact_types=False)
    except TraceError as error:
        assert "control_flow.py" in str(error)


# In `fluids`, the sizing of a valve calls itself until it converges.
@pytest.mark.filterwarnings("ignore:One side.*calls itself")
@on_every_engine(CASES)
def test_a_program_matches_the_loop(engine, name):
    f, make, shared, tol = CASES[name]
    made = columns(make, 5 if name in MANY_STEPS else 37)
    args = [column[0] if i in shared else column for i, column in enumerate(made)]
    # Where paths give a Python number and a NumPy scalar, a batch holds one kind.
    engine.assert_matches_loop(f, *args, tol=tol, exact_types=False)


@on_every_engine(["local_level_nll", "fit_bfgs"])
def test_a_program_for_one_series_takes_series_of_any_lengths(engine, name):
    f, make, _, tol = CASES[name]
    lengths = (100, 61, 80, 97) if name == "fit_bfgs" else (100, 1, 0, 2, 61, 17)
    *others, ys = columns(make, len(lengths))
    ys = Series(y[:length] for y, length in zip(ys, lengths, strict=True))
    engine.assert_matches_loop(
        f, *others, ys, fails=0 in lengths, tol=tol, exact_types=False
    )


def statistics(result):
    """Each number of one item's result, and the mean and spread of a chain of draws."""
    parts = result if isinstance(result, tuple) else [result]
    return np.hstack([[*x.mean(0), *x.std(0)] if np.ndim(x) else x for x in parts])


@on_every_engine(estimation.RANDOM)
def test_a_random_program_has_the_loops_distribution(engine, name):
    """All items are equal, so their results are independent draws of one law."""
    f, make, shared, _ = estimation.RANDOM[name]
    count, one = 32, make(np.random.default_rng(0))
    args = [x if i in shared else Each([x] * count) for i, x in enumerate(one)]
    expected = run_loop(f, args)
    packed = [engine.pack(x) if isinstance(x, Each) else x for x in args]
    got = items_of(engine.batched(f)(*packed))
    assert_same(got[0], expected[0], tol=1, exact_types=False)  # Shapes and dtypes.
    ours, theirs = (np.array(list(map(statistics, r))) for r in (got, expected))
    standard_error = np.sqrt((ours.var(0, ddof=1) + theirs.var(0, ddof=1)) / count)
    np.testing.assert_array_less(abs(ours.mean(0) - theirs.mean(0)), 4 * standard_error)
    np.testing.assert_array_less(abs(np.log(ours.std(0) / theirs.std(0))), np.log(2.5))
