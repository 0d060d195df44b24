"""Functions of ahrs."""

import ahrs
import ahrs.filters as af
import numpy as np
from ahrs.common.orientation import ecompass

from tests.cases.packages.inputs import quat, rot
from tests.cases.published import args

MAG = np.array([20.0, 2.0, 44.0])


def imu(r):
    R = rot(r)
    acc = R @ np.array([0, 0, 9.81]) + 0.05 * r.normal(size=3)
    return quat(r), 0.3 * r.normal(size=3), acc, R @ MAG + 0.3 * r.normal(size=3)


def imu6(r):
    return imu(r)[:3]


def acc_mag(r):
    return imu(r)[2:]


MADGWICK, QUEST = af.Madgwick(), af.QUEST(magnetic_dip=60.0)
DAVENPORT, TILT = af.Davenport(magnetic_dip=60.0), af.Tilt()
CASES = dict(  # noqa: C408
    Madgwick_updateIMU=(MADGWICK.updateIMU, imu6),
    Madgwick_updateMARG=(MADGWICK.updateMARG, imu),
    Mahony_updateIMU=(lambda q, g, a: af.Mahony().updateIMU(q, g, a), imu6),
    EKF_update=(lambda q, g, a: af.EKF(magnetic_ref=60.0).update(q, g, a), imu6),
    QUEST_estimate=(QUEST.estimate, acc_mag),
    Davenport_estimate=(DAVENPORT.estimate, acc_mag),
    Tilt_estimate=(TILT.estimate, acc_mag),
    ecompass=(ecompass, acc_mag),
    Quaternion_to_angles=(lambda q: ahrs.Quaternion(q).to_angles(), args(quat)),
)
