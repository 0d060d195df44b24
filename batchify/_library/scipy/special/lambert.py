"""Lambert's W by Halley's method.

See Corless, Gonnet, Hare, Jeffrey and Knuth, "On the Lambert W function" (1996).
"""

import math
from typing import Any

import numpy as np

from batchify._ir import attainable
from batchify._library.derivatives import with_rule
from batchify._library.iteration import iterate
from batchify._tracing import cast, implements


@implements("scipy.special.lambertw")
def lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    z = cast(z, np.complex128)
    value = _solve(z, cast(k, np.int64), tol)[()]
    # w / z is exp(-w), which has no pole at 0.
    return with_rule(value, [z], lambda w, dz: np.exp(-w) / (1 + w) * dz)


def _solve(z: Any, branch: Any, tol: Any) -> Any:
    """The complex `w` on that branch for which ``w * exp(w)`` is `z`."""

    def improve(_: Any, w: Any) -> tuple[Any, Any]:
        # The residual, divided by exp(w). In two halves that does not overflow.
        half = np.exp(-0.5 * w)
        residual = w - z * half * half
        step = residual / (w + 1 - (w + 2) * residual / (2 * w + 2))
        # Near the branch point the steps end as noise, when the residual is rounding.
        is_noise = abs(residual) <= attainable(4e-16, 2) * abs(w)
        return (abs(step) > attainable(tol, 4) * abs(w)) & ~is_noise, w - step

    w = _first_guess(z, branch)
    is_open, w = iterate(improve, 100, (z != 0) & np.isfinite(z) & (w != -1), w)
    at_zero = np.where(branch == 0, z, -np.inf)
    at_infinity = np.inf + 1j * (np.angle(z) + 2 * math.pi * branch)
    w = np.where(z == 0, at_zero, np.where(np.isinf(z), at_infinity, w))
    return np.where(is_open | np.isnan(z), complex(np.nan, np.nan), w)


def _first_guess(z: Any, branch: Any) -> Any:
    x, y = z.real, z.imag
    log = np.log(z) + 2j * math.pi * branch
    guess = log - np.log(log)
    # Winitzki's approximation, where the logarithm is too small for the one above.
    shifted = np.log(1 + z)
    near_zero = shifted * (1 - np.log(1 + shifted) / (2 + shifted))
    is_near = (abs(z) < 3) & (x > -0.2 - 2.5 * abs(y)) & (abs(1 + z) > 0.7)
    guess = np.where((branch == 0) & is_near, near_zero, guess)
    # Three branches meet at -1/e, where W is a series in a square root.
    is_below = np.signbit(y)
    meets = (branch == 0) | (branch == np.where(is_below, 1, -1))
    angle = np.arctan2(y, x + 1 / math.e)
    root = np.sqrt(2 * abs(math.e * z + 1)) * np.exp(0.5j * angle)
    root = np.where(branch == 0, root, -root)
    series = -1 + root * (1 - root / 3)
    reach = np.where(branch == 0, np.where(is_near, 0.3, 1.2), 0.3)
    guess = np.where(meets & (abs(z + 1 / math.e) < reach), series, guess)
    # Between -1/e and 0 the branch -1 is real, and so must its guess be.
    is_real = (branch == -1) & (y == 0) & (x < 0) & (x > -1 / math.e)
    real = np.where(
        x < -0.2, -1 - abs(root) * (1 + abs(root) / 3), log.real - np.log(-log.real)
    )
    return np.where(is_real, real, guess)
