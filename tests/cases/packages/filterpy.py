"""Functions of filterpy."""

import filterpy.discrete_bayes as fdb
import filterpy.gh as fgh
import filterpy.kalman as fk
import filterpy.monte_carlo as fmc
import filterpy.stats as fs
import numpy as np

from tests.cases.packages.inputs import box, normal, simplex, spd, vec
from tests.cases.published import args

F4 = np.eye(4) + 0.1 * np.eye(4, k=2)
H4, Q4, R2 = np.eye(2, 4), 0.01 * np.eye(4), 0.5 * np.eye(2)


def fill(f, x, P, q=1.0):
    f.x, f.P, f.F, f.H, f.Q, f.R = x.copy(), P.copy(), F4, H4, q * Q4, R2
    return f


def step(f, z, *more):
    f.predict()
    f.update(z, *more)
    return f.x, f.P


def kf_likelihood(x, P, z):
    f = fill(fk.KalmanFilter(4, 2), x, P)
    step(f, z)
    return f.log_likelihood


def move(x, dt):
    return F4 @ x


def radar(x):
    return np.array([np.hypot(x[0], x[1]), np.arctan2(x[1], x[0])])


def radar_jacobian(x):
    d2 = x[0] ** 2 + x[1] ** 2
    d = np.sqrt(d2)
    return np.array([[x[0] / d, x[1] / d, 0, 0], [-x[1] / d2, x[0] / d2, 0, 0]])


def ukf(x, P, z):
    points = fk.MerweScaledSigmaPoints(4, alpha=0.1, beta=2.0, kappa=-1.0)
    return step(fill(fk.UnscentedKalmanFilter(4, 2, 0.1, radar, move, points), x, P), z)


def imm(x, P, z):
    bank = [fill(fk.KalmanFilter(4, 2), x, P, q) for q in (1.0, 50.0)]
    switch = np.array([[0.97, 0.03], [0.05, 0.95]])
    return step(fk.IMMEstimator(bank, np.array([0.5, 0.5]), switch), z)


def seen(r):
    x = r.uniform(5, 20, 4)
    return x, spd(4)(r), radar(x) + 0.05 * r.normal(size=2)


track = args(normal(4), spd(4), normal(2))
KERNEL = np.array([0.1, 0.8, 0.1])
CASES = dict(  # noqa: C408
    KalmanFilter_step=(
        lambda x, P, z: step(fill(fk.KalmanFilter(4, 2), x, P), z),
        track,
    ),
    KalmanFilter_log_likelihood=(kf_likelihood, track),
    KalmanFilter_batch_filter=(
        lambda x, P, zs: fill(fk.KalmanFilter(4, 2), x, P).batch_filter(zs)[:2],
        args(normal(4), spd(4), normal(20, 2)),
    ),
    ExtendedKalmanFilter_step=(
        lambda x, P, z: step(
            fill(fk.ExtendedKalmanFilter(4, 2), x, P), z, radar_jacobian, radar
        ),
        seen,
    ),
    UnscentedKalmanFilter_step=(ukf, seen),
    SquareRootKalmanFilter_step=(
        lambda x, P, z: step(fill(fk.SquareRootKalmanFilter(4, 2), x, P), z),
        track,
    ),
    IMMEstimator_step=(imm, track),
    GHFilter_update=(
        lambda x, dx, z: fgh.GHFilter(x, dx, 1.0, 0.6, 0.1).update(z),
        args((-5, 5), (-1, 1), (-5, 5)),
    ),
    systematic_resample=(fmc.systematic_resample, args(simplex(16))),
    discrete_bayes_step=(
        lambda prior, like: fdb.update(like, fdb.predict(prior, 1, KERNEL)),
        args(simplex(10), box(0.1, 1, 10)),
    ),
    multivariate_gaussian=(fs.multivariate_gaussian, args(vec, vec, spd(3))),
    covariance_ellipse=(fs.covariance_ellipse, args(spd(2))),
)
