"""float16 and bfloat16 have the loop's dtypes and bits, but are summed in float32."""

import dataclasses
import pickle
import platform

import numpy as np
import pytest

import batchify
from batchify import Batched, TraceError, batched, grad, jacobian
from batchify._backends.cpu import jit
from batchify._backends.cuda import nvrtc
from batchify._transforms.rewrites import RULES
from tests.cases.ragged import Series, series
from tests.support import ENGINES, Each, assert_same, to_numpy
from tests.support.halves import HALVES, finfo

REPLAY, FUSED = ENGINES[:2]


@pytest.fixture(params=HALVES, ids=str)
def half(request):
    return request.param


def normal(half, *shape):
    return np.random.default_rng(0).normal(size=shape).astype(half)


def assert_same_bits(got, expected):
    got = to_numpy(got)
    assert got.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        is_number = expected == expected
        np.testing.assert_array_equal(got == got, is_number)
    bits = f"u{got.itemsize}"
    np.testing.assert_array_equal(*(x[is_number].view(bits) for x in (got, expected)))


def check_conversions(engine, half):
    """Every half, and the numbers at and beside each tie between two of them."""
    every = np.arange(2**16, dtype=np.uint16).view(half)

    def convert(x, singles, doubles):
        return x.astype(np.float32), singles.astype(half), doubles.astype(half)

    with np.errstate(all="ignore"):
        ties = every.astype(float) + np.spacing(abs(every)).astype(float) / 2
        ties[np.isinf(ties)] = 1.5 * float(finfo(half).max)
        near = ties[:, None] * [
            1 - 2.0**-22,
            1 - 2.0**-40,
            1,
            1 + 2.0**-40,
            1 + 2.0**-22,
        ]
        inputs = every, near.astype(np.float32), near
        expected = convert(*inputs)
    results = engine.batched(convert)(*map(engine.wrap, inputs))
    for got, wanted in zip(results, expected, strict=True):
        assert_same_bits(got.arrays, wanted)


def test_conversions_round_once_and_to_even(engine, half):
    check_conversions(engine, half)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")
def test_a_processor_with_no_instruction_for_float16(monkeypatch):
    old = dataclasses.replace(jit.host_target(), cpu="x86-64", features="")
    monkeypatch.setattr(jit, "host_target", lambda: old)
    check_conversions(FUSED, HALVES[0])


def program(x, matrix, gain, shared):
    y = (x * gain + 0.1) / (1 + x * x) - shared
    while abs(y[0]) > 0.01:
        y = y / 3
    if y[1] > 0:
        y[2] = x.dtype.type(0.3)
    if x[0] > 1.5:
        raise ValueError
    table = np.array([0.5, 1.5, 2.5], x.dtype)
    return y, np.sort(x), table[np.argmax(x)], matrix @ x, x + np.float32(1), x > 0.3


def test_a_program_has_the_loops_bits(engine, half):
    x, matrices = normal(half, 37, 3), 4 * normal(half, 37, 2, 3)
    x = np.rint(16 * x.astype(float)).astype(half) / half.type(16)  # Exact products.
    arguments = Each(x), Each(np.rint(matrices)), half.type(1.7), normal(half, 3)
    engine.assert_matches_loop(program, *arguments, fails=True, tol=0)


def test_nvrtc_compiles_it(half):
    pytest.importorskip("cuda.bindings.nvrtc")
    batches = map(Batched.from_arrays, (normal(half, 5, 3), normal(half, 5, 2, 3)))
    plan = batched(program).explain(*batches, 1.7, normal(half, 3), device="cuda")
    assert nvrtc.compile_source(plan.source, "sm_80")


def test_sums_are_taken_in_float32(real_engine, half):
    def sums(x):
        products = x[:, 0].dot(x[:, 1]), np.linalg.norm(x[:, 0] * 64) / 4096
        return x.sum(0), np.cumsum(x, 0)[-1], np.mean(x * 64), *products

    ones = np.ones((2, 4096, 2), half)
    got = [
        batch[0].tolist() for batch in real_engine.batched(sums)(real_engine.wrap(ones))
    ]
    assert got == [[4096] * 2, [4096] * 2, 64, 4096, 1]


@pytest.mark.slow
def test_ragged_sums_are_taken_in_float32(real_engine, half):
    ragged = real_engine.pack(Series(np.ones((n, 2), half) for n in (4096, 1)))

    def along_rows(x):
        return (
            x.sum(0)[0],
            np.cumsum(x, 0)[-1, 0],
            x[:, 0].dot(x[:, 1]),
            np.mean(x * 64),
        )

    got = [batch[0] for batch in real_engine.batched(along_rows)(ragged)]
    assert_same(got, list(np.array([4096, 4096, 4096, 64], half)), tol=0)


@pytest.mark.parametrize(
    ("reduce", "expected"), [("sum", 4096), ("mean", 1), ("max", 1)]
)
def test_reduce_combines_in_float32(real_engine, half, reduce, expected):
    f = real_engine.batched(lambda x: x * x, reduce=reduce)
    batch = real_engine.wrap(np.ones((4096, 2), half))
    assert_same(to_numpy(f(batch)), np.full(2, expected, half), tol=0)
    f.check(batch)


def test_ragged_series(engine, half):
    def f(zs):
        level = zs.dtype.type(0)
        for z in zs:
            level = level + (z[0] - level) / 4
        return level, zs * 3 + 0.1, np.max(zs, initial=0)

    engine.assert_matches_loop(f, series(2, dtype=half), tol=0)


def test_derivatives_are_summed_in_float32(real_engine, half):
    def total(w):
        result = np.float32(0)
        for _ in range(4096):
            result = result + w[0] * w[1]
        return result

    w = np.array([1, 2], half)
    got = real_engine.batched(grad(total))(real_engine.pack([w]))[0]
    assert_same(got, np.array([8192, 4096], half), tol=0)


def test_derivatives_of_every_kind(half):
    def f(x):
        return np.tanh(x) * x[0] if x[1] > 0 else np.sin(x)

    def loss(x):
        return np.sum(f(x) ** 2)

    x = normal(half, 5, 3)
    for derivative in grad(loss), jacobian(f), batchify.hessian(loss):
        expected = batched(derivative, engine="replay")(
            Batched.from_arrays(x.astype("f4"))
        )
        got = batched(derivative, engine="replay")(Batched.from_arrays(x))
        assert_same(got.arrays, expected.arrays.astype(half))
    assert_same(grad(loss)(x[0]), grad(loss)(x[0].astype("f4")).astype(half))
    assert_same(grad(lambda s: s * s)(half.type(3)), half.type(6))
    zs = REPLAY.pack(series(dtype=half))
    for z, slopes in zip(
        zs, REPLAY.batched(grad(lambda z: np.sum(z * z)))(zs), strict=True
    ):
        assert_same(slopes, 2 * z, tol=0)


def test_a_batch_converts_and_pickles(device, half):
    items = [{"x": np.arange(n) / 3, "p": 0.1, "n": n, "z": 1j} for n in (1, 3)]
    batch = Batched.from_list(items, device=device, ragged=True).astype(half)
    first = {"x": np.zeros(1, half), "p": half.type(0.1), "n": 1, "z": np.complex64(1j)}
    for each in (
        batch,
        pickle.loads(pickle.dumps(batch)),
        Batched.from_list(batch.to_list(), ragged=True),
    ):
        assert_same(each[0], first, tol=0)
        assert_same(each[1]["x"], (np.arange(3) / 3).astype(half), tol=0)
    assert batch.astype(np.float64)[0]["p"] == float(half.type(0.1))


def test_into(real_engine, half):
    x = normal(half, 100, 3)
    batch = real_engine.wrap(x.copy())
    real_engine.batched(lambda x: x[::-1] * 3 + 1).into(batch, batch)
    assert_same_bits(batch.arrays, x[:, ::-1] * 3 + 1)


@pytest.mark.slow
def test_dask(half):
    da = pytest.importorskip("dask.array")
    x = normal(half, 50, 3)
    lazy = Batched.from_arrays(da.from_array(x.astype("f4"), 20)).astype(half)
    assert_same_bits(
        REPLAY.batched(lambda x: x * 3 + 1)(lazy).compute().arrays, x * 3 + 1
    )
    total = REPLAY.batched(lambda x: x * 0 + 1, reduce="sum")(lazy)
    assert_same(
        total.compute() if hasattr(total, "compute") else total, np.full(3, 50, half)
    )


def test_bfloat16_crosses_dlpack_without_a_copy():
    x = normal(pytest.importorskip("ml_dtypes").bfloat16, 4, 3)[:, ::2]

    class Foreign:
        dtype, batch = "bfloat16", Batched.from_arrays(x)

        def __dlpack__(self, **options):
            return self.batch.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.batch.__dlpack_device__()

    back = Batched.from_arrays(Foreign()).arrays
    assert np.shares_memory(back, x)
    assert_same_bits(back, x)


@pytest.mark.slow
def test_pytorch(half):
    torch = pytest.importorskip("torch")
    import batchify.torch

    x = torch.linspace(-2, 2, 12).reshape(4, 3).to(getattr(torch, half.name))
    out = torch.from_dlpack(batched(lambda x: x * 3 + 1)(Batched.from_arrays(x)))
    assert out.dtype == x.dtype and torch.equal(out, x * 3 + 1)
    w = x[0].clone().requires_grad_()
    y = batchify.torch.vmap(lambda x, w: x * x * w, (0, None))(x.requires_grad_(), w)
    assert y.dtype == x.dtype and torch.equal(y, x * x * w)
    got, expected = (torch.autograd.grad(z.sum(), (x, w)) for z in (y, x * x * w))
    torch.testing.assert_close(got, expected, rtol=0.02, atol=0)


def test_check_passes_a_better_sum_and_finds_a_small_fault(half):
    batch = Batched.from_arrays(np.ones((3, 3000, 2), half))
    REPLAY.batched(lambda x: x.sum(0)).check(batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(RULES, "multiply", lambda out, a, b: a)
        with pytest.raises(AssertionError, match="differs from the plain loop"):
            REPLAY.batched(lambda x: x[0] * 1.25).check(batch)


def test_halves_add_into_float32_but_are_no_target(real_engine, half):
    def add(x, total):
        total += x

    def add_at(x, total):
        np.add.at(total, [0, 1], x)

    batch, total = real_engine.wrap(np.ones((4096, 2), half)), np.zeros(2, np.float32)
    for f in add, add_at:
        real_engine.batched(f)(batch, total)
        with pytest.raises(TraceError, match=f"total, which is {half}(.|\\n)*float32"):
            real_engine.batched(f)(batch, np.zeros(2, half))
    assert total.tolist() == [8192, 8192]


def test_a_structured_target_gets_advice_that_works():
    def add(x, totals):
        totals["mass"][0] += x

    def add_at(x, totals):
        np.add.at(totals["mass"], 0, x)

    batch, totals = (
        Batched.from_list([1.0, 2.0]),
        np.zeros(2, [("mass", float), ("n", int)]),
    )
    for f in add, add_at:
        with pytest.raises(TraceError, match=r"Pass the field itself.*array\['mass'\]"):
            REPLAY.batched(f)(batch, totals)
    REPLAY.batched(lambda x, mass: np.add.at(mass, 0, x))(batch, totals["mass"])
    assert totals["mass"].tolist() == [3, 0]


def test_the_bfloat16_constructor_takes_traced_values():
    ml_dtypes = pytest.importorskip("ml_dtypes")

    def f(x):
        y = ml_dtypes.bfloat16(x[0])
        return y, isinstance(y, ml_dtypes.bfloat16), np.zeros(2, ml_dtypes.bfloat16) + y

    REPLAY.assert_matches_loop(f, Each(normal(float, 3, 2)), tol=0)


@pytest.mark.slow
def test_ml_dtypes_is_not_imported(run_python):
    run_python(
        "-c",
        "import sys, numpy as np, batchify as b\n"
        "b.batched(np.sin)(b.Batched.from_list([1.0]).astype(np.float16))\n"
        "assert 'ml_dtypes' not in sys.modules",
    )
