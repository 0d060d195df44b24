"""`reduce=` inside the kernel, for any number of threads and any size of output."""

import numpy as np
import pytest

from batchify import Batched, batched
from tests.backends.cuda import cuda_source
from tests.runtime.test_reduce import (
    error_and_gradients,
    factor,
    matrices,
    on_host,
    reduced,
)
from tests.support import assert_same, slow, to_numpy


def statistics(a, b):
    product = a @ b
    lower = np.linalg.cholesky(a @ a.T + b[0, 0] * np.eye(len(a), dtype=a.dtype))
    return product, lower, np.trace(product), product[0, :3] > 0


def operands(count, n, dtype):
    a, b = np.random.default_rng(n).normal(size=(2, count, n, n)).astype(dtype)
    b[:, 0, 0] = n
    b[[3, -1], 0, 0] = -1e4
    return a, b


@pytest.mark.parametrize(
    ("team_size", "n", "dtype", "reduction", "shared_limit"),
    [
        (1, 4, np.float32, "sum", None),
        (3, 7, np.float64, "min", None),
        (16, 16, np.float32, "mean", None),
        (64, 12, np.float32, "max", None),
        (1, 18, np.float64, "sum", 4096),
        (8, 18, np.float64, "max", 4096),
        slow(6, 9, np.float32, "sum", None),
        slow(256, 40, np.float64, "sum", None),
    ],
)
@cuda_source
def test_crews_fold_their_tiles(
    engine, force, team_size, n, dtype, reduction, shared_limit
):
    force(team_size, shared_limit)
    count = (1100 if engine.device == "cpu" else 400_000 // n) // team_size + 5
    a, b = operands(count, n, dtype)
    f = engine.batched(statistics, reduce=reduction, on_error="mask")
    result, ok = f(engine.wrap(a), engine.wrap(b))
    assert np.flatnonzero(~to_numpy(ok)).tolist() == [3, count - 1]
    loop = [statistics(a[i], b[i]) for i in np.flatnonzero(to_numpy(ok))]
    assert_same(on_host(result), reduced(reduction, loop))


@cuda_source
def test_outputs_too_large_to_stage(engine):
    side = 130 if engine.device == "cpu" else 1000
    a, b = np.random.default_rng(0).random((2, 13, side, side + 1), np.float32)
    f = engine.batched(error_and_gradients, reduce="mean")
    got = on_host(f(engine.wrap(a), engine.wrap(b)))
    loop = [error_and_gradients(*item) for item in zip(a, b, strict=True)]
    for total, expected in zip(got, reduced("mean", loop), strict=True):
        np.testing.assert_allclose(total, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["fused", "replay"])
@pytest.mark.parametrize("reduction", ["mean", "max"])
def test_mask_does_not_wait_for_the_gpu(name, reduction):
    import cupy

    f = batched(factor, engine=name, reduce=reduction, on_error="mask")
    batch = Batched.from_arrays(matrices(1000, [1])).to("cuda")
    f(batch)
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() {'
        " for (long long t = clock64(); clock64() - t < 2000000000;); }",
        "spin",
    )
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        f(batch)  # Fills this stream's memory pool.
        spin((1,), (1,), ())
        f(batch)
        assert not stream.done
        stream.synchronize()


@pytest.mark.parametrize(("team_size", "reduction"), [(1, "sum"), (8, "min")])
def test_both_steps_compile_for_a_gpu(force, team_size, reduction):
    pytest.importorskip("cuda.bindings.nvrtc")
    from batchify._backends.cuda.emitter import emit_second_step
    from batchify._backends.cuda.nvrtc import compile_source

    force(team_size)
    f = batched(statistics, reduce=reduction)
    program, _ = f._prepare(
        "explain", (*map(Batched.from_arrays, operands(5, 4, "f")),), {}
    )
    executable = program.engine("cuda").executable
    for source in executable.source, emit_second_step(executable.plan):
        assert "atomic" not in source
        assert compile_source(source, "sm_80").cubin.startswith(b"\x7fELF")
