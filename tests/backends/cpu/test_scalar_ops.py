"""Every scalar primitive against NumPy, on the values where they are most delicate."""

import dataclasses
import itertools

import numpy as np
import pytest
import scipy.special

from batchify._backends.cpu import CpuExecutable, jit
from batchify._ir import NUMPY_DTYPES, SCALAR_OPS
from tests.backends.cpu.graphs import build, run

REAL_DTYPES = sorted((d for d in NUMPY_DTYPES if d.kind != "c" and d != "f2"), key=str)
UNSIGNED_ZERO = {"minimum", "maximum"}  # NumPy's own choice depends on the processor.


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2.5, 3, 7.25]
        sizes += [100, 1e10, info.max, np.inf]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, info.max - 1, info.max]
    if dtype.kind == "i":
        values += [-1, -2, -7, -100, info.min + 1, info.min]
    return np.array(values, dtype)


def check_every_operation(dtype):
    names = [n for n, op in SCALAR_OPS.items() if dtype.kind in op.kinds]
    names = [name for name in names if name != "complex"]
    graph = build(
        lambda g, *xs: [g.emit(name, *xs[: SCALAR_OPS[name].arity]) for name in names],
        *[((), dtype)] * 2,
    )
    pairs = itertools.product(edge_values(dtype), repeat=2)
    a, b = map(np.array, zip(*pairs, strict=True))
    for name, got in zip(names, run(CpuExecutable(graph), graph, a, b), strict=True):
        defined = b >= 0 if name == "power" and dtype.kind == "i" else slice(None)
        function = getattr(np, name, None) or getattr(scipy.special, name)
        with np.errstate(all="ignore"):
            want = function(*(a[defined], b[defined])[: SCALAR_OPS[name].arity])
        got = got[defined]
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, name, strict=True)
            continue
        if name == "gammaln":  # SciPy overflows on the way to a finite value.
            got, want = (x[np.abs(a) >= np.finfo(dtype).tiny] for x in (got, want))
        tolerance = (16 if hasattr(np, name) else 200) * np.finfo(dtype).eps
        np.testing.assert_allclose(got, want, tolerance, err_msg=name, strict=True)
        if name not in UNSIGNED_ZERO:
            zero = want == 0
            assert (np.signbit(got[zero]) == np.signbit(want[zero])).all(), name


@pytest.mark.parametrize("dtype", REAL_DTYPES, ids=str)
def test_operations_match_numpy(dtype):
    check_every_operation(dtype)


@pytest.mark.skipif("x86_64" not in jit.host_target().triple, reason="needs x86-64")
def test_operations_match_numpy_with_neither_avx_nor_fma(monkeypatch):
    oldest = dataclasses.replace(jit.host_target(), cpu="x86-64", features="")
    monkeypatch.setattr(jit, "host_target", lambda: oldest)
    check_every_operation(np.dtype(np.float32))


@pytest.mark.parametrize("source", REAL_DTYPES, ids=str)
def test_casts_match_numpy(source):
    graph = build(
        lambda g, x: [g.emit("cast", x, dtype=target) for target in REAL_DTYPES],
        ((), source),
    )
    x = edge_values(source)
    results = run(CpuExecutable(graph), graph, x)
    for target, got in zip(REAL_DTYPES, results, strict=True):
        fits = slice(None)
        if source.kind == "f" and target.kind in "iu":
            fits = (x > np.iinfo(target).min - 1.0) & (x < np.iinfo(target).max)
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(
                got[fits], x[fits].astype(target), str(target)
            )


def test_large_integers_round_once_to_the_nearest_float():
    graph = build(
        lambda g, x: [g.emit("cast", x, dtype=np.dtype(float))], ((), np.int64)
    )
    rng = np.random.default_rng(0)
    x = rng.integers(-(2**63), 2**63, 4000) >> rng.integers(64, size=4000)
    x[:8] = 0, *(2**53 + np.arange(1, 4)), *(-(2**54) - np.arange(1, 5))
    (got,) = run(CpuExecutable(graph), graph, x)
    assert got.tobytes() == x.astype(float).tobytes()


def test_any_nonzero_byte_is_true():
    graph = build(lambda g, x: [g.emit("invert", x)], ((), bool))
    flags = np.array([0, 1, 2, 254], np.uint8).view(bool)
    (got,) = run(CpuExecutable(graph), graph, flags)
    assert got.view(np.uint8).tolist() == [1, 0, 0, 0]
