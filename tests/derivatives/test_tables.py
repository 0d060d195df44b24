"""Every row of the NumPy and linear-algebra tables, in both modes."""

import numpy as np
import pytest

from tests.derivatives.oracle import (
    Probe,
    assert_match_differences,
    pulled_back,
    quick_on,
)
from tests.library.linalg import test_functions as linalg
from tests.library.numpy.items import ITEMS
from tests.library.numpy.rows import function_of, inputs_of
from tests.library.numpy.table import TABLES
from tests.support import ENGINES, slow

pytestmark = pytest.mark.filterwarnings("ignore:numpy.fix is deprecated")

REPLAY = ENGINES[0]
ROWS_PER_KERNEL = 12
# Differences step over the stairs of the first, and vanish in the rounding of the
# others. `tests/api/test_halves.py` has the derivatives of half precision.
OUT_OF_REACH = ("round(p, 9)", "1e300", "float16")
GROUPS = [
    pytest.param(rows[start : start + ROWS_PER_KERNEL], id=f"{name}-{start}")
    for name, rows in TABLES.items()
    for start in range(0, len(rows), ROWS_PER_KERNEL)
]


def in_double(x):
    is_single = isinstance(x, np.ndarray) and x.dtype.char in "fF"
    return x.astype(np.promote_types(x.dtype, float)) if is_single else x


def probe_of(row):
    f, names = function_of(row), sorted({"s", *inputs_of(row)})
    return Probe(
        lambda *values: f(dict(zip(names, values, strict=True))),
        *([in_double(item[name]) for item in ITEMS[:2]] for name in names),
        name=row,
        constant=[names.index("e")] if "e" in names else [],  # It sits on every kink.
    )


def probes_of(rows):
    return [probe_of(r) for r in rows if not any(text in r for text in OUT_OF_REACH)]


@pytest.mark.parametrize("rows", GROUPS)
def test_numpy_rows(rows):
    assert_match_differences(REPLAY, *probes_of(rows))


@pytest.mark.slow
@pytest.mark.parametrize("rows", GROUPS)
def test_numpy_rows_on_every_engine(engine, rows):
    assert_match_differences(engine, *probes_of(rows))


def _ufuncs(x, y, z):
    inside, wide = 0.9 * np.tanh(x), 1.5 + x * x
    names = "sin cos tan sinh cosh tanh exp exp2 expm1 arctan arcsinh square reciprocal"
    return [
        [getattr(np, name)(v) for name in names.split() for v in (x, z)],
        [
            f(v)
            for f in (np.log, np.log2, np.log10, np.log1p, np.sqrt)
            for v in (wide, z)
        ],
        [f(v) for f in (np.arcsin, np.arccos, np.arctanh) for v in (inside, z)],
        [np.arccosh(wide), np.arccosh(z), np.cbrt(x), np.deg2rad(x), np.modf(3 * x)],
        [f(x, y) for f in (np.arctan2, np.hypot, np.copysign, np.fmod, np.nextafter)],
        [f(x, y) for f in (np.logaddexp, np.logaddexp2, np.fmax, np.heaviside)],
        [np.ldexp(x, 3), np.frexp(x)],
    ]


@quick_on("replay")
def test_every_ufunc(engine):
    columns = ([item[name] for item in ITEMS[:3]] for name in "xyz")
    assert_match_differences(engine, Probe(_ufuncs, *columns))


@pytest.mark.slow
def test_second_derivatives_of_every_ufunc():
    columns = ([item[name] for item in ITEMS[:2]] for name in "xyz")
    assert_match_differences(REPLAY, Probe(pulled_back(_ufuncs), *columns))


def columns(dtype, stack=()):
    return [column[:2] for column in linalg.items(dtype, stack)]


LINEAR_ALGEBRA = [
    (linalg.numpy_solvers, "complex128", (2,)),
    (linalg.numpy_decompositions, "float64", ()),
    (linalg.numpy_decompositions, "complex128", (2,)),
    (linalg.norms, "complex128", (2,)),
    (linalg.scipy_solvers, "complex128", ()),
    (linalg.scipy_decompositions, "float64", ()),
    (linalg.the_rest, "complex128", ()),
    (linalg.special_functions, "float64", ()),
    slow(linalg.numpy_solvers, "float64", ()),
    slow(linalg.norms, "float64", ()),
    slow(linalg.scipy_solvers, "float64", ()),
    slow(linalg.scipy_decompositions, "complex128", ()),
    slow(linalg.the_rest, "float64", ()),
]


@pytest.mark.parametrize(("f", "dtype", "stack"), LINEAR_ALGEBRA)
def test_linear_algebra(f, dtype, stack):
    assert_match_differences(REPLAY, Probe(f, *columns(dtype, stack)))


@pytest.mark.slow
@pytest.mark.parametrize(("f", "dtype", "stack"), LINEAR_ALGEBRA)
def test_linear_algebra_on_every_engine(engine, f, dtype, stack):
    assert_match_differences(engine, Probe(f, *columns(dtype, stack)))


@pytest.mark.slow
@pytest.mark.parametrize(("f", "dtype", "stack"), LINEAR_ALGEBRA)
def test_second_derivatives_of_linear_algebra(f, dtype, stack):
    assert_match_differences(REPLAY, Probe(pulled_back(f), *columns(dtype, stack)))
