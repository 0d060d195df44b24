"""CuPy's own kernels flush single-precision subnormals, so none of them may get any.

With no GPU, a double on the host stands in for CuPy, and flushes as it does.
"""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from batchify import Batched, _devices, batched, config
from batchify._backends.replay.device import CuPyLibrary
from batchify._backends.replay.host import NumPyLibrary
from tests.backends.replay.cupy_double import CuPy, DeviceArray
from tests.support import assert_same, to_numpy

TINY = np.float32(2.0**-140) * np.arange(1, 41, dtype="f4")


def flushed(x):
    if getattr(x, "dtype", None) not in (np.float32, np.complex64):
        return np.asarray(x) if isinstance(x, np.ndarray) else x
    x = np.asarray(x)
    return np.where(abs(x) < np.finfo("f4").smallest_normal, 0, x)


class Device(nullcontext):
    id = 0


class FlushingArray(DeviceArray):
    device = Device()

    def get(self):
        return np.array(self)

    def astype(self, dtype, **options):
        if dtype == self.dtype:
            return super().astype(dtype, **options)
        return flushed(flushed(self).astype(dtype, **options)).view(FlushingArray)

    def __array_ufunc__(self, ufunc, method, *inputs, out=None, **options):
        result = flushed(getattr(ufunc, method)(*map(flushed, inputs), **options))
        if out is None:
            return np.asarray(result).view(FlushingArray)
        out[0][...] = result
        return out[0]


class FlushingCuPy(CuPy):
    ndarray = FlushingArray

    def __init__(self):
        super().__init__()
        self.cuda.Device = Device
        self.cuda.runtime = SimpleNamespace(
            getDeviceCount=lambda: 1, getDevice=lambda: 0
        )

    def empty(self, shape, dtype):
        return super().empty(shape, dtype).view(FlushingArray)

    def asarray(self, array, dtype=None, order=None):
        return np.array(array, dtype, order="C").view(FlushingArray)

    def concatenate(self, arrays, dtype):
        return self.asarray(np.concatenate([x.astype(dtype) for x in arrays]))

    def stack(self, arrays, axis=0):
        return self.asarray(np.stack(arrays, axis))


@pytest.fixture(params=["double", pytest.param("cuda", marks=pytest.mark.gpu)])
def on_gpu(request, monkeypatch):
    if request.param == "double":
        double = FlushingCuPy()
        monkeypatch.setitem(sys.modules, "cupy", double)
        monkeypatch.setattr(_devices, "_cupy", lambda: double)
        monkeypatch.setattr(CuPyLibrary, "compile", staticmethod(NumPyLibrary.compile))
        # Unlike CuPy's arrays, the double's are a subclass of NumPy's.
        monkeypatch.setattr("batchify._data.packing.adopt", lambda x, place: x)
        assert not double.asarray(TINY).astype("f8").any()
    return lambda array: Batched.from_arrays(array).to("cuda")


@pytest.mark.parametrize("unit", [1, 1j])
def test_astype(on_gpu, unit):
    single = TINY * unit
    double = on_gpu(single).astype("f8")
    assert_same(to_numpy(double.arrays), TINY.astype("f8") * unit, tol=0)
    assert_same(to_numpy(double[::2].astype("f4").arrays), single[::2], tol=0)


def test_promotion_when_joining_and_packing(on_gpu):
    parts = [on_gpu(TINY), on_gpu(np.ones(40))]
    expected = np.concatenate([TINY, np.ones(40)])
    assert_same(to_numpy(Batched.concatenate(parts).arrays), expected, tol=0)
    a, b = (part.arrays for part in parts)
    assert_same(to_numpy(Batched.from_list([a, b]).arrays).ravel(), expected, tol=0)
    ragged = Batched.from_list([a, b[1:]], ragged=True)
    assert_same(to_numpy(ragged.arrays), expected[:-1], tol=0)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_reductions(on_gpu, reduce):
    config.memory_budget = 200  # Several chunks.
    stack = np.stack([TINY, TINY], 1)
    total = batched(lambda x: -x, engine="replay", reduce=reduce)(on_gpu(stack))
    assert_same(to_numpy(total), getattr(np, reduce)(-stack, axis=0), tol=0)


def test_a_dask_batch(on_gpu):
    da = pytest.importorskip("dask.array")
    from batchify._data.lazy import cast_lazily

    lazy = da.from_array(on_gpu(TINY).arrays, -1, asarray=False, name=False)
    chunk = cast_lazily(lazy, np.dtype("f8")).compute(scheduler="sync")
    assert_same(to_numpy(chunk), TINY.astype("f8"), tol=0)
