import itertools
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from batchify import Batched

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_update(run_python, device):
    output = run_python(EXAMPLES / "update.py", "--items", 1000, "--device", device)
    assert "All 1,000 items match the plain loop." in output


def test_the_nile_fit_finds_the_published_variances(run_python, device):
    output = run_python(EXAMPLES / "nile.py", "--device", device)
    noise, drift, best = map(float, re.findall(r": (-?[0-9.]+)$", output, re.MULTILINE))
    assert "1,000,000 models" in output
    assert noise == pytest.approx(15099, abs=10_000 / 999)
    assert drift == pytest.approx(1469.1, abs=2_500 / 999)
    assert best == pytest.approx(-632.5456, abs=1e-4)


def test_the_intervals_of_the_fits_hold_the_truth(run_python, device):
    output = run_python(EXAMPLES / "fit.py", "--series", 500, "--device", device)
    noise, drift, covered = map(
        float, re.findall(r": ([0-9.]+)$", output, re.MULTILINE)
    )
    assert (noise, drift) == pytest.approx((15099, 1469.1), rel=0.1)
    assert covered == pytest.approx(0.95, abs=0.03)


def test_the_smoother_beats_the_measurements(run_python, device):
    output = run_python(EXAMPLES / "smoother.py", "--tracks", 50, "--device", device)
    measured, smoothed = map(float, re.findall(r"error: ([0-9.]+)", output))
    assert smoothed < measured / 2


def test_the_smoother_agrees_with_statsmodels(engine):
    statespace = pytest.importorskip("statsmodels.tsa.statespace.kalman_smoother")
    example = runpy.run_path(str(EXAMPLES / "smoother.py"))
    model = example["TRACKING"]
    _, tracks = example["simulate"](9, np.random.default_rng(1))
    tracks += [np.ones((1, 2)), np.full((3, 2), np.nan)]
    batch = Batched.from_list(tracks, ragged=True, device=engine.device)
    results = engine.batched(example["smooth"])(model, batch)
    for track, means, covariances, total in zip(tracks, *results, strict=True):
        peer = statespace.KalmanSmoother(2, 4, tolerance=0, selection=np.eye(4))
        peer.bind(track)
        peer["transition"], peer["state_cov"] = model.F, model.Q
        peer["design"], peer["obs_cov"] = model.H, model.R
        peer.initialize_known(model.x0, model.P0)
        found = peer.smooth()
        assert means == pytest.approx(found.smoothed_state.T, abs=1e-8)
        assert covariances == pytest.approx(found.smoothed_state_cov.T, abs=1e-8)
        assert total == pytest.approx(found.llf, abs=1e-8)


def test_the_particle_filter_prefers_the_true_model(run_python, device):
    output = run_python(EXAMPLES / "particles.py", "--runs", 20, "--device", device)
    exact, linear, _, bent = map(float, re.findall(r": (-[0-9.]+)", output))
    assert linear == pytest.approx(exact, abs=0.7)
    assert bent < exact - 5


def test_the_particle_filter_is_unbiased_where_the_model_is_linear(real_engine):
    example = runpy.run_path(str(EXAMPLES / "particles.py"))
    rng, runs = np.random.default_rng(0), 2000
    series = example["simulate"](15, rng)
    f = real_engine.batched(example["log_likelihood"])
    logs = np.asarray(f(real_engine.wrap(np.zeros(runs)), series, rng, 64))
    ratios = np.exp(logs - example["exact_log_likelihood"](series))
    error = ratios.std() / np.sqrt(runs)
    assert 0 < error < 0.02
    assert ratios.mean() == pytest.approx(1, abs=4 * error)


def test_the_nile_likelihood(engine):
    nile = runpy.run_path(str(EXAMPLES / "nile.py"))
    f, flow = nile["log_likelihood"], nile["load_flow"]()
    assert (len(flow), flow[0], flow[-1]) == (100, 1120, 740)
    result = engine.batched(f)(engine.wrap(np.array([15099.0])), 1469.1, flow)
    assert isinstance(result, Batched)
    assert result[0] == pytest.approx(f(15099.0, 1469.1, flow), abs=1e-9)
    assert result[0] == pytest.approx(-632.5456, abs=1e-4)


@pytest.fixture(scope="module")
def beam():
    return runpy.run_path(str(EXAMPLES / "elasticity.py"))


def test_a_light_beam_bends_as_in_scikit_fem(beam, device):
    skfem = pytest.importorskip("skfem")
    from skfem.models.elasticity import linear_elasticity

    points, tetrahedra = beam["mesh"](2)
    mesh = skfem.MeshTet(points.T.copy(), tetrahedra.T.copy())
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTetP1()))
    stiffness = linear_elasticity(beam["LAMBDA"], beam["MU"]).assemble(basis)
    load = skfem.LinearForm(lambda v, _: -1e-8 * v[2]).assemble(basis)
    clamped = basis.get_dofs(lambda x: x[0] == 0)
    linear = skfem.solve(*skfem.condense(stiffness, load, D=clamped))
    got, _ = beam["solve"](2, 1e-8, device)
    assert got == pytest.approx(linear[basis.nodal_dofs].T, abs=1e-5 * abs(got).max())


def test_newton_converges_quadratically_for_a_heavy_beam(beam, device):
    displacement, norms = beam["solve"](2, 0.004, device)
    assert displacement[:, 2].min() < -0.5 and len(norms) < 10
    assert norms[-1] < 1e-3 * norms[-2]


def test_the_tracker_agrees_with_all_sequences_of_modes(device):
    example = runpy.run_path(str(EXAMPLES / "manoeuvres.py"))
    rng = np.random.default_rng(3)
    *_, zs = example["simulate"](5, rng)
    weights, means = np.zeros(3), np.zeros(4)
    for modes in itertools.product(range(3), repeat=len(zs)):
        p, weight = example["Particle"](0, example["START"], np.eye(4), 0.0), 1.0
        for mode, z in zip(modes, zs, strict=True):
            weight *= example["SWITCH"][p.mode, mode]
            p = example["kalman_step"](p, mode, z)
            weight *= np.exp(p.log_weight)
        weights[p.mode] += weight
        means += weight * p.mean
    total, found_modes, found_means = example["track"](zs, 100_000, rng, device)
    assert total == pytest.approx(np.log(weights.sum()), abs=0.05)
    assert found_modes[-1] == pytest.approx(weights / weights.sum(), abs=0.02)
    assert found_means[-1] == pytest.approx(means / weights.sum(), abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "printed"),
    [("elasticity", "tip sinks by 1."), ("manoeuvres", "found: 0.")],
)
def test_the_commands_that_accumulate(run_python, device, name, printed):
    assert printed in run_python(EXAMPLES / f"{name}.py", "--device", device)
