"""Every ufunc and cast on every dtype, at the values where emitters go wrong."""

import contextlib
import os

import numpy as np
import pytest

from batchify._ir import NUMPY_DTYPES
from batchify._tracing import registered
from tests.support import to_numpy
from tests.support.halves import HALVES, finfo, kind, widened

ALL_DTYPES = sorted({*NUMPY_DTYPES, *HALVES}, key=lambda d: (d.kind, d.itemsize))
UFUNCS = [
    ufunc
    for name in sorted(registered())
    if name.count(".") == 1
    and isinstance(ufunc := getattr(np, name.removeprefix("numpy."), None), np.ufunc)
    and ufunc.signature is None
]
EXACT = """
add subtract multiply divide negative positive absolute fabs sqrt square reciprocal sign
floor ceil trunc rint fmod remainder copysign nextafter spacing modf frexp ldexp
minimum maximum fmin fmax heaviside conjugate
""".split()  # noqa: SIM905
ZERO_OF_EITHER_SIGN = (np.minimum, np.maximum, np.fmin, np.fmax)
ULPS = 8


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        values = {
            0,
            1,
            2,
            3,
            7,
            bits - 1,
            bits,
            bits + 1,
            100,
            high - 1,
            high,
            low,
            low + 1,
        }
        return np.array(sorted(values | ({-1, -2, -7} if low else set())), dtype)
    if dtype.kind == "c":
        parts = np.array([0.0, -0.0, 0.5, -1.25, 3.0])
        values = np.empty((5, 5), dtype)
        values.real, values.imag = parts[:, None], parts
        return values.ravel()
    limits = finfo(dtype)
    sizes = [
        0,
        limits.smallest_subnormal,
        limits.tiny,
        1e-9,
        0.3,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
    ]
    sizes += [80, 1e9, limits.max, np.inf]
    with np.errstate(over="ignore"):
        return np.array([*sizes, *(-np.array(sizes, float)), np.nan], dtype)


def apply(ufunc, a, b):
    if ufunc is np.ldexp:
        exponent = np.nan_to_num(b.real.astype(float))  # It leaves a bfloat16 NaN.
        return ufunc(a, np.clip(exponent * 13.0, -3000, 3000).astype(np.int32))
    if ufunc is np.frexp and os.name == "nt":
        a = np.nan_to_num(a)  # C leaves their exponent open: 0 here, -1 on Windows.
    if ufunc is np.power and a.dtype.kind == "i":
        b = np.maximum(b, 0)  # A negative one fails the item.
    if ufunc is np.reciprocal and a.dtype.kind in "biu":
        a = a | True  # NumPy casts an infinity, which C leaves undefined.
    return ufunc(*(a, b)[: ufunc.nin])


def ufuncs_for(values):
    """Those that NumPy has for this dtype."""
    for ufunc in UFUNCS:
        with contextlib.suppress(TypeError), np.errstate(all="ignore"):
            apply(ufunc, values, values)
            yield ufunc


def differences(name, got, wanted, ulps, signed_zero=True):
    """A mask of the wrong elements."""
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
    if kind(wanted.dtype) not in "fc":
        return got != wanted
    if wanted.dtype.kind == "c":  # Only whether a complex result is finite is defined.
        allowed = 4 * ULPS * np.finfo(wanted.dtype).eps * np.maximum(abs(wanted), 1)
        return np.where(
            np.isfinite(wanted), ~(abs(got - wanted) <= allowed), np.isfinite(got)
        )
    ulps = min(ulps, 1) if wanted.dtype in HALVES else ulps
    # logaddexp cancels near zero, so its error is relative to its terms.
    size = np.maximum(abs(wanted), 1) if name.startswith("logaddexp") else wanted
    near = abs(got - wanted) <= ulps * abs(np.spacing(size / 2) * 2)
    same = (got == wanted) | near | (np.isnan(got) & np.isnan(wanted))
    flipped = (wanted == 0) & (got == 0) & (np.signbit(got) != np.signbit(wanted))
    return ~same | (flipped & signed_zero)


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_ufuncs(engine, dtype):
    values = edge_values(dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    ufuncs = list(ufuncs_for(values))

    def every_ufunc(a, b):
        return {ufunc.__name__: apply(ufunc, a, b) for ufunc in ufuncs}

    results = engine.batched(every_ufunc)(engine.wrap(a), engine.wrap(b)).arrays
    faults = []
    for ufunc in ufuncs:
        name = ufunc.__name__
        with np.errstate(all="ignore"):
            pairs = results[name], apply(ufunc, a, b)
            for got, wanted in zip(*pairs, strict=True) if ufunc.nout > 1 else [pairs]:
                got, ulps = (
                    to_numpy(got),
                    0 if name in EXACT and dtype.kind != "c" else ULPS,
                )
                wrong = differences(
                    name, got, wanted, ulps, ufunc not in ZERO_OF_EITHER_SIGN
                )
                faults += [
                    f"{name}({a[i]}, {b[i]}) gave {got[i]}, not {wanted[i]}"
                    for i in np.flatnonzero(wrong)[:3]
                ]
    assert not faults, "\n".join(faults)


def test_casts(engine):
    sources = {str(dtype): np.resize(edge_values(dtype), 40) for dtype in ALL_DTYPES}

    def cast(x, dtype):
        if x.dtype.kind == "c" and dtype.kind not in "bc":
            x = x.real
        if kind(x.dtype) == "f" and dtype.kind in "iu":  # C leaves the rest undefined.
            limits = np.iinfo(dtype)
            wide = x.astype(float)
            x = np.where((wide >= limits.min) & (wide < limits.max // 2), x, 0)
        return x.astype(dtype)

    def every_cast(item):
        return {
            f"{k} to {to}": cast(x, to) for k, x in item.items() for to in ALL_DTYPES
        }

    results = engine.batched(every_cast)(engine.wrap(sources)).arrays
    with np.errstate(all="ignore"):
        for name, wanted in every_cast(sources).items():
            got = to_numpy(results[name])
            assert got.dtype == wanted.dtype, name
            np.testing.assert_array_equal(widened(got), widened(wanted), name)


@pytest.mark.parametrize("zero_shape", [(), (1, 1)])
def test_a_product_with_a_single_zero_keeps_nan(engine, zero_shape):
    """The loop is no oracle here: NumPy's BLAS call skips a factor of zero."""

    def products(x, zero):
        return np.dot(x, zero), np.inner(zero, x), np.tensordot(x, zero, 0)

    columns = np.array([[[1], [np.inf], [np.nan]], [[-np.inf], [2], [3]]])
    zeros = np.zeros((2, *zero_shape))
    results = engine.batched(products)(engine.wrap(columns), engine.wrap(zeros))
    for got in results:
        np.testing.assert_array_equal(
            to_numpy(got.arrays).reshape(2, 3), [[0, np.nan, np.nan], [np.nan, 0, 0]]
        )
