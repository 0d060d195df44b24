import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.library.linalg.matrices import gaussian
from tests.support import to_numpy

FUNCTIONS = [np.sqrt, np.exp, np.log, np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh]


def grid(parts, dtype):
    z = np.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = np.meshgrid(parts, parts)
    return z.ravel()


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_functions_across_the_plane(engine, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    sizes = [0, info.smallest_subnormal, 1e-20, 0.6, 1, 2, 30, np.log(info.max) + 0.3]
    sizes += [info.max, np.inf, np.nan]
    if os.name == "nt":  # NumPy itself underflows and overflows too soon there.
        sizes = [0, 1e-20, 0.6, 1, 2, 30]
    z = np.concatenate(
        [grid(sizes + [-x for x in sizes], dtype), 3 * gaussian(rng, dtype, 200)],
        dtype=dtype,
    )
    results = engine.batched(lambda z: tuple(f(z) for f in FUNCTIONS))(engine.wrap(z))
    for f, result in zip(FUNCTIONS, results, strict=True):
        with np.errstate(all="ignore"):
            ours, expected = to_numpy(result.arrays), f(z)
            size = np.abs(expected.astype(np.complex128) / 4)
        for part in (np.real, np.imag):
            got, wanted = part(ours), part(expected)
            # C99 leaves open the sign of an infinity that stands beside a NaN.
            signed = ~np.isnan(expected) & ~np.isnan(z)
            got, wanted = (np.where(signed, x, np.abs(x)) for x in (got, wanted))
            finite = np.isfinite(wanted)
            assert_array_equal(got[~finite], wanted[~finite], f.__name__)
            error = np.abs(got[finite] - wanted[finite])
            scale = np.where(np.isfinite(size), size, np.abs(wanted))[finite]
            allowed = 32 * info.eps * scale + info.smallest_normal
            assert (error <= allowed).all(), (
                f.__name__,
                z[finite][~(error <= allowed)],
            )
            zeros = (wanted == 0) & np.isfinite(z)
            assert_array_equal(
                np.signbit(got[zeros]), np.signbit(wanted[zeros]), f.__name__
            )


def test_powers(engine):
    bases = np.array([1j, -2, 0, 0.5 - 1.5j, 1 + 1j])
    exponents = np.array([0, 1, 2, 7, -3, 99, 100, 0.5, -1.5, 2 - 1j, -1 + 1j])
    base, exponent = (x.ravel() for x in np.meshgrid(bases, exponents))
    general, cube = engine.batched(lambda a, b: (a**b, a**3))(
        engine.wrap(base), engine.wrap(exponent)
    )
    with np.errstate(all="ignore"):
        assert_allclose(to_numpy(general.arrays), base**exponent, rtol=1e-13)
    assert_array_equal(to_numpy(cube.arrays), base * base * base)
