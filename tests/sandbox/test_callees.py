"""A refusal names what the user called, and gives advice that fits it."""

import dataclasses
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import (
    fft,
    integrate,
    interpolate,
    linalg,
    optimize,
    signal,
    spatial,
    special,
)

from batchify import Batched, TraceError, batched

KNOTS = np.arange(4.0)
LINE = interpolate.interp1d(KNOTS, KNOTS**2)
TREE = spatial.KDTree(np.eye(4))
BATCH = Batched.from_arrays(np.random.default_rng(0).random((3, 4)))

CASES = [
    (lambda v: LINE(v), "scipy.interpolate.interp1d", "np.interp"),
    (
        lambda v: interpolate.interp1d(KNOTS, v)(1),
        "scipy.interpolate.interp1d",
        "interp",
    ),
    (lambda v: TREE.query(v), "scipy.spatial.KDTree.query", "np.argmin"),
    (
        lambda v: spatial.ConvexHull(v.reshape(2, 2)),
        "scipy.spatial.ConvexHull",
        "plain",
    ),
    (
        lambda v: spatial.distance.pdist(v[:, None]),
        "scipy.spatial.distance.pdist",
        "norm",
    ),
    (lambda v: optimize.fsolve(lambda x: x - v[0], 0), "scipy.optimize.fsolve", ""),
    (lambda v: optimize.leastsq(lambda x: x - v, 0), "scipy.optimize.leastsq", ""),
    (lambda v: optimize.linprog(v), "scipy.optimize.linprog", "plain NumPy"),
    (
        lambda v: integrate.odeint(lambda y, t: -y, v, KNOTS),
        "scipy.integrate.odeint",
        "",
    ),
    (lambda v: special.airy(v), "scipy.special.airy", "docs/functions.md"),
    (lambda v: fft.dct(v), "scipy.fft.dct", "np.fft"),
    (lambda v: signal.medfilt(v), "scipy.signal.medfilt", "sliding_window_view"),
    (lambda v: linalg.ldl(v * v[:, None]), "scipy.linalg.ldl", "plain NumPy"),
    (lambda v: np.polynomial.Polynomial(v)(2), "numpy.polynomial", "np.polyval"),
    (lambda v: math.ulp(v[0]), "math.ulp", "plain NumPy"),
    (signal.medfilt, "scipy.signal.medfilt", "np.pad"),
]


@pytest.mark.parametrize(("f", "name", "advice"), CASES, ids=[x[1] for x in CASES])
def test_an_unsupported_function_is_named(f, name, advice, capfd):
    with pytest.raises(TraceError) as caught:
        batched(f, engine="replay")(BATCH)
    cause, *_, fix = str(caught.value).splitlines()
    assert cause.startswith(name) and cause.endswith("cannot be batched.")
    assert advice in fix and "that you write to" not in fix
    assert f is signal.medfilt or "test_callees.py" in str(caught.value)
    assert capfd.readouterr().err == ""


def as_a_fraction(v):
    try:
        return float(Fraction(v[0]))
    except TypeError:
        return 0.0


@pytest.mark.parametrize("f", [lambda v: float(Fraction(v[0])), as_a_fraction])
def test_a_library_that_needs_a_real_float_is_refused_at_the_users_line(f):
    with pytest.raises(TraceError, match=r"test_callees.py.*Fraction\(v\[0\]\)"):
        batched(f, engine="replay")(BATCH)


def test_a_librarys_own_type_error_can_be_caught():
    def f(v):
        try:
            return len(dataclasses.fields(v[0]))
        except TypeError:
            return -1

    assert batched(f, engine="replay")(BATCH).to_list() == [-1] * 3


def test_a_compiled_package_is_named_at_the_users_line():
    pd = pytest.importorskip("pandas")
    with pytest.raises(TraceError, match=r"pandas\.Series cannot.*\n.*test_callees"):
        batched(lambda v: pd.Series(v).sum(), engine="replay")(BATCH)


def test_a_refusal_inside_a_callback_stays_the_users():
    def f(v):
        return optimize.fsolve(lambda x: np.setxor1d(v, x), 0.0)

    with pytest.raises(TraceError, match=r"numpy\.setxor1d"):
        batched(f, engine="replay")(BATCH)
