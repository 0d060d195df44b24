"""Mistakes raise what NumPy raises, bad values fail their item, the rest is refused."""

import numpy as np
import pytest

from batchify import TraceError
from tests.library.numpy.rows import function_of, items_for
from tests.support import ENGINES, Each, assert_same, to_numpy
from tests.support.oracle import run_loop

REPLAY = ENGINES[0]

MISTAKES = """
x + v
M @ A
s @ x
np.dot(x, v)
np.einsum("ij,j", M, v)
np.concatenate([A, M])
np.stack([x, v])
np.array([x, v])
np.block([[A], [M]])
np.cross(x, y)
M.reshape(5)
M.sum(2)
M.transpose(0, 0)
x[:0].max()
x[4]
x[0, 0]
x[s]
x[[0, 7]]
x[v > 0]
x[1.0]
x[:s]
s[0]
list(np.asarray(s))
range(s)
bool(x)
float(x)
x & y
m - m
-m
I ** -1
i8 + 300
u8 + -1
s * [1, 2]
x.missing
p.sum()
np.sum(x, nonsense=1)
np.add(x, y, nonsense=1)
np.add(x, y, out=np.zeros(3))
np.sum(M, 0, out=np.zeros(3))
np.where(m, x)
np.where(m, x, v)
a = I.copy(); a += x; a
a = I.copy(); a /= 2; a
a = x.copy(); a += M; a
a = x.copy(); a *= 1j; a
a = x.copy(); a[0] = y; a
a = x.copy(); a[:2] = v; a
a = x.copy(); a[0] = 1j * p; a
a = i8.copy(); a[0] = 300; a
a = I.copy(); a[0] = np.nan; a
a = A.copy(); a.diagonal()[0] = 1; a
a = np.broadcast_to(x.copy(), (2, 4)); a += 1; a
a = x.copy(); a.imag = 1; a
a = x.copy(); a.setflags(write=False); a[0] = 1; a
""".strip().splitlines()

FAILURES = """
np.cov(A, aweights=np.full(3, max(p, 0)))
a = v.copy(); a[np.where(m)] = 0; a
v[2 * k]
v[I + 1]
v[u8[0] % 4]
np.arange(2)[k]
np.take(v, k + 2)
a = v.copy(); a[k - 1] = 0; a
a = v[2 * q]; s
2 ** k
i8 + 100 * q
u8 * q
np.int8(100 * q)
round(e[0])
a = I.copy(); a[0] = e[0]; a
a = i8.copy(); a[0] = 100 * k; a
np.array([e[0]], int)
np.choose(k, [x, y])
np.average(x[:2], weights=m[:2])
np.quantile(x, s)
np.nanargmax(e[:1])
np.unravel_index(k, (2, 2))
np.digitize(s, v)
np.asarray_chkfinite(e[:1])
np.bincount(I, minlength=3)
""".strip().splitlines()

REFUSALS = {
    "x[m]": r"length differs from item to item(.|\n)*np.where",
    "x[: abs(k)]": "length differs from item to item",
    "np.nonzero(m)": "length differs from item to item",
    "np.setxor1d(d, I)": r"shape of what numpy.setxor1d(.|\n)*np.unique",
    "np.unique(d, return_index=True)": "numpy.unique cannot be batched with",
    "np.bincount(d)": "minlength",
    "np.arange(s)": r"numpy.arange(.|\n)*np.linspace",
    "np.zeros(abs(k))": "differs from item to item",
    "np.repeat(x, abs(I))": "repeats of numpy.repeat differs",
    "M.sum(axis=k % 2)": "axis of numpy.sum differs",
    "np.i0(x)": r"numpy.i0 cannot be batched(.|\n)*docs/functions.md",
    "x.view(int)": "another dtype",
    "x.tobytes()": "memory",
    "x.strides": "attribute strides",
    "np.pad(x, 1, 'mean')": "mode='mean'",
    "np.pad(x, 1, 'reflect', reflect_type='odd')": "reflect_type",
    "np.histogram(x)": "edges that depend on the data",
    "np.linalg.inv(A.astype(np.float16))": r"float16(.|\n)*astype\(np.float32\)",
    "np.array(x, dtype=object)": "object",
    "pow(int(k), 5, 7)": "pow with a modulus",
    "x * np.ma.array([1, 2, 3, 4])": "masked array",
    "x[0] = 1; x": r"writes to the argument(.|\n)*copy",
    "x += 1; x": "writes to the argument",
    "a = np.asarray(A).T[0]; a *= 2; a": "writes to the argument",
    "x.sort(); x": "writes to the argument",
    "np.add(x, 1, out=y)": "writes to the argument",
    "np.fill_diagonal(A, 0); A": "writes to the argument",
}


@pytest.mark.parametrize("row", MISTAKES)
def test_a_mistake_raises_what_numpy_raises(row):
    f, items = function_of(row), items_for(row)
    expected = run_loop(f, [items])[0]
    assert isinstance(expected, Exception)
    public = next(c for c in type(expected).__mro__ if "._" not in c.__module__)
    with pytest.raises(public):
        REPLAY.batched(f)(REPLAY.pack(items))


@pytest.mark.parametrize("row", FAILURES)
def test_a_bad_value_fails_its_item_alone(row):
    REPLAY.assert_matches_loop(function_of(row), items_for(row), fails=True)


def test_indices_far_out_of_range_stay_inside_their_array(engine):
    def f(x, i):
        y = x.copy()
        y[i] = x[i] + x[[i, 0]].sum()
        return y

    indices = np.array([0, 2**62, -(2**63), 2, 2**63 - 1, -3, 3, -4])
    xs = np.arange(24.0).reshape(8, 3)
    function = engine.batched(f, on_error="mask")
    result, ok = function(engine.wrap(xs), engine.wrap(indices))
    assert np.flatnonzero(to_numpy(ok)).tolist() == [0, 3, 5]
    for item in (0, 3, 5):
        assert_same(result[item], f(xs[item], indices[item]))


@pytest.mark.parametrize(("row", "message"), REFUSALS.items(), ids=list(REFUSALS))
def test_a_refusal_names_the_cause_and_the_line(row, message):
    with pytest.raises(TraceError, match=message) as caught:
        REPLAY.batched(function_of(row))(REPLAY.pack(items_for(row)))
    assert ":1, in row" in str(caught.value)


def test_a_window_whose_bounds_overflow_fails_its_item():
    starts = REPLAY.pack(np.array([3, 126], np.int8))
    window = REPLAY.batched(lambda i: np.arange(200)[i : i + 2], on_error="mask")
    result, ok = window(starts)
    assert (result[0].tolist(), ok.tolist()) == ([3, 4], [True, False])


def test_a_window_of_a_shared_length(real_engine):
    def window(i, n):
        return np.arange(20.0)[n * i : n * (i + 1)]

    for length in np.array([2, 3]):
        real_engine.assert_matches_loop(window, Each(np.arange(4)), length)
