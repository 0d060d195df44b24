"""`into` sees overlap however the memory is reached."""

import ctypes
import mmap
import os
import tracemalloc
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from batchify import Batched, batched, config
from batchify._runtime import mappings
from tests.support import assert_same

W = Batched.from_arrays
DATA = np.random.default_rng(0).normal(size=300)

ROUTES = {
    "itself": lambda a: a,
    "as_strided": as_strided,
    "memoryview": lambda a: np.asarray(memoryview(a)),
    "frombuffer": np.frombuffer,
    "DLPack": np.from_dlpack,
    "ctypes": lambda a: np.ctypeslib.as_array(
        (ctypes.c_double * len(a)).from_address(a.ctypes.data)
    ),
}


@pytest.fixture(autouse=True, params=["as it is", "without a table of maps"])
def system(request, monkeypatch, tmp_path):
    """The second is what Windows and macOS are."""
    if request.param != "as it is":
        monkeypatch.setattr(mappings, "_PROCESS_MAPS", tmp_path / "missing")


@pytest.fixture
def path(tmp_path):
    DATA.tofile(tmp_path / "data")
    return tmp_path / "data"


def raw_map(path):
    with open(path, "r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0))


MEAN = batched(np.mean)
SUBTRACT = batched(lambda x, first: x - first[0])


def assert_read_first(out, source):
    """Both show the same memory. It is read as windows, shared and as ragged rows."""
    config.memory_budget = 200
    windows = sliding_window_view(source, 3)
    out[:] = DATA
    MEAN.into(W(out[1:-1]), W(windows))
    assert_same(np.array(out[1:-1]), sliding_window_view(DATA, 3).mean(1))
    out[:] = DATA
    SUBTRACT.into(W(out), W(source), source[:1])
    assert_same(np.array(out), DATA - DATA[0])
    out[:] = DATA
    MEAN.into(W(out[:149:-1]), Batched.from_offsets(source, range(0, 301, 2)))
    assert_same(np.array(out[:149:-1]), DATA.reshape(-1, 2).mean(1))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("make", [np.fromfile, raw_map, lambda p: np.memmap(p, "f8")])
def test_one_map_by_any_route(path, make, route):
    array = make(path)
    assert_read_first(array, ROUTES[route](array))
    if (other := ROUTES[route](array)).flags.writeable:
        assert_read_first(other, array)


@pytest.mark.parametrize("route", ROUTES)
def test_two_maps_by_any_route(path, route):
    second = np.memmap(path, "f8")
    assert_read_first(np.memmap(path, "f8"), ROUTES[route](second))


def test_maps_under_other_names_or_none(path):
    os.link(path, link := path.with_name("link"))
    assert_read_first(np.memmap(path, "f8"), np.memmap(link, "f8", "r"))
    assert_read_first(raw_map(path), raw_map(link))
    assert_read_first(raw_map(path), np.memmap(path, "f8", "r"))


def test_a_copy_on_write_map_may_show_what_is_written_to_its_file(path):
    config.memory_budget = 200
    out, source = np.memmap(path, "f8"), np.memmap(path, "f8", "c")
    MEAN.into(W(out[1:-1]), W(sliding_window_view(source, 3)))
    assert_same(np.array(out[1:-1]), sliding_window_view(DATA, 3).mean(1))
    source[:] = 7
    batched(lambda x: x).into(W(out), W(source))
    assert (out == 7).all()


def test_shared_memory_opened_twice():
    first = SharedMemory(create=True, size=DATA.nbytes)
    second = SharedMemory(first.name)
    try:
        assert_read_first(*(np.ndarray(300, "f8", x.buf) for x in (first, second)))
    finally:
        first.unlink()


def test_two_fields_in_one_file_are_refused_only_if_they_overlap(path):
    a, b = np.memmap(path, "f8"), np.memmap(path, "f8")
    f, source = batched(lambda x: (x + 1, x + 2)), W(np.zeros(150))
    with pytest.raises(ValueError, match="shares memory"):
        f.into((W(a[:150]), W(b[149:-1])), source)
    f.into((W(raw_map(path)[:150]), W(raw_map(path)[150:])), source)
    assert a.tolist() == [1] * 150 + [2] * 150


def test_another_file_or_the_same_items_are_not_copied_whole(tmp_path):
    a, b = (np.memmap(tmp_path / n, "f8", "w+", shape=1 << 20) for n in "ab")
    again = np.memmap(tmp_path / "a", "f8")
    f, config.memory_budget = batched(lambda x: x + 1), 1 << 20
    f.into(W(b), W(a))
    tracemalloc.start()
    try:
        f.into(W(b), W(a))
        f.into(W(again), W(a))
        assert tracemalloc.get_traced_memory()[1] < a.nbytes // 2
    finally:
        tracemalloc.stop()
    assert (a == 1).all() and (b == 1).all()
