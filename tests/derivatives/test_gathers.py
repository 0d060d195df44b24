"""Under ``reduce=``, the gradient by a table costs only what the items gather."""

import numpy as np
import pytest

from batchify import Batched, batched, config, grad, value_and_grad
from tests.support import ENGINES, assert_same, on_engine, to_numpy

ROWS, ITEMS = 300, 21


def two_rows(table, i, y):
    return (table[i[0]] @ table[i[1]] - y) ** 2


def views_and_branches(table, i, y):
    total = table[i].sum() * y + table[3, 1] ** 2 + table.T[2, i[0]] ** 3
    if y > 0:
        total += (table.reshape(-1, 2)[i[1], ::-1] ** 2).sum()
    return total + np.sqrt(table[i[0], 0] ** 2) if y < 0.5 else total


def many_repeated_rows(table, i, y):
    return np.sin(y * table[np.tile(i, 9)]).sum()


def in_loops(table, i, y):
    total = 0.0
    for k in range(30):
        if y > -0.5:
            total += np.sin(table[i[k % 2] // 2 + k, 1] * total + table[k, 2])
    while y < 2:
        y += 0.7
        total += y * table[int(y * 10)] @ table[i[0]]
    return total


def fails_after_the_gather(table, i, y):
    total = two_rows(table, i, y)
    if y > 1:
        raise ValueError
    return total + table[i[0] + 100, 0]


FUNCTIONS = (
    two_rows,
    views_and_branches,
    many_repeated_rows,
    in_loops,
    fails_after_the_gather,
)
BY_NAME = {f.__name__: f for f in FUNCTIONS}


def data(rows=ROWS, dtype=float):
    rng = np.random.default_rng(0)
    i = rng.integers(-ROWS, ROWS, (ITEMS, 2))
    i[:5] = 7
    return rng.normal(size=(rows, 4)).astype(dtype), i, rng.normal(size=ITEMS)


@pytest.mark.parametrize(
    ("engine", "name"),
    [
        on_engine(
            e, name, slow=e.name == "cuda-host" and name != "fails_after_the_gather"
        )
        for e in ENGINES
        for name in BY_NAME
    ],
    indirect=["engine"],
)
def test_the_sum_is_that_of_the_items_gradients(engine, name):
    (table, i, y), f = data(), value_and_grad(BY_NAME[name])
    each, ok = batched(f, engine="replay", on_error="mask")(
        table, *map(Batched.from_arrays, (i, y))
    )
    assert ok.all() == (name != "fails_after_the_gather")
    summed = engine.batched(f, on_error="mask", reduce="sum")
    arguments = table, engine.wrap(i), engine.wrap(y)
    totals, _ = summed(*arguments)
    for got, stack in zip(totals, each, strict=True):
        assert_same(to_numpy(got), np.asarray(stack)[ok].sum(0), exact_types=False)


@pytest.mark.parametrize("f", FUNCTIONS)
def test_no_item_makes_a_whole_gradient(f):
    table, i, y = data(rows=200_000)
    plan = batched(grad(f), engine="replay", reduce="sum").explain(
        table, *map(Batched.from_arrays, (i, y))
    )
    assert plan.bytes_moved < ITEMS * table.nbytes / 10


def test_a_mean_by_a_struct_in_single_precision(real_engine):
    def loss(model, i, y):
        return two_rows(model["table"], i, y) * model["scale"] + model["dense"].sum()

    table, i, y = data(dtype=np.float32)
    model = {"table": table, "scale": 2.0, "dense": np.ones(ROWS)}
    batches = real_engine.wrap(i), real_engine.wrap(y)
    each = real_engine.batched(grad(loss))(model, *batches).arrays
    mean = real_engine.batched(grad(loss), reduce="mean")(model, *batches)
    for name, stack in each.items():
        assert_same(to_numpy(mean[name]), to_numpy(stack).mean(0), exact_types=False)


def test_threads_and_dask_lose_nothing():
    da = pytest.importorskip("dask.array")
    config.threads, (table, i, y) = 3, data()
    f = batched(grad(two_rows), reduce="sum")
    once = f(table, *map(Batched.from_arrays, (i, y)))
    many = np.tile(i, (20_000, 1)), np.tile(y, 20_000)
    lazy = [da.from_array(a, chunks=150_000) for a in many]
    for arrays in many, lazy:
        got = f(table, *map(Batched.from_arrays, arrays))
        assert_same(got, 20_000 * once, tol=1e-10)
