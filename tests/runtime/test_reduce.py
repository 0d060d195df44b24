"""`reduce=` gives NumPy's reduction of the loop's results."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from batchify import Batched, BatchError, TraceError, batched, config, vmap
from tests.runtime.test_memory import peak_of
from tests.support import assert_same, to_numpy

REDUCTIONS = ["sum", "mean", "max", "min"]


@dataclass
class Summary:
    outer: np.ndarray
    passed: np.ndarray
    constant: np.ndarray
    nothing: np.ndarray
    counts: dict
    label: str = "summary"


def summarise(x, k, scale):
    counts = {"int": k * 3, "unsigned": k.astype(np.uint8), "bool": x > 2.5}
    return Summary(np.outer(x, x) * scale, x, np.ones(2), x[:0], counts), x.sum()


def factor(a):
    return np.linalg.cholesky(a), np.int16(a[0, 0]) - 100


def on_host(result):
    if isinstance(result, tuple):
        return tuple(map(on_host, result))
    if isinstance(result, dict):
        return {key: on_host(value) for key, value in result.items()}
    if isinstance(result, Summary):
        return Summary(**on_host(vars(result)))
    is_cupy = hasattr(result, "get")
    return result.get()[()] if is_cupy else result


def reduced(reduction, results):
    first = results[0]
    if isinstance(first, tuple):
        return tuple(reduced(reduction, part) for part in zip(*results, strict=True))
    if isinstance(first, dict):
        return {key: reduced(reduction, [r[key] for r in results]) for key in first}
    if isinstance(first, Summary):
        return Summary(**reduced(reduction, [vars(r) for r in results]))
    if isinstance(first, str):
        return first
    stack, reduce = np.array(results), getattr(np, reduction)
    if stack.dtype == np.float32:  # Along axis 0, NumPy's sum is not pairwise.
        return reduce(stack.astype(float), axis=0).astype(np.float32)
    return reduce(stack, axis=0)


def matrices(count, bad=()):
    a = np.random.default_rng(0).normal(size=(count, 3, 3))
    a = a @ a.transpose(0, 2, 1) + np.eye(3)
    a[list(bad)] *= -1
    return a


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_values_and_dtypes_are_numpys(engine, reduction):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(1300, 3)).astype(np.float32)
    k = rng.integers(-40, 40, 1300).astype(np.int8)
    x[700, 1], x[900, 2], x[901, 2] = np.nan, np.inf, np.inf
    f = engine.batched(summarise, reduce=reduction)
    with np.errstate(all="ignore"):
        loop = [summarise(*item, 0.5) for item in zip(x, k, strict=True)]
        for count in 1, 2, 33, 600, 1300:
            got = f(engine.wrap(x[:count]), engine.wrap(k[:count]), 0.5)
            assert_same(on_host(got), reduced(reduction, loop[:count]))
        config.memory_budget = 5000
        pairs = [summarise(a, b, 2.0) for a in x[:23] for b in k[:19]]
        got = f(engine.wrap(x[:23])[:, None], engine.wrap(k[:19])[None, :], 2.0)
        assert_same(on_host(got), reduced(reduction, pairs))


def test_complex_sums_and_integers_that_wrap(engine):
    z = np.arange(200).reshape(100, 2) * np.complex64(1 - 2j)
    large = np.full(100, 2**62 + 1)
    f = engine.batched(lambda z, n: (z.astype(np.complex64), z[1], n), reduce="sum")
    expected = z.sum(axis=0).astype(np.complex64), z[:, 1].sum(), large.sum()
    assert_same(on_host(f(engine.wrap(z), engine.wrap(large))), expected)
    with pytest.raises(TypeError, match=r"result\[0\] is complex"):
        engine.batched(lambda z: (z,), reduce="max")(engine.wrap(z))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_as_accurate_as_pairwise_summation(engine, dtype):
    count = 30_000 if engine.name == "cuda-host" else 3_000_001
    x = np.full(count, 0.1, dtype)
    f = engine.batched(lambda x: (x, x * np.ones(3, dtype)), reduce="sum")
    exact, eps = math.fsum(x.tolist()), np.finfo(dtype).eps
    assert abs(float(np.cumsum(x)[-1]) - exact) > 100 * eps * exact
    for total in f(engine.wrap(x)):
        assert np.abs(to_numpy(total).astype(float) - exact).max() <= 3 * eps * exact


def test_the_same_bits_on_every_run_and_any_threads(real_engine):
    x = np.random.default_rng(2).normal(size=(700_001, 4)).astype(np.float32)
    f = real_engine.batched(lambda x: (x * x * x, x[0] / 3), reduce="sum")
    batch, seen = real_engine.wrap(x), set()
    for config.threads in 1, 2, 3, 7, 2:
        seen.add(b"".join(to_numpy(total).tobytes() for total in f(batch)))
    assert len(seen) == 1


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_mask_skips_failed_items(engine, reduction):
    a, f = (
        matrices(150, [0, 77]),
        engine.batched(factor, reduce=reduction, on_error="mask"),
    )
    result, ok = f(engine.wrap(a.reshape(10, 15, 3, 3), batch_ndim=2))
    assert ok.shape == (10, 15) and np.flatnonzero(~to_numpy(ok)).tolist() == [0, 77]
    good = [factor(item) for item in np.delete(a, [0, 77], axis=0)]
    assert_same(on_host(result), reduced(reduction, good))
    for none in a[:1], a[:0]:
        (lower, corner), ok = f(engine.wrap(none))
        assert to_numpy(ok).tolist() == [False] * len(none)
        blank = 0 if reduction == "sum" else np.nan
        assert_same(to_numpy(lower), np.full((3, 3), blank, float))
        assert_same(float(corner), np.nan if reduction == "mean" else 0.0)


def test_raise_reports_items_and_the_others_result(engine):
    a, f = matrices(300, [5, 299]), engine.batched(factor, reduce="mean")
    for config.memory_budget in 1e9, 3000:
        with pytest.raises(np.linalg.LinAlgError, match=r"5 \(and 1 more of 300") as e:
            f(engine.wrap(a))
        assert isinstance(e.value, BatchError) and e.value.indices.tolist() == [5, 299]
        good = [factor(item) for item in np.delete(a, [5, 299], axis=0)]
        assert_same(on_host(e.value.result), reduced("mean", good))


def test_no_items(real_engine):
    none = real_engine.wrap(np.zeros((0, 2), np.float32))

    def run(reduction):
        return to_numpy(real_engine.batched(abs, reduce=reduction)(none))

    assert_same(run("sum"), np.zeros(2, np.float32))
    assert_same(run("mean"), np.full(2, np.nan, np.float32))
    with pytest.raises(ValueError, match="no items"):
        run("max")


def test_random_streams_are_those_of_the_unreduced_call(real_engine):
    def draw(x, rng):
        return x + rng.standard_normal(2)

    x = real_engine.wrap(np.arange(100_000.0) / 1e5)
    each = real_engine.batched(draw)(x, np.random.default_rng(3))
    total = real_engine.batched(draw, reduce="max")(x, np.random.default_rng(3))
    assert_same(to_numpy(total), np.asarray(each).max(axis=0))


@pytest.mark.parametrize("name", ["fused", "replay"])
def test_results_of_items_are_not_stored(name):
    config.threads = 2
    f = batched(
        lambda a, b: math.sqrt(a[0]) * np.outer(a, b), engine=name, reduce="sum"
    )
    a = Batched.from_arrays(np.ones((1000, 4)))
    peak, plan = peak_of(lambda: f(a[:, None], a)), f.explain(a[:, None], a)
    assert peak < 128e6 / 10 and "the sum of the items" in repr(plan)
    assert plan.peak_bytes == pytest.approx(peak, rel=0.5)


def error_and_gradients(a, b):
    difference = a - b
    gradient = 2 * difference / difference.size
    return np.mean(difference**2), gradient, -gradient


def test_large_items_need_one_kernel_and_no_temporaries():
    a, b = np.random.default_rng(4).random((2, 3, 1000, 1000), np.float32)
    f, batches = batched(error_and_gradients), [*map(Batched.from_arrays, (a, b))]
    assert peak_of(lambda: f(*batches)) < 2 * a.nbytes + 200_000
    assert_same(tuple(x[2] for x in f(*batches)), error_and_gradients(a[2], b[2]))
    for device in "cpu", "cuda":
        plan = f.explain(*batches, device=device)
        assert (plan.engine, plan.kernels) == ("fused", 1)
    assert "a.overflow" not in plan.source


def test_check(real_engine, monkeypatch):
    f, batch = (
        real_engine.batched(factor, reduce="mean"),
        real_engine.wrap(matrices(50, [0])),
    )
    f.check(batch)
    monkeypatch.setattr("batchify._runtime.running._mean", lambda total, count: total)
    with pytest.raises(AssertionError, match=r"in the mean of \d+ items: result\[0\]"):
        f.check(batch)


def test_vmap_reduces_over_every_mapped_axis():
    x = np.arange(24.0).reshape(2, 3, 4)
    f = batched(np.square, engine="replay", reduce="sum")
    assert_same(vmap(vmap(f), in_axes=2)(x), np.square(x).sum(axis=(0, 2)))


def test_misuse():
    f, batch = batched(abs, reduce="sum"), Batched.from_list([1.0])
    with pytest.raises(ValueError, match="reduce must be one of"):
        batched(abs, reduce=np.sum)
    with pytest.raises(TypeError, match="needs a Batched"):
        f(1.0)
    with pytest.raises(TypeError, match="no batch for into"):
        f.into(batch, batch)
    with pytest.raises(TraceError, match="has reduce="):
        batched(lambda x: f(x))(batch)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logsumexp_is_scipys(engine, dtype):
    logsumexp = pytest.importorskip("scipy.special").logsumexp
    x = np.random.default_rng(0).normal(size=(70_001 if engine.is_fused else 900, 7))
    x = (x * [1, 400, 1, 1, 1, 1, 0] + [-2000, 0, 0, 0, 0, -np.inf, 0]).astype(dtype)
    x[5, 2], x[6:8, 3], x[:300, 4] = np.nan, np.inf, -np.inf
    x = x[: 1500 if engine.name == "cuda-host" else None]
    f = engine.batched(lambda x: (x, x[0] > -2000), reduce="logsumexp")
    got, of_flags = on_host(f(engine.wrap(x)))
    with np.errstate(all="ignore"):
        expected = logsumexp(x.astype(float), axis=0).astype(dtype)
    np.testing.assert_allclose(
        got, expected, rtol=10 * np.finfo(dtype).eps, strict=True
    )
    assert_same(of_flags, logsumexp(1.0 * (x[:, 0] > -2000)))


def test_logsumexp_leaves_failed_items_out(real_engine):
    def log_weight(x):
        assert x > 0
        return np.log(x)

    f = real_engine.batched(log_weight, reduce="logsumexp", on_error="mask")
    batch = real_engine.wrap(np.array([-1.0, 2, 3]))
    f.check(batch)
    totals = [float(f(part)[0]) for part in (batch, batch[:1], batch[:0])]
    assert totals == pytest.approx([np.log(5), -np.inf, -np.inf])
    with pytest.raises(TypeError, match="complex"):
        batched(lambda x: 1j * x, reduce="logsumexp")(Batched.from_list([1.0]))
