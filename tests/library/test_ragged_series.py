"""Slices, differences and running totals along a ragged axis."""

import itertools

import numpy as np
import pytest

from batchify import Batched, TraceError, batched, config, scan
from batchify._backends.cuda import nvrtc
from tests.cases.ragged import FILLED, LENGTHS, series
from tests.support import ENGINES, Each, assert_same, slow, to_numpy


def test_slices_are_returned_and_reduced(engine):
    def f(y, x):
        return (
            *(y[1:], y[:-1], y[2:-1], y[::-1], y[::2], y[1:] - y[:-1], y[-3:], y[:4]),
            *(x[1:, 0], x[::-2, None], y[..., 1:], y[1:][::-1][1::2], y[-4:6].sum()),
            *(y[2:] - 2 * y[1:-1] + y[:-2], len(y[3:]), x[1:].T @ x[:-1], y[0:]),
            (y - y[1:].mean())[:-1] * y[::-1][1:],
        )

    engine.assert_matches_loop(f, series(), series(2, seed=1))


@pytest.mark.parametrize("step", [1, -1, 3, slow(-2), slow(2**70), slow(-(2**70))])
def test_every_kind_of_bound(step):
    bounds = [None, 0, 2, -1, -4, 2**70, -(2**70)]

    def f(y):
        return [y[a:b:step] for a, b in itertools.product(bounds, bounds)]

    ENGINES[0].assert_matches_loop(f, series(lengths=range(7)))


def test_bounds_of_each_items_own(engine):
    def f(y, i, j):
        parts = y[i:j], y[j:i:-2], y[: len(y) // 2], y[i:][1:]
        totals = [(np.cumsum(part).sum(), len(part)) for part in parts]
        return totals, y[: len(y) - 1] * y[1:]

    i = Each([1, 0, -1, -7, 5, -2, 3, -(2**63), 2**63 - 1, 0, 0])
    j = Each(np.array([4, 3, 1, 200, 0, 0, 2**64 - 1, 2, 1, 3, 0], np.uint64))
    engine.assert_matches_loop(f, series(), i, j)


def test_a_slice_ends_where_numpys_does(engine):
    engine.assert_matches_loop(
        lambda y: (y[1:-1][0], y[::2][-1], y[2:].max(), y[::-1].argmax()),
        series(),
        fails=True,
    )
    unequal = series(lengths=(4, 5, 0, 7, 2))
    engine.assert_matches_loop(lambda y: y[::2] + y[1::2], unequal, fails=True)


def test_differences_and_running_totals(engine):
    def f(y, x):
        return (
            *(np.diff(y), np.diff(y, 3), np.diff(x, axis=0), np.diff(x)),
            *(np.diff(y > 0), np.diff(y, 0), np.diff(x, 2, 0)),
            *(np.var(np.diff(y)), np.diff(x.T).T, np.cumsum(y), x.cumprod(0)),
            *(x.cumsum(axis=1), np.cumsum(y > 0), np.cumsum(x.T, -1).T),
            *(y[::-1].cumsum()[::-1], np.diff(y).cumsum(), y.cumsum()[:-1]),
            *(np.maximum.accumulate(y) - y, np.cumsum(y, dtype=np.float32)),
        )

    engine.assert_matches_loop(f, series(), series(2, seed=1))


def test_differences_from_a_given_end(engine):
    def f(y, x):
        return (
            *(
                np.diff(y, prepend=0),
                np.diff(y, 2, append=y.sum()),
                np.diff(x, append=1),
            ),
            np.diff(x, axis=0, prepend=x.sum(0, keepdims=True)),
            np.diff(y.astype(np.float32), prepend=0) * y,
            *(np.diff(y > 0, prepend=False), np.diff(y > 0, append=0)),
        )

    engine.assert_matches_loop(f, series(), series(2, seed=1))


def test_inside_the_body_of_a_loop(engine):
    def f(y):
        steps, totals = np.diff(y), np.cumsum(y)

        def step(state, pair):
            level, i = state
            before = np.cumsum(level * y[1:])[: i + 1]
            level = 0.1 * before.mean() + steps[::-1][i] + totals[i:].max() * pair[0]
            return (np.tanh(level + pair[1]), i + 1), level

        return scan(step, (1.0, 0), (steps, totals[1:]))[1]

    engine.assert_matches_loop(f, series(lengths=(5, 2, 9, 3, 2, 17)), tol=1e-9)


@pytest.mark.parametrize("dtype", ["f4", "c16", "i1", "u1"])
def test_dtypes(real_engine, dtype):
    items = series(dtype=np.int8 if dtype == "u1" else dtype)
    real_engine.assert_matches_loop(
        lambda y: (np.diff(y.astype(dtype)), y.astype(dtype).cumsum(), y[:4].cumprod()),
        items,
    )


def test_a_scan_along_slices_in_small_blocks(engine):
    def f(y):
        def step(level, pair):
            return (0.5 * level + pair[0] * pair[1],) * 2

        last, levels = scan(step, y[0], (y[1:], y[:-1]))
        return last, levels, scan(step, 0.0, (levels[::2],) * 2, reverse=True)[1].sum()

    config.memory_budget = 2000
    engine.assert_matches_loop(f, series(lengths=FILLED))


def test_slices_of_one_length_merge_after_a_branch(engine):
    def f(y):
        return y[2:] if y.sum() > 0 else np.diff(y)[:-1]

    engine.assert_matches_loop(f, series())


def test_a_failed_item_has_blank_rows_of_the_slices_length(engine):
    def f(y):
        if y.sum() < 0:
            raise ValueError("negative")
        return y[1::2]

    items = series()
    result, ok = engine.batched(f, on_error="mask")(engine.pack(items))
    assert 0 < to_numpy(ok).sum() < len(LENGTHS)
    for y, got in zip(items, result, strict=True):
        assert_same(got, y[1::2] * (1 if y.sum() >= 0 else np.nan))


def test_it_compiles_for_a_gpu():
    pytest.importorskip("cuda.bindings.nvrtc")
    f = batched(lambda y: np.diff(y[::-2], prepend=0).cumsum()[1:], engine="fused")
    plan = f.explain(Batched.from_list(series(), ragged=True), device="cuda")
    assert nvrtc.compile_source(plan.source, "sm_90").cubin.startswith(b"\x7fELF")


def writes_to_the_slice(y):
    z = y * 2
    tail = z[1:]
    tail += 1
    return z


def writes_under_the_slice(y):
    z = y * 2
    tail = z[1:]
    z += 1
    return tail


def writes_under_a_slice_of_either(y):
    a, b = y * 2, y * 3
    tail = (a if y.sum() > 0 else b)[1:]
    a += 1
    return tail


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (writes_to_the_slice, "writes to a slice of a ragged array"),
        (writes_under_the_slice, "of which a slice was taken"),
        (writes_under_a_slice_of_either, "ragged array"),
        (lambda y: (y * 2).__setitem__(slice(1, None), 0), "writing to a slice"),
        (lambda y: y[: y.argmax()], "its length is not known before the call"),
        (lambda y: y[:: len(y)], "the step of a slice"),
        (lambda y: y[1:] if y.sum() > 0 else y, "length depends on the path"),
        (lambda y: np.diff(y, prepend=0, append=0), "both prepend and append"),
        (lambda y: np.diff(y, prepend=[0, 1]), "a number or one row"),
        (lambda y: np.diff(y, prepend=y[:1]), "a number or one row"),
        (lambda y: np.stack([y, y], 1).cumsum(), "several axes as one"),
    ],
)
@pytest.mark.filterwarnings("ignore:One side of a branch")
def test_refusals(f, message):
    with pytest.raises(TraceError, match=message):
        batched(f)(Batched.from_list(series(), ragged=True))
