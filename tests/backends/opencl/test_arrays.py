"""Batches of PyOpenCL arrays, ours and the user's own."""

import numpy as np
import pytest

from batchify import Batched, batched, grad, vmap
from tests.support import assert_same

pytestmark = pytest.mark.opencl

cl = pytest.importorskip("pyopencl")
cl_array = pytest.importorskip("pyopencl.array")

X = np.arange(24.0).reshape(4, 3, 2)


@batched
def shifted(x, by):
    return x + by


@pytest.fixture
def own(opencl):
    """Puts a NumPy array on the device, in a context that is not batchify's."""
    queue = cl.CommandQueue(cl.Context([opencl.array(0).queue.device]))
    return lambda x: cl_array.to_device(queue, x)


def test_a_batch_holds_pyopencl_arrays(opencl):
    batch = opencl.wrap({"x": X})
    assert batch.device == "opencl:0"
    assert "4 items on opencl:0" in repr(batch)
    assert isinstance(batch.x.arrays, cl_array.Array)
    assert_same((batch.x.arrays * 2).get(), X * 2)
    with pytest.raises(BufferError, match=r'to\("cpu"\)'):
        np.from_dlpack(batch.x)


@pytest.mark.parametrize(
    "index",
    [
        np.s_[3:1],
        np.s_[::-1, 1],
        np.s_[..., None, -1],
        np.s_[1:2, ::2],
        np.s_[2, 1, 0, ...],
        np.s_[:, [2, 0]],
        np.s_[[[3], [0]], :, [1, 0]],
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["?", "i2", "c8", "c16"])
def test_views_are_numpys(opencl, index, dtype):
    host = (X % 5).astype(dtype)
    array = opencl.array(host)
    assert_same(array[index].get(), host[index], tol=0)
    assert_same(array[index].reshape(-1).get(), host[index].reshape(-1), tol=0)
    if np.shares_memory(host[index], host):
        array[index] = host[index] = 7
        assert_same(array.get(), host, tol=0)


def test_the_users_arrays_are_wrapped_and_results_stay_in_their_context(own, opencl):
    x, by = own(X), np.ones(2)
    batch = Batched.from_arrays(x)
    assert batch.device == "opencl:0"
    assert_same((shifted(batch, by).arrays + x).get(), 2 * X + 1)
    shifted.into(batch, batch, opencl.array(by))
    assert_same(x.get(), X + 1)
    shifted.into(batch, opencl.wrap(X), own(5 * by))
    assert_same(x.get(), X + 5)
    joined = Batched.concatenate([opencl.wrap(X.astype("f4")), batch])
    assert_same(np.asarray(joined), np.concatenate([X, X + 5]))


def test_a_part_of_a_buffer_is_known_to_overlap_the_whole(own):
    start = np.arange(6000.0).reshape(-1, 3, 2)
    whole, skipped = own(start), start[:128].nbytes
    part = whole.base_data.get_sub_region(skipped, start.nbytes - skipped)
    later = cl_array.Array(whole.queue, start[128:].shape, start.dtype, data=part)
    shifted.into(*map(Batched.from_arrays, (later, whole[:-128])), np.ones(2))
    assert_same(whole.get()[128:], start[:-128] + 1)


def test_vmap_and_a_plain_gradient(own):
    moved = np.moveaxis(X, 0, 1).copy()
    result = vmap(shifted, (1, None), out_axes=-1)(own(moved), np.ones(2))
    assert_same(result.get(), np.moveaxis(X + 1, 0, -1))
    assert_same(grad(lambda x: x @ x)(own(np.arange(3.0))), 2 * np.arange(3.0))


def test_items_and_offsets_on_the_device(own):
    rows = Batched.from_offsets(own(X), own(np.array([0, 1, 4])))
    assert_same(rows[::-1].to_list(), [X[1:], X[:1]])
    items = Batched.from_list([own(x) for x in X])
    assert items.device == "opencl:0"
    assert_same(np.asarray(items), X)


def test_masks_and_totals_act_as_numpys(opencl):
    batch, ok = opencl.wrap(X), opencl.array([True, False, True, True])
    assert (ok.any(), ok.all()) == (True, False)
    assert_same(batch[~ok].to_list(), [X[1]])
    large = opencl.array(np.arange(4.0)) > 2
    with pytest.raises(IndexError, match=r"int8.*view\(bool\)"):
        batch[large]
    assert_same(batch[large.view(bool)].to_list(), [X[3]])
    total = opencl.array(2.5)
    assert (float(total), int(total), total.item()) == (2.5, 2, 2.5)
    assert f"{total:.2f}" == "2.50"


def test_records_are_refused(own):
    with pytest.raises(TypeError, match=r"records.*\.get\(\)"):
        Batched.from_arrays(own(np.zeros(3, [("a", "f4")])))
