"""Scans along a ragged axis, and calls that have them."""

import tracemalloc
import weakref

import numpy as np
import pytest

from batchify import Batched, TraceError, batched, config, scan, while_loop
from batchify._backends.cuda import nvrtc
from batchify._runtime.overlap import region_of
from batchify._runtime.ragged import spans_at
from tests.cases.ragged import FILLED, LENGTHS, Series, series
from tests.support import Each, assert_same, to_numpy
from tests.support.cuda_host import HostCudaExecutable


def there_and_back(x, A):
    def forward(state, row):
        state = np.tanh(A @ state) + row[:, None] * row
        return state, {"state": state, "trace": np.trace(state)}

    def backward(total, rows):
        total = 0.5 * total + rows[0]["state"] @ rows[1]
        return total, total

    last, path = scan(forward, np.eye(len(A)), x)
    first, totals = scan(backward, np.zeros(len(A)), (path, 2 * x), reverse=True)
    return last, first, totals, path["trace"], totals.sum(0)


def matrices(n, count=None):
    return Each(
        np.random.default_rng(1).standard_normal((count or len(LENGTHS), n, n)) / n
    )


@pytest.mark.parametrize("n", [2, 12])
def test_one_scan_feeds_another(engine, n):
    engine.assert_matches_loop(there_and_back, series(n), matrices(n))


@pytest.mark.parametrize("team_size", [2, 6, 64])
def test_several_threads_to_an_item(monkeypatch, team_size):
    def executable(graph, *_):
        return HostCudaExecutable(graph, team_size)

    monkeypatch.setattr("batchify._runtime.engines.fused_executable", executable)
    items, As = series(5), matrices(5)
    packed = Batched.from_list(items, ragged=True), Batched.from_list(As)
    result = batched(there_and_back, engine="fused")(*packed)
    assert_same(list(zip(*result, strict=True)), list(map(there_and_back, items, As)))


@pytest.mark.parametrize("n", [2, 12])
def test_the_real_compiler_takes_the_kernel(n):
    pytest.importorskip("cuda.bindings.nvrtc")
    packed = Batched.from_list(series(n), ragged=True), Batched.from_list(matrices(n))
    plan = batched(there_and_back).explain(*packed, device="cuda")
    assert (plan.engine, plan.kernels) == ("fused", 1)
    assert nvrtc.compile_source(plan.source, "sm_90").cubin.startswith(b"\x7fELF")


def test_branches_failures_and_nested_loops(engine):
    def f(x):
        def step(state, value):
            if value > 4:
                raise OverflowError("too large")
            rank = (x < value).sum() if value > 0 else np.int64(0)
            return state + rank, rank

        def refine(level):
            _, smooth = scan(lambda s, v: ((s + v) / 2,) * 2, level, x)
            return level / 2 + np.tanh(smooth.sum()) / 100

        count, ranks = scan(step, np.int64(0), x)
        level = while_loop(lambda level: level > 1, refine, np.float64(len(x)))
        return (count, ranks, level) if ranks.sum() > 3 else (count, -ranks, -level)

    engine.assert_matches_loop(f, series(), fails=True)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_python_number_as_the_first_state(engine, reverse):
    def f(x):
        def step(s, row):
            s = np.sum(s) / 4 + row
            return s, s

        grown = scan(step, 1.0, x, reverse=reverse)
        return grown, scan(step, 0.1, x[:, 0], reverse=reverse)

    engine.assert_matches_loop(f, series(2, lengths=FILLED, dtype=np.float32))


def test_draws_do_not_depend_on_other_items_lengths(engine):
    @engine.batched
    def walk(x, rng):
        return scan(lambda s, v: (s, rng.random()), 0.0, x)[1], rng.random()

    def run(*lengths):
        return walk(engine.pack(series(lengths=lengths)), np.random.default_rng(0))

    (a, after_a), (b, after_b) = run(4, 0, 9), run(4, 7, 2)
    assert (a[0] == b[0]).all()
    assert after_a[0] == after_b[0]
    assert len({*to_numpy(a.arrays).tolist(), *after_a}) == 16


def test_lengths_do_not_compile_again(engine):
    traces = []
    f = engine.batched(lambda x: traces.append(1) or (x * 2, x.sum()))
    for lengths in (LENGTHS, (3, 3), (0,), (0, 0), (40,)):
        items = series(lengths=lengths)
        doubled, total = f(engine.pack(items))
        assert_same(doubled.to_list(), [x * 2 for x in items])
        assert_same(total.to_list(), [x.sum() for x in items])
    assert f(engine.pack(items)[:0])[0].to_list() == []
    assert traces == [1]


def test_every_pair_in_small_blocks(engine):
    config.memory_budget = 2000
    items, As = series(2), matrices(2, 3)
    result = engine.batched(there_and_back)(
        engine.pack(items)[None, ::-1], engine.pack(As)[:, None]
    )
    for i, j in np.ndindex(3, len(items)):
        expected = there_and_back(items[-1 - j], As[i])
        assert_same(tuple(batch[i, j] for batch in result), expected)


def test_rows_of_any_layout(real_engine):
    table = np.arange(30.0).reshape(10, 3)
    unaligned = np.frombuffer(bytes(1) + table.tobytes(), offset=1).reshape(10, 3)
    f = real_engine.batched(lambda x: x + 1)
    for data in (table[::-1], np.asfortranarray(table), table.astype(">f8"), unaligned):
        batch = Batched.from_offsets(data, [1, 4, 4, 9]).to(real_engine.device)
        assert_same(f(batch).to_list(), [data[1:4] + 1, data[4:4] + 1, data[4:9] + 1])


def test_passing_through_into_check_and_reduce(real_engine):
    def f(item):
        return {"x": item["x"], "level": item["level"] + item["x"].sum()}

    items = Series({"x": x, "level": np.float64(1)} for x in series())
    batch, step = real_engine.pack(items), real_engine.batched(f)
    assert region_of(step(batch).x.arrays).is_same_view(region_of(batch.x.arrays))
    step.check(batch)
    assert_same(step.into(batch, batch).to_list(), list(map(f, items)))
    with pytest.raises(ValueError, match="into writes no ragged field"):
        real_engine.batched(lambda x: x + 1).into(batch.x, batch.x)

    total = real_engine.batched(lambda x: x @ x, reduce="sum")(batch.x)
    assert to_numpy(total) == pytest.approx(sum(x @ x for x in series()))
    with pytest.raises(TraceError, match="result is ragged"):
        real_engine.batched(lambda x: x + 1, reduce="sum")(batch.x)


def test_into_reads_rows_before_it_overwrites_them():
    data = np.arange(4.0)
    rows = Batched.from_offsets(data, [0, 1, 1, 2, 4])[::-1]
    config.memory_budget = 1
    batched(lambda x: x.sum()).into(Batched.from_arrays(data), rows)
    assert data.tolist() == [5, 1, 0, 0]


def test_rows_live_as_long_as_their_addresses():
    data = np.ones(4)
    alive, leaf = weakref.ref(data), Batched.from_offsets(data, [0, 4])._leaves[0]
    addresses = spans_at(leaf, (slice(1),))[:, 0]
    del data, leaf
    assert alive() is not None
    del addresses
    assert alive() is None


def peak_bytes(f, *args):
    f(*args)
    tracemalloc.start()
    try:
        f(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_rows_are_stored_only_if_they_are_needed():
    def average(x):
        return scan(lambda s, v: ((s + v) / 2,) * 2, 0.0, np.exp(x - x.mean()))

    rows = Batched.from_offsets(np.zeros(400_000), np.arange(101) * 4000)
    assert peak_bytes(batched(lambda x: average(x)[0]), rows) < 50_000
    twice = batched(lambda x: average(average(x)[1])[0])
    assert twice.explain(rows).peak_bytes > rows.arrays.nbytes
    config.memory_budget = 200_000
    assert peak_bytes(twice, rows) < 300_000
