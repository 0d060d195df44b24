"""Batches going to and from other libraries, pickles and the screen."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest

from batchify import Batched, batched
from batchify._data import pickling
from tests.data.samples import make_bars, make_ragged, make_tracks
from tests.support import assert_same


class Foreign:
    """An array of another library: all that it offers is DLPack."""

    def __init__(self, array, requires_grad=False):
        self._array, self.requires_grad = array, requires_grad

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_dlpack_goes_both_ways_without_a_copy():
    array = np.arange(6.0).reshape(3, 2)
    batch = Batched.from_arrays({"x": Foreign(array)})
    assert np.shares_memory(np.from_dlpack(Batched.from_arrays(array)), array)
    assert np.shares_memory(np.asarray(batch.x), array)
    assert not np.shares_memory(np.array(batch.x), array)
    assert_same(Batched.from_list(map(Foreign, array)).arrays, array)
    for export in (np.asarray, np.from_dlpack):
        with pytest.raises(TypeError, match="A batch of dict cannot"):
            export(batch)
    with pytest.raises(TypeError, match=r"\['x'\]: a tensor that requires gradients"):
        Batched.from_arrays({"x": Foreign(array, requires_grad=True)})


@pytest.mark.slow
def test_pytorch():
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6.0).reshape(3, 2)
    batch = Batched.from_arrays(tensor)
    assert torch.from_dlpack(batch).data_ptr() == tensor.data_ptr()
    negated = torch.tensor([1 + 2j]).conj().imag
    assert Batched.from_arrays(negated).to_list() == [-2.0]
    with pytest.raises(TypeError, match="requires gradients"):
        Batched.from_arrays(tensor.clone().requires_grad_())
    with pytest.raises(TypeError, match="cannot be shared by DLPack"):
        Batched.from_arrays(tensor.to(torch.float8_e5m2))


@pytest.mark.slow
def test_jax():
    jax = pytest.importorskip("jax")
    array = jax.device_put(np.ones((64, 2), "f4"), jax.devices("cpu")[0])
    batch = Batched.from_arrays(array)
    assert batch.arrays.ctypes.data == array.unsafe_buffer_pointer()
    with pytest.raises(ValueError, match="out is borrowed"):
        batched(np.negative).into(batch, batch)
    assert_same(np.asarray(jax.numpy.from_dlpack(batch.copy())), np.ones((64, 2), "f4"))


@pytest.mark.gpu
def test_dlpack_on_a_gpu():
    import cupy

    array = cupy.arange(6.0).reshape(3, 2)
    batch = Batched.from_arrays(Foreign(array))
    assert batch.device == "cuda:0"
    assert cupy.from_dlpack(batch).data.ptr == array.data.ptr
    assert_same(np.asarray(batch), array.get())


def test_a_structured_array_is_a_dict_of_views():
    records = np.zeros(4, [("id", "u1"), ("pose", [("x", ">f8", 2), ("ok", "?")])])
    records["pose"]["x"][2] = 1, 2
    batch = Batched.from_arrays(records)
    assert np.shares_memory(batch.pose.x.arrays, records)
    pose = {"x": np.array([1.0, 2.0]), "ok": np.False_}
    assert_same(batch[2], {"id": np.uint8(0), "pose": pose})


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda b: pickle.loads(pickle.dumps(b))]
)
def test_pickling_keeps_items_and_weak_numbers(clone, device):
    batch = Batched.from_list(make_tracks(3), device=device)
    twin = clone(batch[:, None])
    assert (twin.device, twin.batch_shape) == (batch.device, (3, 1))
    assert_same(twin[:, 0].to_list(), make_tracks(3), tol=0)


def test_a_pickle_names_no_private_class():
    names = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Spy(io.BytesIO(pickle.dumps(Batched.from_list(make_tracks(2))))).load()
    assert {name for name in names if "batchify" in name} == {"batchify.Batched"}


def open_stored(name):
    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            # The items' classes have moved since these files were written.
            return super().find_class(module.replace("tests.batch", "tests.data"), name)

    return Reader(io.BytesIO(Path(__file__).with_name(name).read_bytes())).load()


def test_a_batch_stored_in_format_1_still_opens():
    assert_same(open_stored("tracks_format_1.pickle").to_list(), make_tracks(3), tol=0)


def test_a_ragged_batch_stored_in_format_2_still_opens():
    stored = open_stored("ragged_format_2.pickle")
    assert_same(stored.to_list(), make_ragged([2, 0, 3]), tol=0)


def test_pickles_from_elsewhere():
    state = Batched.from_list([1.0]).__getstate__()
    with pytest.raises(ValueError, match=r"format 3.*Upgrade"):
        pickling.from_state({**state, "version": 3})
    with pytest.warns(RuntimeWarning, match="cuda:99 was opened on the CPU"):
        assert pickling.from_state({**state, "device": "cuda:99"}).device == "cpu"


def test_text_form():
    assert repr(Batched.from_list(make_bars(1000))) == (
        "Batched[Bar]: 1,000 items on cpu, 216 kB\n"
        "  C      (3, 3)  float64\n"
        "  foo.A  (3, 3)  float64\n"
        "  foo.B  (3, 3)  float64"
    )
    assert repr(Batched.from_list([1.0])) == "Batched[float]: 1 item on cpu, 8 B"


def test_showing_a_batch_reads_no_data_and_escapes_names():
    huge = np.broadcast_to(1.0, (10**9, 10**6))
    batch = Batched.from_arrays({"<b>": huge, "note": "<script>"}, batch_ndim=2)
    page = batch._repr_html_()
    assert "1,000,000,000 x 1,000,000 items" in page
    assert "&lt;b&gt;" in page and "&lt;script&gt;" in page
    assert "<b>" not in page and "<script>" not in page
    assert len(repr(Batched.from_list([[1.0] * 1000])).splitlines()) < 50
