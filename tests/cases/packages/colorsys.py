"""Functions of colorsys."""

import colorsys

from tests.cases.published import args

U = (0, 1)
CASES = dict(  # noqa: C408
    rgb_to_hsv=(colorsys.rgb_to_hsv, args(U, U, U)),
    hsv_to_rgb=(colorsys.hsv_to_rgb, args(U, U, U)),
    hls_to_rgb=(colorsys.hls_to_rgb, args(U, U, U)),
)
