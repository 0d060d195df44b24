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
