"""Derivatives of real programs, against those that were derived by hand."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from batchify import Batched, grad, hessian, jacobian
from batchify._ir import SCALAR_OPS
from batchify._ir.typing_rules import _RULES
from batchify._transforms.derivatives.rules import FLAT_OPS, RULES, STRUCTURAL_OPS
from benchmarks import derivatives as benchmark
from tests.derivatives.oracle import quick_on
from tests.support import assert_same
from tests.support.compiling import assert_compiles_for_cuda

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_every_primitive_is_in_exactly_one_table():
    assert sorted([*RULES, *FLAT_OPS, *STRUCTURAL_OPS]) == sorted(
        [*SCALAR_OPS, *_RULES]
    )


def neo_stress_tangent(f, lam=1.2, mu=0.8):
    g, log_j, eye = np.linalg.inv(f).T, np.log(np.linalg.det(f)), np.eye(3)
    tangent = (
        mu * np.einsum("ik,jl->ijkl", eye, eye)
        + (mu - lam * log_j) * np.einsum("il,kj->ijkl", g, g)
        + lam * np.einsum("ij,kl->ijkl", g, g)
    )
    return [mu * (f - g) + lam * log_j * g, tangent]


def test_the_stress_and_tangent_of_a_solid(engine):
    def f(x):
        return [grad(benchmark.neo_energy)(x), hessian(benchmark.neo_energy)(x)]

    (stack,) = benchmark.make_deformations(np.random.default_rng(0), 9)
    stack[0] = np.eye(3)
    got = engine.batched(f)(engine.wrap(stack))
    assert_same(got.to_list(), list(map(neo_stress_tangent, stack)))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@quick_on("replay")
def test_the_jacobian_of_a_robot_arm(engine, mode):
    mr = pytest.importorskip("modern_robotics")
    axes = np.array([[0, 0, 1], [0, 1, 0]] * 3, float)
    places = np.outer(np.cumsum([0.15, 0.2, 0.2, 0.2, 0.2, 0.08]), [0, 0, 1])
    screws = np.hstack([axes, -np.cross(axes, places)]).T.copy()
    home = mr.RpToTrans(np.eye(3), [0, 0, 1.1])
    angles = np.random.default_rng(0).uniform(0.3, 1.3, (5, 6))
    f = engine.batched(jacobian(mr.FKinSpace, 2, mode=mode))
    for q, slopes in zip(angles, f(home, screws, engine.wrap(angles)), strict=True):
        back = mr.TransInv(mr.FKinSpace(home, screws, q))
        twists = [mr.se3ToVec(slopes[..., i] @ back) for i in range(6)]
        assert_same(np.column_stack(twists), mr.JacobianSpace(screws, q))


@quick_on("fused")
def test_the_nile_likelihood_agrees_with_statsmodels(engine):
    api = pytest.importorskip("statsmodels.tsa.api")
    nile = runpy.run_path(str(EXAMPLES / "nile.py"))
    flow, variances = nile["load_flow"](), np.array([12_000.0, 2_000.0])

    def likelihood(variances):
        return nile["log_likelihood"](*variances, flow)

    def f(x):
        return grad(likelihood)(x), hessian(likelihood)(x)

    slope, curvature = (x[0] for x in engine.batched(f)(engine.pack([variances])))
    model = api.UnobservedComponents(flow, "local level", use_exact_diffuse=True)
    np.testing.assert_allclose(slope, model.score(variances), 1e-6)
    # statsmodels gives the Hessian for one observation.
    np.testing.assert_allclose(curvature, len(flow) * model.hessian(variances), 1e-5)


@quick_on("fused", "cuda-host")
def test_the_example_finds_the_published_variances(engine):
    fit = runpy.run_path(str(EXAMPLES / "fit.py"))["fit"]
    flow = runpy.run_path(str(EXAMPLES / "nile.py"))["load_flow"]()
    variances, _ = engine.batched(fit)(engine.pack([flow, 2 * flow]))
    np.testing.assert_allclose(
        variances.to_list(), np.outer([1, 4], [15099, 1469.1]), 1e-3
    )


def test_the_example_compiles_for_a_gpu():
    fit = runpy.run_path(str(EXAMPLES / "fit.py"))["fit"]
    series = Batched.from_list([np.ones(3), np.ones(4)], ragged=True)
    assert_compiles_for_cuda(fit, series)


def test_the_benchmark_runs(capsys):
    benchmark.main(["--scale", "0.001", "--rounds", "1", "--no-jax"])
    assert capsys.readouterr().out.count(" ns |") == len(benchmark.WORKLOADS)
