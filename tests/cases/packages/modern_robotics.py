"""Functions of modern_robotics."""

import modern_robotics as mr
import numpy as np

from tests.cases.packages.inputs import box, noisy, normal, pose, unit, vec
from tests.cases.published import args

_r = np.random.default_rng(1)


def _screws(n):
    w = np.array([unit(3)(_r) for _ in range(n)])
    return np.hstack([w, np.cross(_r.normal(size=(n, 3)), w)]).T.copy()


S6, S3, HOME = _screws(6), _screws(3), pose(_r)
LINKS = np.stack([pose(_r) for _ in range(4)])
INERTIAS = np.stack([np.diag(_r.uniform(0.5, 2, 6)) for _ in range(3)])
G, FTIP = np.array([0, 0, -9.81]), np.zeros(6)


def ik_target(r):
    while True:
        q = r.uniform(-1.5, 1.5, 6)
        if np.linalg.cond(mr.JacobianSpace(S6, q)) < 40:
            return mr.FKinSpace(HOME, S6, q), q + 0.05 * r.normal(size=6)


CASES = dict(  # noqa: C408
    FKinBody=(lambda q: mr.FKinBody(HOME, S6, q), args(box(-3, 3, 6))),
    JacobianBody=(lambda q: mr.JacobianBody(S6, q), args(box(-3, 3, 6))),
    IKinSpace=(lambda T, q: mr.IKinSpace(S6, HOME, T, q, 1e-4, 1e-4), ik_target),
    InverseDynamics=(
        lambda q, v, a: mr.InverseDynamics(q, v, a, G, FTIP, LINKS, INERTIAS, S3),
        args(vec, vec, vec),
    ),
    ForwardDynamics=(
        lambda q, v, t: mr.ForwardDynamics(q, v, t, G, FTIP, LINKS, INERTIAS, S3),
        args(vec, vec, vec),
    ),
    ComputedTorque=(
        lambda q, v, e, qd, vd, ad: mr.ComputedTorque(
            q, v, e, G, LINKS, INERTIAS, S3, qd, vd, ad, 1.3, 1.2, 1.1
        ),
        args(*[vec] * 6),
    ),
    JointTrajectory=(
        lambda a, b, T: mr.JointTrajectory(a, b, T, 10, 5),
        args(normal(6), normal(6), (1, 5)),
    ),
    ScrewTrajectory=(
        lambda a, b: mr.ScrewTrajectory(a, b, 5.0, 5, 3),
        args(pose, pose),
    ),
    DistanceToSE3=(mr.DistanceToSE3, args(noisy(pose, 0.05))),
)
