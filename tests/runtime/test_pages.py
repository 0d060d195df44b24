import time
import tracemalloc
import weakref

import numpy as np
import pytest

from batchify._runtime import pages

SHAPE, DTYPE = (1 << 15, 3, 3), np.dtype(float)


@pytest.fixture(autouse=True)
def spares(monkeypatch):
    monkeypatch.setattr(pages, "_spares", pages._Spares())
    monkeypatch.setattr(pages, "KEPT_SECONDS", 600)
    return pages._spares.blocks


def test_a_dropped_result_is_used_again(spares):
    first = pages.empty(SHAPE, DTYPE)
    first[...] = 7
    del first
    assert len(spares) == 1
    second = pages.empty(SHAPE, DTYPE)
    assert (second == 7).all()
    assert (second.shape, second.dtype, len(spares)) == (SHAPE, DTYPE, 0)
    assert second.flags.c_contiguous


@pytest.mark.parametrize(
    "keep",
    [
        lambda x: x[5:].T[1],
        lambda x: x.view(np.int8).base,
        lambda x: np.broadcast_to(x, (2, *SHAPE)),
        lambda x: x.view(np.recarray)[1:],
        memoryview,
        np.from_dlpack,
    ],
)
def test_memory_that_is_still_reachable_is_not(keep, spares):
    kept = keep(pages.empty(SHAPE, DTYPE))
    assert not spares
    del kept
    assert len(spares) == 1


def test_another_size_frees_first(spares):
    pages.empty(SHAPE, DTYPE)
    old = weakref.ref(spares[0])
    larger = pages.empty((2, *SHAPE), DTYPE)
    assert old() is None
    assert larger.shape == (2, *SHAPE)


def test_only_so_much_is_kept(spares, monkeypatch):
    monkeypatch.setattr(pages, "KEPT_BYTES", 8 << 20)
    results = [pages.empty(SHAPE, DTYPE) for _ in range(9)]
    results.clear()
    assert 4 << 20 < sum(map(len, spares)) <= 8 << 20


def test_memory_is_soon_released(spares, monkeypatch):
    monkeypatch.setattr(pages, "KEPT_SECONDS", 0.01)
    pages.empty(SHAPE, DTYPE)
    deadline = time.monotonic() + 30
    while spares and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not spares


def test_a_memory_profile_sees_every_result():
    pages.empty(SHAPE, DTYPE)
    tracemalloc.start()
    result = pages.empty(SHAPE, DTYPE)
    traced, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert traced >= result.nbytes
