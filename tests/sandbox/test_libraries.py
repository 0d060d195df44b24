"""Functions of published libraries, batched unchanged."""

import importlib

import numpy as np
import pytest

from tests.cases import libraries
from tests.cases.libraries import CASES, normals, number, pose, rotation, screws, unit
from tests.support import ENGINES, Each, columns

HEAVY = {
    "modern_robotics.IKinBody",
    "modern_robotics.MassMatrix",
    "modern_robotics.JacobianSpace",
}


def arguments(make, count):
    return [c[0] if type(c[0]) in (int, str) else c for c in columns(make, count)]


def compare(engine, f, make, **options):
    # Where paths give a Python number and a NumPy scalar, a batch holds one kind.
    engine.assert_matches_loop(
        f, *arguments(make, 24), exact_types=False, tol=1e-9, **options
    )


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in HEAVY)) for name in CASES],
)
def test_sampled_function_matches_the_loop(engine, name):
    load, make = CASES[name]
    f = load()
    if name == "transforms3d.mat2axangle":  # Both change sign with an eigenvector.
        compare(engine, lambda m: np.multiply(*f(m)), make)
    else:
        compare(engine, f, make)


def dynamics(rng):
    q, frames, inertias, axes = libraries.mass_matrix(rng)
    rates = rng.normal(size=(3, 3))
    return q, *rates, rng.normal(size=6), frames, inertias, axes


def angles(rng):
    return tuple(rng.uniform(-3, 3, 3))


FURTHER = {
    "colorsys": {"hsv_to_rgb": lambda r: tuple(r.random(3))},
    "statistics": {"fmean": normals((4,)), "median": normals((3,))},
    "scipy.spatial.distance": {"cosine": normals((3,), (3,))},
    "modern_robotics": {
        "Normalize": normals((3,)),
        "AxisAng3": normals((3,)),
        "AxisAng6": lambda r: (screws(r, 1)[:, 0] * 2,),
        "MatrixExp3": lambda r: (libraries.hat(libraries.rotvec(r)),),
        "TransInv": lambda r: (pose(r),),
        "ScrewToAxis": lambda r: (r.normal(size=3), unit(r), number(r, 0, 1)),
        "ProjectToSE3": lambda r: (pose(r) + 0.05 * r.normal(size=(4, 4)),),
        "DistanceToSO3": normals((3, 3)),
        "DistanceToSE3": normals((4, 4)),
        "TestIfSO3": lambda r: (rotation(r) * r.choice([1, -1, 2]),),
        "FKinBody": lambda r: (pose(r), screws(r, 3), libraries.joints(r, 3)),
        "JacobianBody": lambda r: (screws(r, 3), libraries.joints(r, 3)),
        "InverseDynamics": dynamics,
        "EulerStep": lambda r: (*normals((3,), (3,), (3,))(r), number(r, 0, 1)),
        "JointTrajectory": lambda r: (*normals((3,), (3,))(r), number(r, 1, 2), 4, 5),
        "CartesianTrajectory": lambda r: (pose(r), pose(r), number(r, 1, 2), 3, 3),
    },
    "transforms3d.quaternions": {
        "fillpositive": lambda r: (unit(r) * r.uniform(0, 0.99),),
        "qinverse": normals((4,)),
        "qisunit": lambda r: (unit(r, 4) * r.choice([1, 2]),),
        "qexp": lambda r: (libraries.any_quaternion(r),),
        "qlog": lambda r: (r.normal(size=4),),
        "qpow": lambda r: (r.normal(size=4), number(r, 0, 2)),
        "axangle2quat": lambda r: (r.normal(size=3), number(r, -3, 3)),
        "nearly_equivalent": lambda r: (q := unit(r, 4), q * r.choice([1, -1, 2])),
    },
    "transforms3d.euler": {
        "euler2quat": lambda r: (*angles(r), "rzxz"),
        "quat2euler": lambda r: (unit(r, 4), "szyx"),
        "euler2axangle": angles,
        "axangle2euler": lambda r: (r.normal(size=3), number(r, -3, 3)),
    },
    "transforms3d.taitbryan": {"euler2mat": angles, "mat2euler": libraries.gimbal},
    "transforms3d.affines": {
        "compose": normals((3,), (3, 3), (3,), (3,)),
        "decompose": libraries.affine,
    },
    "transforms3d.axangles": {
        "axangle2aff": lambda r: (unit(r), number(r, -3, 3), r.normal(size=3))
    },
    "transforms3d.reflections": {"rfnorm2aff": normals((3,), (3,))},
    "transforms3d.shears": {"striu2mat": normals((3,))},
    "transforms3d.zooms": {
        "zfdir2aff": lambda r: (number(r, 1, 2), *normals((3,), (3,))(r))
    },
    "filterpy.kalman": {
        "update_steadystate": normals((4,), (2,), (4, 2), (2, 4)),
        "predict_steadystate": normals((4,), (4, 4)),
    },
    "filterpy.stats": {
        "gaussian": lambda r: (number(r, -1, 1), number(r, -1, 1), number(r, 1, 2)),
        "mul_pdf": lambda r: tuple(r.uniform(0.5, 2, 4)),
    },
    "filterpy.common": {
        "Q_continuous_white_noise": lambda r: (
            3,
            number(r, 0.1, 1),
            number(r, 1, 2),
            2,
        ),
        "outer_product_sum": normals((5, 3)),
    },
}


further = pytest.mark.parametrize(
    ("module", "name"), [(m, name) for m, names in FURTHER.items() for name in names]
)


def compare_further(engine, module, name):
    compare(
        engine, getattr(importlib.import_module(module), name), FURTHER[module][name]
    )


@further
def test_further_function_is_traced_rightly(module, name):
    compare_further(ENGINES[0], module, name)


@further
@pytest.mark.slow
def test_further_function_on_every_engine(engine, module, name):
    compare_further(engine, module, name)


def test_a_filter_object_made_inside_the_function(real_engine):
    from filterpy.kalman import KalmanFilter

    def run(zs, noise):
        kalman = KalmanFilter(dim_x=2, dim_z=1)
        kalman.F = np.array([[1.0, 1.0], [0.0, 1.0]])
        kalman.H = np.array([[1.0, 0.0]])
        kalman.R *= noise
        for z in zs:
            kalman.predict()
            kalman.update(z)
        return kalman.x, kalman.P

    compare(real_engine, run, lambda r: (r.normal(size=3), number(r, 1, 2)))


def test_an_unscented_filter_with_callbacks(real_engine):
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    points = MerweScaledSigmaPoints(2, alpha=0.5, beta=2.0, kappa=1.0)

    def run(x, z):
        ukf = UnscentedKalmanFilter(
            2, 1, 0.1, lambda s: s[:1] ** 2, lambda s, dt: s + dt * np.sin(s), points
        )
        ukf.x = x
        ukf.predict()
        ukf.update(z)
        return ukf.x, ukf.P

    compare(real_engine, run, normals((2,), (1,)))


def test_a_librarys_own_error_fails_only_its_items(real_engine):
    from transforms3d.quaternions import fillpositive

    vectors = Each([np.full(3, 0.1), np.ones(3), np.zeros(3)])
    real_engine.assert_matches_loop(fillpositive, vectors, fails=True)
