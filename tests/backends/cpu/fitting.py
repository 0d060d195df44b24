"""Writes the vector functions' polynomials: `python -m tests.backends.cpu.fitting`.

Each interpolates its function at Chebyshev's points, which is nearly the best fit.
"""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np

PATH = Path(__file__).parents[3] / "batchify/_backends/cpu/vector_math/coefficients.py"
HEADER = '''"""Polynomials by name and by the bits of their floats, lowest power first.

Written by `python -m tests.backends.cpu.fitting`, which says what each approximates.
"""

# fmt: off
COEFFICIENTS: dict[tuple[str, int], tuple[float, ...]] = {
'''


class Fit(NamedTuple):
    function: Callable
    start: float
    stop: float
    terms: dict[int, int]  # By the bits of a float.


def in_square(function, stop, terms):
    """An even function of x up to `stop`, as a polynomial in x * x."""
    return Fit(lambda z: function(mp.sqrt(z)), 0, stop**2, terms)


def around_zero(function, radius, terms):
    """A little off centre, so that no point falls where the formula is 0 / 0."""
    return Fit(function, -radius, radius * (1 + 1e-9), terms)


def scaled_erfc(t):
    x = 3 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1


def stirling(inverse):
    x = 1 / inverse
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def lgamma(t):
    return (mp.loggamma(2 + t) / t - (1 - mp.euler)) / t


def logarithm(divisor):
    def tail(divided):
        s = divided * divisor
        return 2 * (mp.atanh(s) / s - 1) / divided**2

    return in_square(tail, LOG / divisor, {32: 3, 64: 7})


def long_log(u):
    return (2 * mp.atanh(u / 2) - u - u**3 / 12) / u**5


# The largest reduced arguments, with room for a quotient rounded the wrong way.
EXP, LOG, ANGLE, TANGENT = 0.3467, 0.1716, 0.795, 0.4143
FITS = {
    "exp": around_zero(lambda r: (mp.expm1(r) - r) / r**2, EXP, {32: 6, 64: 11}),
    "exp2": around_zero(lambda r: (2**r - 1) / r, 0.5, {32: 6, 64: 12}),
    "sinh": in_square(lambda r: (mp.sinh(r) - r) / r**3, EXP, {32: 3, 64: 5}),
    "cosh": in_square(lambda r: (mp.cosh(r) - 1) / r**2, EXP, {32: 3, 64: 6}),
    "log": logarithm(1),
    "log2": logarithm(mp.ln2),
    "log10": logarithm(mp.ln10),
    "long_log": in_square(long_log, 2 * LOG, {32: 3, 64: 8}),
    "cbrt": around_zero(lambda e: mp.cbrt(1 + e) ** -2, 0.11, {32: 4, 64: 6}),
    "sin": in_square(lambda r: (mp.sin(r) - r) / r**3, ANGLE, {32: 4, 64: 7}),
    "cos": in_square(
        lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4, ANGLE, {32: 3, 64: 6}
    ),
    "atan": in_square(lambda r: (mp.atan(r) - r) / r**3, TANGENT, {32: 5, 64: 11}),
    "asin": in_square(lambda s: (mp.asin(s) - s) / s**3, 0.5, {32: 6, 64: 13}),
    "erf": in_square(lambda x: mp.erf(x) / x - 1, 1, {32: 7, 64: 13}),
    "erfc": Fit(scaled_erfc, -5 / 7, 25 / 31, {32: 11, 64: 23}),
    "lgamma": around_zero(lgamma, 0.5, {32: 9, 64: 19}),
    "stirling": in_square(stirling, 1 / 8, {32: 2, 64: 6}),
}


def source():
    lines = []
    for name, (function, start, stop, terms) in FITS.items():
        for bits, count in terms.items():
            with mp.workdps(80):
                fitted = mp.chebyfit(function, [start, stop], count)[::-1]
            rounded = np.array([float(value) for value in fitted], f"float{bits}")
            numbers = textwrap.wrap(" ".join(f"{value!s}," for value in rounded), 80)
            lines += f'    ("{name}", {bits}): (', *(8 * " " + row for row in numbers)
            lines.append("    ),")
    return HEADER + "\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    PATH.write_text(source(), "utf-8")
