"""Functions of python-control."""

import control as ct
import numpy as np

from tests.cases.packages.inputs import normal, spd, stable
from tests.cases.published import args

I3, I1 = np.eye(3), np.eye(1)
plant = args(stable(3), normal(3, 1))
CASES = dict(  # noqa: C408
    lqr=(lambda A, B: ct.lqr(A, B, I3, I1)[:2], plant),
    ctrb=(ct.ctrb, plant),
    lyap=(ct.lyap, args(stable(3), spd(3))),
    c2d=(lambda A, B: ct.ssdata(ct.c2d(ct.ss(A, B, I3, 0), 0.1))[:2], plant),
    tf_feedback_response=(
        lambda k, zeta: ct.feedback(ct.tf([k], [1, zeta, 1]))(2j),
        args((0.5, 10), (0.1, 2)),
    ),
)
