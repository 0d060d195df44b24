"""Making, indexing, joining, showing and storing ragged batches."""

import pickle
import sys
from dataclasses import dataclass

import numpy as np
import pytest

from batchify import Batched, batched
from tests.cases.ragged import LENGTHS, series
from tests.support import assert_same, to_numpy


@dataclass
class Track:
    points: np.ndarray
    frame: np.ndarray
    speed: float


TRACKS = [Track(x, np.eye(2) * i, i / 2) for i, x in enumerate(series(2))]
POINTS = [track.points for track in TRACKS]


@pytest.fixture
def tracks(device):
    return Batched.from_list(TRACKS, ragged=True, device=device)


def test_only_what_differs_is_ragged_and_nothing_is_padded(tracks):
    assert_same(tracks.to_list(), TRACKS)
    assert_same(to_numpy(tracks.arrays.points), np.concatenate(POINTS))
    assert_same(to_numpy(tracks.offsets.points), np.cumsum([0, *LENGTHS]))
    assert tracks.arrays.frame.shape == (len(TRACKS), 2, 2)
    assert tracks.offsets.frame is tracks.speed.offsets is None
    assert tracks.points.nbytes == sum(x.nbytes for x in POINTS) + 8 * (len(POINTS) + 1)
    assert_same(
        Batched.from_offsets(tracks.arrays, tracks.offsets).points[3], POINTS[3]
    )


def test_equal_lengths_are_ragged_if_there_is_no_doubt():
    pairs = Batched.from_list([(np.ones(3), np.ones((3, 2)), 1.0)] * 2, ragged=True)
    assert_same(pairs.offsets, (np.array([0, 3, 6]), np.array([0, 3, 6]), None))
    assert Batched.from_list(TRACKS[:1], ragged=True).offsets.points is None


def test_an_empty_item_does_not_widen_the_dtype():
    batch = Batched.from_list([np.array([]), np.array([1, 2], np.int8)], ragged=True)
    assert batch.arrays.dtype == np.int8


@pytest.mark.parametrize(
    "index",
    [
        *(slice(2, 7), slice(None, None, -2), slice(0), slice(1, 2)),
        *([6, 6, 1, -1], np.array(LENGTHS) % 2 == 1),
    ],
    ids=str,
)
def test_indexing(tracks, index):
    expected = [TRACKS[i] for i in np.arange(len(TRACKS))[index]]
    chosen = tracks[index]
    assert_same(chosen.to_list(), expected)
    rows, offsets = to_numpy(chosen.arrays.points), to_numpy(chosen.offsets.points)
    assert_same(np.split(rows, offsets)[1:-1], [track.points for track in expected])
    assert (offsets[0], offsets[-1]) == (0, len(rows))


def test_several_batch_axes(tracks):
    grid = tracks[np.array([[0, 1, 2], [6, 3, 0]])]
    assert grid.batch_shape == (2, 3)
    assert_same(grid[1, 0], TRACKS[6])
    assert_same(grid[:, None][1, 0, 1], TRACKS[3])
    assert to_numpy(grid.offsets.points).tolist() == [0, 5, 5, 6, 23, 32, 37]
    assert_same(Batched.concatenate([grid, grid])[3, 1], TRACKS[3])
    assert_same(pickle.loads(pickle.dumps(grid)).to_list(), grid.to_list())


def test_copies(tracks):
    for copy in (tracks.copy(), tracks.to("cpu"), pickle.loads(pickle.dumps(tracks))):
        assert_same(copy.to_list(), TRACKS)
    assert_same(
        tracks[::-1].astype(np.float32)[-1].points, POINTS[0].astype(np.float32)
    )
    assert len(pickle.dumps(tracks.points[2:3])) < tracks.points.arrays.nbytes


def test_concatenating(tracks, device):
    fixed = Batched.from_list(TRACKS[7:9], device=device)
    joined = Batched.concatenate([fixed, tracks[::-1], tracks[:0]])
    assert_same(joined.to_list(), TRACKS[7:9] + TRACKS[::-1])
    for other in (
        tracks.speed,
        Batched.from_list(series(3), ragged=True, device=device),
    ):
        with pytest.raises(ValueError, match="batch 1: item shape"):
            Batched.concatenate([tracks.points, other])


def test_data_is_shared_but_offsets_are_out_of_reach():
    data, offsets = np.arange(8.0), np.array([1, 3, 3, 7], np.uint8)
    batch = Batched.from_offsets({"a": data, "b": -data}, offsets)
    offsets[:] = 200
    batch.offsets["a"][:] = 200
    data[1] = 10
    data.resize(2, 4)
    assert batched(np.sum)(batch.a).to_list() == [12, 0, 18]
    assert np.shares_memory(batch[1:].a.arrays, data)
    assert not np.shares_memory(batch[[2]].a.arrays, data)


@pytest.mark.parametrize(
    ("offsets", "error", "message"),
    [
        ([0, 3, 2, 4], ValueError, "entry 2 is 2, after 3"),
        (np.array([3, 1], np.uint8), ValueError, "never decrease"),
        ([0, 5], ValueError, "entry 1 is 5, outside the 4 rows"),
        ([-1, 4], ValueError, "entry 0 is -1"),
        (np.array([0, 2**64 - 1], np.uint64), ValueError, "outside"),
        ([0.0, 4.0], TypeError, "offsets are integers"),
        ([False, True], TypeError, "offsets are integers"),
        ([], ValueError, "one more entry"),
        (np.zeros((2, 2), int), ValueError, "a vector"),
        (None, ValueError, "No offsets"),
        ({"a": [0, 4]}, ValueError, "There are offsets for"),
    ],
)
def test_bad_offsets(offsets, error, message):
    with pytest.raises(error, match=message):
        Batched.from_offsets(np.zeros(4), offsets)


def test_other_mistakes():
    with pytest.raises(TypeError, match=r"a float, but Batched\.from_offsets"):
        Batched.from_offsets([1.0, 2.0], [0, 2])
    with pytest.raises(ValueError, match="pass ragged=True"):
        Batched.from_list(POINTS)
    with pytest.raises(ValueError, match=r"item 1.*Only the first axis"):
        Batched.from_list([np.ones((1, 2)), np.ones((2, 3))], ragged=True)
    with pytest.raises(ValueError, match=r"batch shape \(2,\)"):
        Batched.from_offsets([np.ones(4)] * 2, [[0, 4], [0, 1, 4]])
    with pytest.raises(ValueError, match="more than 2,147,483,647 rows"):
        Batched.from_offsets(np.broadcast_to(0.0, 2**31), [0, 2**31])
    with pytest.raises(TypeError, match="A ragged batch cannot become an array"):
        np.asarray(Batched.from_list(POINTS, ragged=True))


def test_showing():
    tracks = Batched.from_list(TRACKS, ragged=True)
    assert "(ragged, 2)" in repr(tracks)
    assert "(ragged, 2)" in tracks._repr_html_()
    assert repr(tracks.points).startswith("Batched[float64[ragged, 2]]: 11 items")
    plan = repr(batched(lambda track: track.points * 2).explain(tracks))
    assert plan.count("float64[ragged,2]") == 2


def test_the_work_for_an_empty_item_does_not_grow_with_the_batch():
    searches = []

    def count(frame, event, function):
        if event == "c_call" and function.__name__ == "argmax":
            searches.append(function)

    items = [np.arange(3), *[np.array([])] * 100]
    sys.setprofile(count)
    try:
        batch = Batched.from_list(items, ragged=True)
    finally:
        sys.setprofile(None)
    assert len(searches) <= 1
    assert_same(batch.arrays, np.arange(3))
    assert batch.offsets.tolist() == [0, *[3] * 101]
