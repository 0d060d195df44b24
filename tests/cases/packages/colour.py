"""Functions of colour-science."""

import colour
import numpy as np

from tests.cases.packages.inputs import box
from tests.cases.published import args

rgb, xyz = box(0, 1, 3), box(0.15, 0.6, 3)
D65 = np.array([95.05, 100.0, 108.88])


def lab(r):
    return r.uniform([5, -80, -80], [95, 80, 80])


def ciecam02(XYZ):
    s = colour.XYZ_to_CIECAM02(XYZ, D65, 318.31, 20.0)
    return s.J, s.C, s.h


CASES = dict(  # noqa: C408
    sRGB_to_XYZ=(colour.sRGB_to_XYZ, args(rgb)),
    XYZ_to_Lab=(colour.XYZ_to_Lab, args(xyz)),
    XYZ_to_Oklab=(colour.XYZ_to_Oklab, args(xyz)),
    RGB_to_HSV=(colour.RGB_to_HSV, args(rgb)),
    delta_E=(colour.delta_E, args(lab, lab)),
    xy_to_CCT_McCamy=(
        lambda xy: colour.xy_to_CCT(xy, "McCamy 1992"),
        args(box(0.3, 0.42, 2)),
    ),
    XYZ_to_CIECAM02=(ciecam02, args(box(15, 60, 3))),
)
