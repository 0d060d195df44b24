import sqlite3
from collections import OrderedDict
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import pytest

from batchify import Batched
from tests.data.samples import Bar, Foo, make_bars, make_tracks
from tests.support import assert_same, to_numpy


def test_each_field_is_one_contiguous_array(device):
    items = make_bars(5)
    batch = Batched.from_list((item for item in items), device=device)
    assert batch.arrays.foo.B.flags.c_contiguous
    assert_same(to_numpy(batch.arrays.foo.B), np.stack([b.foo.B for b in items]), tol=0)
    assert (len(batch), batch.batch_shape, batch.nbytes) == (5, (5,), 5 * 3 * 72)
    assert batch.device.startswith(device)


def test_items_are_copies():
    items = make_bars(2)
    batch = Batched.from_list(items)
    for copy in (items[0], batch[0], next(iter(batch))):
        copy.C[:] = 7
    assert_same(batch.to_list(), make_bars(2), tol=0)


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([1, 2], [1, 2]),
        ([True, False], [True, False]),
        ([1, 2.5, True], [1.0, 2.5, 1.0]),
        ([1.0, 2j], [1 + 0j, 2j]),
        ([np.float32(1), 0.1], [np.float64(1), np.float64(0.1)]),
        ([np.int8(1), 300], [np.int64(1), np.int64(300)]),
        ([np.uint8(200), np.int8(-1)], [np.int16(200), np.int16(-1)]),
        ([np.array(1.0), np.array(2.0)], [np.array(1.0), np.array(2.0)]),
        ([np.eye(2, dtype=int), np.eye(2) / 3], [np.eye(2), np.eye(2) / 3]),
        ([np.float32([1]), np.float64([0.1])], [np.ones(1), np.array([0.1])]),
        ([np.ones(2, ">f8"), np.ones(2, "<f8")], [np.ones(2)] * 2),
        ([2**60, 0.5], [2.0**60, 0.5]),
        ([np.empty((0, 3))] * 2, [np.empty((0, 3))] * 2),
        (
            [{"a": 1, "b": 2.0}, {"b": 4.0, "a": 3}],
            [{"a": 1, "b": 2.0}, {"a": 3, "b": 4.0}],
        ),
        (np.array([(1, 2.0)], "i4,f4"), [{"f0": np.int32(1), "f1": np.float32(2)}]),
        (["same", "same"], ["same", "same"]),
    ],
)
def test_mixed_items_are_promoted_and_never_truncated(items, expected, device):
    assert_same(Batched.from_list(items, device=device).to_list(), expected, tol=0)


def _with(items, position, **changes):
    items[position] = replace(items[position], **changes)
    return items


def _redefined():
    def define():
        return dataclass(type("Cell", (), {"__annotations__": {"x": float}}))(1.0)

    return [define(), define()]


class Unregistered:
    pass


class Quantity(np.ndarray):
    pass


EYE = np.eye(3)
BAD_ITEMS = [
    ([], ValueError, "at least one item"),
    (
        _with(make_bars(20), 17, foo=Foo(EYE, np.ones((3, 4)))),
        ValueError,
        r"^item 17, foo.B: shape \(3, 4\), but item 0 has \(3, 3\)$",
    ),
    (_with(make_bars(3), 2, foo=None), ValueError, "item 2, foo: None, but .* a Foo"),
    (_with(make_bars(3), 1, C=None), ValueError, "item 1, C: None, but .* an array"),
    (_with(make_bars(3), 0, C=None), ValueError, "item 1, C: an array.* but .* None"),
    (_with(make_bars(3), 1, C=[1.0]), ValueError, "item 1, C: a list of 1"),
    (_with(make_tracks(3), 2, sensor="lidar"), ValueError, "item 2, sensor: 'lidar'"),
    (_with(make_tracks(3), 1, order=2.0), ValueError, "item 1, order: 2.0.*static"),
    ([{"a": 1}, {"b": 1}], ValueError, r"item 1: a dict with the keys \['b'\]"),
    ([{"a": 1}, {"a": 1, "b": 1}], ValueError, "item 1: a dict with the keys"),
    ([OrderedDict(a=1, b=2), OrderedDict(b=2, a=1)], ValueError, "item 1"),
    ([(1, 2), (1, 2, 3)], ValueError, "item 1: a tuple of 3"),
    ([(1, 2), [1, 2]], ValueError, "item 1: a list of 2"),
    (_redefined(), ValueError, "item 1: .*defined again"),
    ([np.array(1.0), np.ones(1)], ValueError, r"item 1: shape \(1,\)"),
    ([np.ones((1, 3)), np.ones(3)], ValueError, r"item 1: shape \(3,\)"),
    ([np.ones((0, 3)), np.ones((0, 2))], ValueError, r"item 1: shape \(0, 2\)"),
    ([np.ones((0, 3)), np.ones(0)], ValueError, r"item 1: shape \(0,\)"),
    ([np.ones(0), np.ones((0, 3))], ValueError, r"item 1: shape \(0, 3\)"),
    ([1, 2**63], OverflowError, "item 1: .*int64"),
    ([0.5, 2**53 + 1], ValueError, "item 1: .*exactly"),
    ([np.uint64([2**64 - 1]), np.int64([1])], ValueError, "item 0: .*exactly"),
    ([Foo(EYE, Unregistered())], TypeError, r"item 0, B: .*register_struct\(Unreg"),
    ([EYE, np.ma.masked_equal(EYE, 0)], TypeError, "item 1: a masked array"),
    ([EYE, EYE.view(np.matrix)], TypeError, "item 1: an np.matrix"),
    ([EYE.view(Quantity)], TypeError, "item 0: a Quantity, a subclass"),
    ([np.ones(1), np.array(["a"])], TypeError, "item 1: dtype <U1"),
    ([np.array([None])], TypeError, "item 0: dtype object"),
    ([Batched.from_list([1.0])], TypeError, "item 0: a Batched.*concatenate"),
]


@pytest.mark.parametrize(("items", "error", "message"), BAD_ITEMS)
def test_a_pack_that_cannot_work_names_the_item_and_the_field(items, error, message):
    with pytest.raises(error, match=message):
        Batched.from_list(items)


def test_from_arrays_does_not_copy():
    stacks = np.arange(72.0).reshape(3, 2, 3, 2, 2)
    bar = Bar(stacks[0], Foo(stacks[1, :, ::-1], np.asfortranarray(stacks[2])))
    batch = Batched.from_arrays(bar, batch_ndim=2)
    assert batch.batch_shape == (2, 3)
    assert batch.arrays.foo.A is bar.foo.A
    assert_same(batch[1, 0].foo.A, stacks[1, 1, 2], tol=0)


def test_what_from_arrays_wraps_is_never_weak():
    weak = Batched.from_list([1.0])
    assert type(weak[0]) is type(weak[:1].copy()[0]) is float
    assert type(Batched.from_arrays(weak.arrays)[0]) is np.float64


@pytest.mark.parametrize(
    ("struct", "batch_ndim", "error", "message"),
    [
        (
            Foo(EYE, np.ones(4)),
            1,
            ValueError,
            r"B: batch shape \(4,\), but A has \(3,\)",
        ),
        (Foo(EYE, 1.0), 1, TypeError, "B: a float.*share"),
        (Foo(EYE, np.ones(3)), 2, ValueError, r"B: shape \(3,\), but batch_ndim is 2"),
        (EYE, 0, ValueError, "at least 1"),
        (EYE, 1.0, TypeError, "an integer"),
        ({}, 1, ValueError, "no array"),
        (np.ma.array(EYE), 1, TypeError, "masked"),
        (np.array(["a"]), 1, TypeError, "only numbers"),
    ],
)
def test_bad_stacks(struct, batch_ndim, error, message):
    with pytest.raises(error, match=message):
        Batched.from_arrays(struct, batch_ndim=batch_ndim)


def test_concatenate_promotes_and_matches_keys(device):
    first = Batched.from_list([{"a": 1, "b": np.float32([1])}], device=device)
    second = Batched.from_list([{"b": np.array([0.1]), "a": 2}], device=device)
    joined = Batched.concatenate(iter([first, first[:0], second]))
    expected = [{"a": 1, "b": np.ones(1)}, {"a": 2, "b": np.array([0.1])}]
    assert_same(joined.to_list(), expected, tol=0)
    assert joined.device == first.device


def test_bad_concatenations():
    bars = Batched.from_list(make_bars(2))
    for batches, error, message in [
        ([], ValueError, "at least one"),
        ([bars, make_bars(1)], TypeError, "batch 1: a list"),
        ([bars, bars.foo], ValueError, "batch 1: a Foo .* but batch 0 has a Bar"),
        ([bars, bars[:, None]], ValueError, r"batch 1: batch shape \(2, 1\)"),
        (
            [bars, Batched.from_list(make_bars(2, 4))],
            ValueError,
            "batch 1, C: item shape",
        ),
    ]:
        with pytest.raises(error, match=message):
            Batched.concatenate(batches)


def test_astype_changes_only_the_precision(device):
    batch = Batched.from_list(make_tracks(3), device=device)
    item = batch.astype("float32")[1]
    assert (type(item.weight), type(item.hits)) == (np.float32, np.int32)
    assert_same(item.extras["seen"], (True, np.complex64(1j)))
    assert batch.astype(float)[1].mean.dtype == np.float64
    with pytest.raises(TypeError, match="takes float64, float32"):
        batch.astype(int)


def test_copy_owns_contiguous_memory():
    source = np.broadcast_to(np.ones((2, 2), ">f8"), (5, 2, 2))
    batch = Batched.from_arrays(source)
    copy = batch.copy().arrays
    assert (batch.nbytes, copy.nbytes) == (32, 160)
    assert copy.flags.carray and copy.dtype.isnative


def test_devices():
    batch = Batched.from_list([1.0])
    assert batch.to("cpu") is batch
    for name in ("gpu", "cuda:", "cuda:-1", 0):
        with pytest.raises(ValueError, match="A device is"):
            batch.to(name)
    with pytest.raises((ImportError, RuntimeError), match=r"CUDA"):
        batch.to("cuda:99")
    with pytest.raises(TypeError, match="from_list"):
        Batched([1.0])


@pytest.mark.gpu
def test_items_on_a_gpu_are_packed_there():
    import cupy

    items = [(cupy.full(2, i, "f4"), float(i)) for i in range(3)]
    batch = Batched.from_list(items)
    assert batch.device == "cuda:0"
    assert_same(batch[2], (np.float32([2, 2]), 2.0))
    assert Batched.from_list(items, device="cpu").device == "cpu"
    with pytest.raises(ValueError, match="item 1: on cpu, but item 0 is on cuda:0"):
        Batched.from_list([cupy.ones(2), np.ones(2)])
    with pytest.raises(ValueError, match="B is on cpu, but A is on cuda:0"):
        Batched.from_arrays(Foo(cupy.ones(2), np.ones(2)))
    flipped = np.arange(6, dtype=">f8").reshape(3, 2)[::-1]
    assert_same(np.asarray(Batched.from_arrays(flipped).to("cuda")), flipped, tol=0)


def test_a_batch_is_not_quietly_unequal_to_a_number():
    counts = Batched.from_list([0, 1])
    with pytest.raises(TypeError, match=r"Compare its \.arrays"):
        counts != 0  # noqa: B015
    assert [counts.copy(), counts].index(counts) == 1
    assert {counts: 1}[counts] == 1


COLUMNS = {0: np.array([1.0, 2.0]), 1: np.array([3.0, 4.0])}


class Table:
    """Like a data frame, it has keys but is no `Mapping`."""

    keys, __getitem__ = COLUMNS.keys, COLUMNS.__getitem__

    def __iter__(self):
        return iter(COLUMNS)


def _npz(folder):
    np.savez(folder / "columns.npz", *COLUMNS.values())
    return np.load(folder / "columns.npz")


@pytest.mark.parametrize(
    "make",
    [
        lambda _: nullcontext(COLUMNS),
        lambda _: nullcontext(Table()),
        lambda _: nullcontext(pytest.importorskip("pandas").DataFrame(COLUMNS)),
        _npz,
    ],
)
def test_keys_are_not_taken_for_items(make, tmp_path):
    with make(tmp_path) as x:
        with pytest.raises(TypeError, match="gives its keys"):
            Batched.from_list(x)
        rows = Batched.from_arrays({key: np.asarray(x[key]) for key in x})
        assert list(rows[1].values()) == [2, 4]


def test_characters_are_not_taken_for_items():
    with pytest.raises(TypeError, match="gives its characters"):
        Batched.from_list("aa")


def test_other_iterables_with_keys_still_give_their_values():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        row = database.execute("select 0 as a, 1 as b").fetchone()
    for items in (row, COLUMNS.keys(), bytes([0, 1])):
        assert Batched.from_list(items).to_list() == [0, 1]
    series = pytest.importorskip("pandas").Series([0, 1])  # Its keys are its values.
    assert Batched.from_list(series).to_list() == [0, 1]
