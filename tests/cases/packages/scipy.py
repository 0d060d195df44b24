"""Functions of SciPy."""

import numpy as np
import scipy.integrate as integ
import scipy.interpolate as interp
import scipy.linalg as sla
import scipy.optimize as opt
import scipy.signal as sig
import scipy.spatial.distance as dist
from scipy import special, stats
from scipy.spatial.transform import Rotation

from tests.cases.packages.inputs import normal, quat, spd, stable, vec
from tests.cases.published import args

I3, I1 = np.eye(3), np.eye(1)
plant = args(stable(3), normal(3, 1))
KNOTS, D31 = np.linspace(0, 1, 8), np.zeros((3, 1))
kepler = args((0.1, 6.1), (0, 0.8))
CASES = dict(  # noqa: C408
    distance_mahalanobis=(dist.mahalanobis, args(vec, vec, spd(3))),
    distance_cosine=(dist.cosine, args(normal(8), normal(8))),
    Rotation_quat_to_euler=(
        lambda q: Rotation.from_quat(q).as_euler("zyx"),
        args(quat),
    ),
    Rotation_rotvec_apply=(
        lambda w, v: Rotation.from_rotvec(w).apply(v),
        args(vec, vec),
    ),
    multivariate_normal_logpdf=(
        stats.multivariate_normal.logpdf,
        args(vec, vec, spd(3)),
    ),
    norm_cdf=(stats.norm.cdf, args((-3, 3), (-1, 1), (0.5, 2))),
    linregress=(
        lambda x, y: tuple(stats.linregress(x, y)),
        args(normal(12), normal(12)),
    ),
    brentq=(
        lambda M, e: opt.brentq(lambda E: E - e * np.sin(E) - M, 0, 2 * np.pi),
        kepler,
    ),
    newton=(
        lambda M, e: opt.newton(
            lambda E: E - e * np.sin(E) - M, M, lambda E: 1 - e * np.cos(E)
        ),
        kepler,
    ),
    curve_fit=(
        lambda y: opt.curve_fit(lambda t, a, k: a * np.exp(-k * t), KNOTS, y)[0],
        args(
            lambda r: 2 * np.exp(-r.uniform(0.5, 2) * KNOTS) + 0.01 * r.normal(size=8)
        ),
    ),
    solve_ivp=(
        lambda y0: integ.solve_ivp(lambda t, y: [y[1], -np.sin(y[0])], (0, 2), y0).y[
            :, -1
        ],
        args(normal(2)),
    ),
    quad=(
        lambda a, b: integ.quad(lambda t: np.exp(-a * t * t), 0, b)[0],
        args((0.5, 2), (0.5, 3)),
    ),
    simpson=(lambda y: integ.simpson(y, x=KNOTS), args(normal(8))),
    CubicSpline=(lambda y, t: interp.CubicSpline(KNOTS, y)(t), args(normal(8), (0, 1))),
    sqrtm=(sla.sqrtm, args(spd(3))),
    logm=(sla.logm, args(spd(3))),
    solve_discrete_are=(lambda A, B: sla.solve_discrete_are(0.5 * A, B, I3, I1), plant),
    cont2discrete=(lambda A, B: sig.cont2discrete((A, B, I3, D31), 0.1)[:2], plant),
    lfilter=(lambda x: sig.lfilter([0.2, 0.2], [1.0, -0.6], x), args(normal(32))),
    special_gammainc=(special.gammainc, args((0.5, 5), (0.1, 8))),
)
