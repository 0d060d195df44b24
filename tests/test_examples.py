import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from batchify import Batched

EXAMPLES = Path(__file__).parents[1] / "examples"
# The package that gives each example its outside answer, and options for a short run.
CHECKED = {
    "smoother": ("statsmodels", "--tracks", 50),
    "manoeuvres": ("filterpy", "--particles", 2000),
    "fit": ("statsmodels", "--series", 500),
    "kinematics": ("modern_robotics", "--points", 40),
    "elasticity": ("skfem", "--cells", 2),
    "pendulums": ("scipy", "--points", 24),
}


def load(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def figures(output):
    """The numbers that end a line, after a colon."""
    return [float(x) for x in re.findall(r": (-?[0-9.]+)$", output, re.MULTILINE)]


@pytest.fixture
def run_checked(device, tmp_path, monkeypatch, capsys):
    """Runs an example with its check and its picture, and returns what it printed."""

    def run(name):
        peer, *size = CHECKED[name]
        pytest.importorskip(peer)
        plt = pytest.importorskip("matplotlib.pyplot")
        plt.switch_backend("agg")
        options = *size, "--device", device, "--check", "--picture", "picture.png"
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, options)])
        load(name)["main"]()
        plt.close("all")
        assert [path.name for path in tmp_path.iterdir()] == ["picture.png"]
        published = plt.imread(EXAMPLES / "pictures" / f"{name}.png")
        assert plt.imread("picture.png").shape[:2] == published.shape[:2]
        output = capsys.readouterr().out
        assert "agree with" in output
        return output

    return run


def test_the_index_lists_every_example():
    links = re.findall(r"\]\(([\w./]+)\)", (EXAMPLES / "README.md").read_text("utf-8"))
    files = [*EXAMPLES.glob("*.*"), *EXAMPLES.glob("pictures/*")]
    names = {path.relative_to(EXAMPLES).as_posix() for path in files}
    assert set(links) == names - {"README.md"}


def test_update(run_python, device):
    output = run_python(EXAMPLES / "update.py", "--items", 1000, "--device", device)
    assert "All 1,000 items match the plain loop." in output


def test_the_nile_fit_finds_the_published_variances(run_python, device):
    output = run_python(EXAMPLES / "nile.py", "--device", device)
    noise, drift, best = figures(output)
    assert "1,000,000 models" in output
    assert noise == pytest.approx(15099, abs=10_000 / 999)
    assert drift == pytest.approx(1469.1, abs=2_500 / 999)
    assert best == pytest.approx(-632.5456, abs=1e-4)


def test_the_nile_likelihood(engine):
    nile = load("nile")
    f, flow = nile["log_likelihood"], nile["load_flow"]()
    assert (len(flow), flow[0], flow[-1]) == (100, 1120, 740)
    result = engine.batched(f)(engine.wrap(np.array([15099.0])), 1469.1, flow)
    assert result[0] == pytest.approx(f(15099.0, 1469.1, flow), abs=1e-9)
    assert result[0] == pytest.approx(-632.5456, abs=1e-4)


def test_the_intervals_of_the_fits_hold_the_truth(run_checked):
    noise, drift, covered = figures(run_checked("fit"))
    assert (noise, drift) == pytest.approx((15099, 1469.1), rel=0.1)
    assert covered == pytest.approx(0.95, abs=0.03)


def test_the_smoother_beats_the_measurements(run_checked):
    measured, smoothed = figures(run_checked("smoother"))
    assert smoothed < measured / 2


def test_the_smoother_agrees_with_statsmodels(engine):
    pytest.importorskip("statsmodels")
    example = load("smoother")
    _, tracks = example["simulate"](9, np.random.default_rng(1))
    tracks += [np.ones((1, 2)), np.full((3, 2), np.nan)]
    batch = Batched.from_list(tracks, ragged=True, device=engine.device)
    results = engine.batched(example["smooth"])(example["TRACKING"], batch)
    example["check"](tracks, results)


def test_the_particle_filter_beats_the_measurements(run_checked):
    measured, filtered, modes_found = figures(run_checked("manoeuvres"))
    assert filtered < 0.8 * measured
    assert modes_found > 0.6


def test_the_arm_reaches_the_area_of_its_ring(run_checked):
    reached = re.search(r"reaches (\d+) of 1,600", run_checked("kinematics"))[1]
    ring, cell = np.pi * (1.6**2 - 0.4**2), (4 / 39) ** 2
    assert int(reached) * cell == pytest.approx(ring, rel=0.02)


def test_newton_converges_quadratically_for_a_heavy_beam(run_checked):
    output = run_checked("elasticity")
    norms = [float(x) for x in re.findall(r"residual (\S+)", output)]
    assert float(re.search(r"sinks by (\S+)", output)[1]) > 0.5
    assert len(norms) < 10
    assert norms[-1] < 1e-3 * norms[-2]


def test_about_half_of_the_pendulums_flip(run_checked):
    assert 250 < int(re.match(r"(\d+) of 576", run_checked("pendulums"))[1]) < 400


def test_the_pendulum_keeps_its_energy():
    """SciPy gets the example's own equations, so it cannot vouch for them."""
    step, state = load("pendulums")["runge_kutta"], np.array([2.0, -1.0, 0.0, 0.0])
    energies = []
    for _ in range(200):
        a, b, u, v = state = step(state)
        kinetic = u * u + v * v / 2 + u * v * np.cos(a - b)
        energies.append(kinetic - 2 * np.cos(a) - np.cos(b))
    assert np.ptp(energies) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", CHECKED)
def test_each_command_at_full_size_writes_nothing(run_python, tmp_path, device, name):
    pytest.importorskip(CHECKED[name][0])
    output = run_python(EXAMPLES / f"{name}.py", "--check", "--device", device)
    assert "agree with" in output
    assert not list(tmp_path.iterdir())
