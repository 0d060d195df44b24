"""Elementwise operations and reductions along a ragged axis."""

import numpy as np
import pytest

from batchify import Batched, BatchError, TraceError, batched, scan, vmap, while_loop
from tests.cases.ragged import FILLED, LENGTHS, Series, series
from tests.support import ENGINES, Each, to_numpy


def test_elementwise(engine):
    def f(x, y, w, scale):
        z = np.exp(-abs(x)) * w + scale
        z[:, 0] = y
        z *= 2
        clipped = x.copy()
        clipped[clipped < 0] = 0
        return (
            *(z, clipped, x > 0, divmod(y, 2), np.where(y[:, None] > 0, x, w)),
            *(x @ w, x[..., ::-1], x.sum(axis=1), np.linalg.norm(x, axis=-1)),
            *(np.stack([y, y**2], axis=1), np.ones_like(y), y.astype(np.int16)),
            *(y.reshape(-1, 1), x.reshape(len(x), 1, 3), np.float32(y)),
            *(x - x.mean(axis=0), (x.T * y).T, np.column_stack([x, y])),
        )

    scales = Each(np.linspace(1, 2, len(LENGTHS)))
    engine.assert_matches_loop(f, series(3), series(seed=1), np.arange(3.0), scales)


def test_an_axis_that_is_a_run_time_value(real_engine):
    def f(x, axis):
        return np.swapaxes(x, 0, axis).sum(axis=0), x.sum(axis)

    real_engine.assert_matches_loop(f, series(1), np.int64(1))


def test_reductions_that_take_empty_items(engine):
    def f(x, y):
        return (
            *(x.sum(), x.sum(axis=0), np.prod(y), x.mean(axis=0), np.mean(x)),
            *(y.var(), x.std(0, ddof=1), (y > 4).any(), np.all(x > -5, axis=0)),
            *(np.count_nonzero(y > 0), x.max(initial=1.0), x.sum(0, keepdims=True)),
            *(y.sum(where=y > 0), y.mean(where=y > 0), np.linalg.norm(x)),
            *(y @ y, x.T @ x, y @ x, np.linalg.norm(y, 1), x.T.sum(axis=1)),
            *(len(x), x.shape, x.size, x.ndim, np.shape(y)),
        )

    engine.assert_matches_loop(f, series(2), series(seed=1))


def test_nan_spreads_or_is_skipped(engine):
    def f(x):
        return (
            *(x.max(), x.min(0), x.argmax(0), x[:, 0].argmin(), np.ptp(x, 0), x.sum()),
            *(np.average(x), np.average(x, 0, x * x), np.result_type(x) == np.float64),
            *(np.nansum(x), np.nanmean(x, 0), np.nanmax(x, 0), np.nanstd(x, 0, ddof=1)),
        )

    items = series(2, lengths=FILLED)
    for x in items:
        x[x > 3] = np.nan
    engine.assert_matches_loop(f, items)


@pytest.mark.parametrize("dtype", ["f4", "c8", "i1", "?"])
def test_dtypes(engine, dtype):
    def f(x):
        return x * x, x.sum(0), x.mean(), x.var(), x[:, 0] @ x[:, 1], x.conj()

    engine.assert_matches_loop(f, series(2, dtype=dtype))


def test_a_long_single_precision_sum_stays_accurate():
    data = np.full(3_000_000, 0.1, np.float32)
    total = batched(np.sum)(Batched.from_offsets(data, [0, len(data)]))[0]
    assert total == pytest.approx(data.sum(dtype=np.float64), rel=1e-7)


@pytest.mark.parametrize(
    "f", [np.max, np.argmin, lambda x: x[-1] + x[0], lambda x: x[3]]
)
def test_an_item_fails_where_numpy_would(engine, f):
    engine.assert_matches_loop(f, series(), fails=True)


def test_no_index_leaves_its_item(engine):
    indices = Each([4, 0, -1, -10, 2, -1, 2**62, -(2**63), 2, -4, 1])
    engine.assert_matches_loop(lambda x, i: x[i, 1:], series(3), indices, fails=True)


def test_any_row_can_fail_an_item_even_if_unused(engine):
    def f(x):
        2**x
        return len(x)

    def caught(x):
        try:
            return (2**x).sum()
        except ValueError:
            return np.int64(-1)

    items = Series(np.array(x, int) for x in ([1, 2], [], [3, 1, -1], [0]))
    engine.assert_matches_loop(f, items, fails=True)
    engine.assert_matches_loop(caught, items)


def test_lengths_that_differ_fail_the_item(engine):
    x, y = series(lengths=(2, 3, 0, 4)), series(lengths=(2, 4, 0, 4))
    engine.assert_matches_loop(lambda x, y: x + y, x, y, fails=True)


def test_a_failed_items_rows_are_blank(engine):
    def f(x):
        if x.sum() < 0:
            raise ValueError("negative")
        return x + 1, x.astype(int)

    items = series()
    (floats, ints), ok = engine.batched(f, on_error="mask")(engine.pack(items))
    assert to_numpy(ok).tolist() == [x.sum() >= 0 for x in items]
    for x, good, a, b in zip(items, to_numpy(ok), floats, ints, strict=True):
        np.testing.assert_array_equal(a, x + 1 if good else np.full(len(x), np.nan))
        np.testing.assert_array_equal(b, x.astype(int) * good, strict=True)


def test_branches_and_later_writes(engine):
    def centred(x):
        if len(x) == 0:
            return x
        return x - x.max() if x[0] > 0 else -x

    def f(x):
        weights = np.ones(2)
        y = centred(x[:, 0])[:, None] * weights
        weights[0] = 5
        if y.sum() < -10:
            y += weights
        return y, y.sum(0)

    engine.assert_matches_loop(f, series(2))


REFUSED = [
    *(
        "y[y > 0]",
        "x[[0, 1]]",
        "x[:, y > 0]",
    ),
    *("np.cumsum(x)", "np.sort(y)", "np.roll(y, 1)", "np.median(y)"),
    *(
        "x.reshape(-1)",
        "x.reshape(2, -1)",
        "x.T.reshape(-1, 2)",
        "x.ravel()",
        "y.tolist()",
        "y.flat[0]",
        "y.item()",
        "x.T",
    ),
    *("np.concatenate([y, y])", "y[:, None] * y", "x @ x.T", "np.outer(y, y)"),
    *("y + np.ones(2)", "y + np.ones(3)", "y @ np.ones(5)", "np.add.reduceat(y, [0])"),
    *("np.zeros(len(y))", "np.arange(y.shape[0])", "[v for v in y]", "sum(y)"),
    *("[y[i] for i in range(len(y))]", "1 if y else 0", "float(y)", "x.argmax()"),
    *("np.ones(3)[y.astype(int)]", "np.einsum('i,j->i', y, y)", "np.linalg.norm(x, 2)"),
    *("y.__imul__(2)", "(y * 1).__setitem__(0, 1.0)", "(y * 1).__setitem__(y > 0, y)"),
    *("np.zeros(1).__iadd__(y)", "np.zeros(1).__setitem__(..., y)", "np.array([y, y])"),
    *(
        "y if y.sum() > 0 else z",
        "y if y.sum() > 0 else 0.0",
        "np.sum(y, out=np.zeros(()))",
    ),
    *("scan(lambda s, _: (s, None), y, length=2)", "scan(lambda s, v: (s, y), 0.0, y)"),
    *(
        "scan(lambda s, v: (s, v), 0.0, (y, np.ones(3)))",
        "vmap(np.sum, 1)(x)",
        "np.where(np.ones_like(y))",
    ),
    *(
        "scan(lambda s, v: (s, v), 0.0, y, length=3)",
        "scan(lambda s, v: (s, v), 0, x.T)",
    ),
    "while_loop(lambda v: v.sum() > 1, lambda v: v / 2, y)",
]


@pytest.mark.parametrize("code", REFUSED)
def test_all_else_is_refused(code):
    names = {"np": np, "scan": scan, "while_loop": while_loop, "vmap": vmap}
    f = batched(eval(f"lambda x, y, z: {code}", names), engine="replay")
    arguments = series(2), series(), series()
    with pytest.raises(
        TraceError, match=r"ragged|differs from item|argument y"
    ) as caught:
        f(*(Batched.from_list(items, ragged=True) for items in arguments))
    assert not isinstance(caught.value, BatchError)


def test_a_row_that_was_taken_cannot_go_stale():
    @batched
    def f(x):
        y = x * 2
        first = y[0]
        y += 1
        return first

    with pytest.raises(TraceError, match="of which a row was taken"):
        f(Batched.from_list(series(2, lengths=FILLED), ragged=True))


def test_a_function_with_a_loop_of_its_own_runs_for_each_row(engine):
    def f(x):
        divisors = np.gcd(x, 6)
        return divisors, np.lcm(divisors + 2, x).sum()

    engine.assert_matches_loop(f, series(dtype=np.int64))


def test_constant_indices_and_the_order_of_axes(real_engine):
    def f(x):
        return x[np.int64(0)], x[np.int8(-1), 0], np.linalg.norm(x, 1, axis=(2, 1))

    real_engine.assert_matches_loop(f, series(3, 3, lengths=FILLED))


def test_a_long_chain_of_loops_may_meet_the_rows():
    def f(x):
        level = x.sum()
        for _ in range(40):
            level = while_loop(lambda c: abs(c) > 1, lambda c: c / 2, level * 3)
        return x - level

    ENGINES[0].assert_matches_loop(f, series(), tol=1e-9)
