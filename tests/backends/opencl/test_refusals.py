"""What OpenCL cannot do, and what needs no device."""

import re

import numpy as np
import pytest

from batchify import Batched, TraceError, batched, config

ONES = np.ones((3, 2, 2), np.float32)
TO_OPENCL = """
import sys, numpy as np, batchify
{}
batch = batchify.Batched.from_arrays(np.ones((3, 2, 2)))
plan = batchify.batched(np.linalg.inv).explain(batch, device="opencl")
print("__kernel" in plan.source)
try:
    batch.to("opencl")
except Exception as error:
    print(type(error).__name__, error)
"""


def test_without_pyopencl(run_python):
    printed = run_python("-c", TO_OPENCL.format("sys.modules['pyopencl'] = None"))
    assert re.match(r"True\nImportError .* extra opencl", printed)


@pytest.mark.opencl
def test_without_a_platform(monkeypatch):
    import pyopencl as cl

    from batchify._devices.opencl import queues

    def no_platform():
        raise cl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")

    monkeypatch.setattr(cl, "get_platforms", no_platform)
    monkeypatch.setattr(queues, "devices", queues.devices.__wrapped__)
    with pytest.raises(RuntimeError, match=r"no platform .* PoCL"):
        Batched.from_list([1.0], device="opencl")


@pytest.mark.parametrize("reduction", [None, "mean", "logsumexp"])
def test_a_single_precision_kernel_holds_no_double(reduction):
    def f(a, total):
        total += a
        moduli = abs(np.linalg.eigvals(a)) + np.linalg.svdvals(a)
        return moduli // 0.3 + np.hypot(*a) ** 0.1 + np.where(a > 0, np.inf, 1e-3 * a)

    f = batched(f, reduce=reduction)
    source = f.explain(
        Batched.from_arrays(ONES), ONES[0].copy(), device="opencl"
    ).source
    code = re.sub(r"//.*", "", source)
    assert not re.search("double|fp64", code)
    assert {*re.findall(r"\b\d+(?:\.\d+|(?=e))(?:e[-+]?\d+)?(f?)", code)} == {"f"}


@pytest.mark.opencl
def test_a_device_without_float64_or_wide_atomics(opencl, monkeypatch):
    monkeypatch.setattr("pyopencl.Device.extensions", "cl_khr_byte_addressable_store")

    def f(a):
        return a + np.eye(2)

    with pytest.raises(TypeError, match=r"float64.*precision=np\.float32.*astype"):
        batched(f)(opencl.wrap(ONES))
    batch = opencl.wrap(ONES.astype(float)).astype(np.float32)
    assert batched(f, precision=np.float32)(batch)[0].tolist() == [[2, 1], [1, 2]]
    with pytest.raises(TypeError, match="float32 or int32"):
        batched(lambda a, n: np.add.at(n, 0, 1))(batch, np.zeros(1, np.int64))


@pytest.mark.opencl
def test_an_item_that_is_too_large(opencl):
    def f(x):
        return np.cumsum(np.outer(x, x), axis=0)[::-1] @ x

    x = np.random.default_rng(0).normal(size=(70, 1200))  # 11 MB: more than any stack.
    config.memory_budget = 1 << 20
    with pytest.raises(MemoryError, match=r"private memory.*memory_budget"):
        batched(f)(opencl.wrap(x))
    config.memory_budget = 256 << 20
    np.testing.assert_allclose(batched(f)(opencl.wrap(x[:3]))[2], f(x[2]))


@pytest.mark.opencl
def test_bad_devices_and_engines(opencl):
    batch = opencl.wrap(ONES)
    with pytest.raises(RuntimeError, match="There is no opencl:99: opencl:0 is"):
        batch.to("opencl:99")
    with pytest.raises(ValueError, match="a is on opencl:0, b is on cpu"):
        batched(lambda a, b: a + b)(batch, batch.to("cpu"))
    with pytest.raises(ValueError, match="a is on cpu, b is on opencl:0"):
        batched(lambda a, b: a + b)(batch.to("cpu"), batch.arrays)
    with pytest.raises(ValueError, match='engine="replay" does not run on OpenCL'):
        batched(abs, engine="replay")(batch)
    huge = opencl.wrap(np.zeros(1 << 20))
    with pytest.raises(MemoryError, match="slices of the batch"):
        batched(np.add)(huge[:, None], huge)


@pytest.mark.opencl
def test_a_captured_array_would_go_stale(opencl):
    bias = opencl.array(ONES[0])
    for f in lambda a: a + bias, lambda a: a + np.asarray(bias), lambda a: bias[0] @ a:
        with pytest.raises(TraceError, match="bias, a PyOpenCL array"):
            batched(f)(opencl.wrap(ONES))


@pytest.mark.opencl
def test_dask(opencl):
    lazy = Batched.from_arrays(pytest.importorskip("dask.array").ones((3, 2, 2)))
    with pytest.raises(TypeError, match="Dask batch cannot be on OpenCL"):
        lazy.to("opencl")
    with pytest.raises(ValueError, match="different devices"):
        batched(np.add)(lazy, opencl.wrap(ONES))
