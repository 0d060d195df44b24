"""Other people's code runs unchanged: the 86 functions of `tests/cases/packages`."""

import importlib
import warnings

import numpy as np
import pytest

from batchify import TraceError
from tests.cases import published
from tests.support import ENGINES, assert_same, columns
from tests.support.engines import items_of
from tests.support.oracle import run_loop

COUNTS = {
    "modern_robotics": 9,
    "filterpy": 12,
    "ahrs": 9,
    "fluids": 1,
    "colorsys": 3,
    "colour": 7,
    "trimesh": 8,
    "control": 5,
    "scipy": 20,
    "published": 12,
}
REFUSED = {"systematic_resample": "same numbers"}  # It uses NumPy's global generator.
EIGENVECTORS = {"Davenport_estimate"}  # These are complex, and may have either sign.
TOLERANCES = {"IKinSpace": 1e-5, "curve_fit": 1e-5, "solve_ivp": 1e-5}


def cases_of(package):
    if package == "published":
        return {name: case[:2] for name, case in published.CASES.items()}
    with warnings.catch_warnings(action="ignore"):
        pytest.importorskip(package)
        return importlib.import_module(f"tests.cases.packages.{package}").CASES


def plain(result):
    """In the classes that a batch holds."""
    if isinstance(result, tuple | list):
        return list(map(plain, result))
    return np.asarray(result)


def assert_runs_unchanged(engine, package, position):
    cases = cases_of(package)
    assert len(cases) == COUNTS[package]
    name, (f, make) = list(cases.items())[position]
    arguments = columns(make, 12)
    batches = list(map(engine.pack, arguments))
    if name in REFUSED:
        with pytest.raises(TraceError, match=REFUSED[name]):
            engine.batched(f)(*batches)
        return
    found = items_of(engine.batched(f)(*batches))
    for got, expected in zip(found, run_loop(f, arguments), strict=True):
        got, expected = plain(got), plain(expected)
        if name in EIGENVECTORS:
            got, expected = got * np.sign(got @ expected), expected.astype(complex)
        if name == "covariance_ellipse":  # Its angle is that of a singular vector.
            got[0], expected[0] = got[0] % np.pi, expected[0] % np.pi
        assert_same(got, expected, tol=TOLERANCES.get(name, 1e-7), path=name)


@pytest.mark.parametrize(("package", "position"), [("ahrs", 0), ("filterpy", 9)])
def test_a_sample(package, position):
    assert_runs_unchanged(ENGINES[0], package, position)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:One side of a branch", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("package", "position"),
    [(p, i) for p, count in COUNTS.items() for i in range(count)],
)
def test_every_function(real_engine, package, position):
    assert_runs_unchanged(real_engine, package, position)
