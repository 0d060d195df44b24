from dataclasses import dataclass

import numpy as np
import pytest

from batchify import Batched
from tests.data.samples import make_bars, make_tracks
from tests.support import assert_same

NUMBERS = np.arange(12).reshape(4, 3)
INDICES = [
    *(
        -1,
        np.int32(2),
        np.array(1),
        slice(None, None, -2),
        slice(9, None),
        ...,
        None,
        (),
    ),
    *([3, -1, 0], [], np.uint8([[1], [0]]), range(2), [True, False, True, False]),
    *(NUMBERS % 2 == 0, np.s_[:, None], np.s_[..., 1], np.s_[1:, [2, 0]]),
    *(np.s_[[0, 1], [2, 0]], np.s_[[0, 1], None, [2, 0]], np.s_[2, 1], np.s_[2, ...]),
]


@pytest.mark.parametrize(
    "index", INDICES, ids=lambda index: " ".join(str(index).split())
)
def test_indexing_is_numpys_on_the_batch_axes(index, device):
    struct = {"n": NUMBERS, "m": NUMBERS[..., None, None] * np.eye(2)}
    chosen = Batched.from_arrays(struct, batch_ndim=2).to(device)[index]
    expected = NUMBERS[index]
    if expected.ndim:
        assert chosen.batch_shape == expected.shape
        assert chosen.device.startswith(device)
        chosen = chosen.to("cpu").arrays
    assert_same(chosen, {"n": expected, "m": expected[..., None, None] * np.eye(2)})


@pytest.mark.parametrize(
    "index",
    [
        3,
        -4,
        [0, 3],
        [-4],
        np.uint64([2**63]),
        [True],
        (0, 0),
        (..., ...),
        1.0,
        [0.5],
        True,
    ],
    ids=str,
)
def test_bad_indices(index, device):
    with pytest.raises(IndexError):
        Batched.from_list(make_bars(3), device=device)[index]


def test_a_batch_or_a_device_array_can_be_an_index(device):
    tracks = Batched.from_list(make_tracks(4), device=device)
    order = Batched.from_list([3, 3, 0], device=device)
    mask = Batched.from_list([False, True, False, True], device=device)
    for index, weights in ((order, [0.75, 0.75, 0.0]), (mask, [0.25, 0.75])):
        assert tracks[index].weight.to_list() == weights
        assert tracks[index.arrays].weight.to_list() == weights


def test_it_is_a_sequence():
    batch = Batched.from_list(range(5000))
    assert list(batch) == list(range(5000))
    assert list(reversed(batch[:3])) == [2, 1, 0]
    assert batch[:2, None].to_list() == [[0], [1]]
    assert [row.batch_shape for row in batch[None, :3]] == [(3,)]
    assert Batched.from_list(["static"] * 3)[[0, 2]].to_list() == ["static"] * 2
    with pytest.raises(TypeError):
        batch[0] = 1
    with pytest.raises(AttributeError):
        batch.anything = 1


def test_fields():
    @dataclass
    class Odd:
        mean: float
        shape: int
        copy: float
        _hidden: dict

    batch = Batched.from_list([Odd(1.0, 2, 3.0, {"a b": 4.0})])
    assert (batch.mean[0], batch.shape[0], batch["copy"][0]) == (1.0, 2, 3.0)
    assert callable(batch.copy)
    assert batch._hidden["a b"][0] == 4.0
    assert {"mean", "shape", "to_list"} <= set(dir(batch))
    assert "copy" in batch._ipython_key_completions_()
    with pytest.raises(AttributeError, match=r"no field 'men'\. Its fields are mean, "):
        _ = batch.men
    with pytest.raises(KeyError, match="no field 'men'"):
        batch["men"]


def test_fields_and_slices_are_views():
    bars = Batched.from_list(make_bars(4))
    assert np.shares_memory(bars[1:].foo.B.arrays, bars.arrays.foo.B)
    assert not np.shares_memory(bars[[1, 2]].foo.B.arrays, bars.arrays.foo.B)


def test_a_batch_is_told_apart_from_an_array():
    batch = Batched.from_list([{"x": 1.0}, {"x": 2.0}])
    for mistake in (lambda x: x - 1.0, lambda x: 2 * x, lambda x: x < x, abs):
        with pytest.raises(TypeError, match=r"b\.x\.arrays - 1\.0"):
            mistake(batch.x)
    assert (batch.x - np.ones(2)).tolist() == [0, 1]  # NumPy converts the batch.
    with pytest.raises(AttributeError, match=r"b\.x\.arrays\[\.\.\.\] = values"):
        batch.x = np.zeros(2)
    with pytest.raises(TypeError, match="cannot be assigned to"):
        batch["x"] = np.zeros(2)
    batch.x.arrays[...] = 0
    assert batch.x.to_list() == [0, 0] and batch.x and not batch[:0]
