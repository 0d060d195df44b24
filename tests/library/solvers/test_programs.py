"""Whole programs, as people write them for the plain loop."""

import numpy as np
import pytest
import scipy.optimize
from scipy.integrate import quad, solve_ivp
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq
from scipy.spatial.transform import Rotation

from batchify import Batched
from benchmarks import solvers
from tests.cases import estimation, mechanics
from tests.library.solvers.support import table
from tests.support import columns
from tests.support.compiling import assert_compiles_for_cuda


def fit_minimize(y):
    start = np.log(np.var(np.diff(y)) / 3) * np.ones(2)
    res = scipy.optimize.minimize(
        estimation.local_level_nll, start, args=(y,), method="BFGS"
    )
    return np.exp(res.x), res.fun


def scipy_rotation(q, w, p):
    R = Rotation.from_quat(q) * Rotation.from_rotvec(0.01 * w)
    return R.apply(p), R.as_euler("zyx")


def scipy_ivp(y, rho):
    return solve_ivp(lambda t, y: mechanics.lorenz(y, rho), (0, 2), y).y[:, -1]


def kepler_brentq(M, e):
    return brentq(lambda E: E - e * np.sin(E) - M, 0, 2 * np.pi)


def arc_length(y):
    slope = CubicSpline(np.arange(len(y)), y).derivative()
    return quad(lambda x: np.hypot(1, slope(x)), 0, 1)[0]


def normals(*sizes):
    return lambda rng: [rng.normal(size=size) for size in sizes]


PROGRAMS = {
    "fit_minimize": (fit_minimize, estimation.make_fit_bfgs, 1e-2),
    "t2_curve_fit": (solvers.fit_decay, solvers.make_decay, 1e-3),
    "bounded": (solvers.fit_bounded_decay, solvers.make_decay, 1e-3),
    "scipy_rotation": (scipy_rotation, normals(4, 3, 3), 1e-12),
    "scipy_ivp": (scipy_ivp, mechanics.make_rk45, 1e-9),
    "kepler_brentq": (kepler_brentq, mechanics.make_kepler, 1e-12),
    "arc_length": (arc_length, normals(5), 1e-8),
}


@table(PROGRAMS, [("cuda-host", "kepler_brentq")])
def test_a_program_equals_the_loop(engine, name):
    f, make, tol = PROGRAMS[name]
    engine.assert_matches_loop(f, *columns(make, 12), tol=tol)


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_compiles_for_cuda(name):
    f, make, _ = PROGRAMS[name]
    batches = map(Batched.from_list, columns(make, 2))
    assert_compiles_for_cuda(f, *batches)


@pytest.mark.slow
def test_the_benchmark_runs(capsys):
    solvers.main(["--scale", "0.001", "--rounds", "1"])
    assert len(capsys.readouterr().out.splitlines()) == 2 + len(solvers.WORKLOADS)
