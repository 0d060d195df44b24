import pickle

import numpy as np
import pytest

from batchify import Batched, BatchError, TraceError, batched, config
from tests.support import Each, assert_same, to_numpy

MATRICES = np.stack([np.eye(2), np.ones((2, 2)), 4 * np.eye(2), -np.eye(2)])


def factor(a, shared):
    root = np.linalg.cholesky(a)
    return root, np.argmax(a[1]), a, shared


def test_a_failed_item_does_not_disturb_the_others(engine):
    engine.assert_matches_loop(factor, Each(MATRICES), 2.0, fails=True)
    with pytest.raises(np.linalg.LinAlgError) as caught:
        engine.batched(factor)(engine.wrap(MATRICES), 2.0)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, BatchError) and isinstance(
            error, np.linalg.LinAlgError
        )
        assert_same(error.indices, np.array([1, 3]))
        assert str(error).startswith("item 1 (and 1 more of 4) failed with LinAlgError")
        assert "in factor:  root = np.linalg.cholesky(a)" in str(error)
        root, position, passed, shared = (part[1] for part in error.result)
        assert np.isnan(root).all() and position == 0
        assert_same((passed, shared), (MATRICES[1], 2.0))


def test_mask(engine):
    batch = engine.wrap(MATRICES.reshape(2, 2, 2, 2), batch_ndim=2)
    (root, *_), ok = engine.batched(factor, on_error="mask")(batch, 2.0)
    assert type(ok) is type(batch.arrays)
    assert_same(to_numpy(ok), np.array([[True, False], [True, False]]))
    assert np.isnan(root[0, 1]).all()
    assert_same(root[1, 0], 2 * np.eye(2))
    _, ok = engine.batched(lambda a: a, on_error="mask")(batch)
    assert_same(to_numpy(ok), np.ones((2, 2), bool))


def test_indices_are_flat_across_blocks(real_engine):
    config.memory_budget = 200
    matrices, scales = real_engine.wrap(MATRICES), real_engine.pack([1.0, -1.0, 4.0])
    f = real_engine.batched(lambda a, s: np.linalg.cholesky(a * s))
    with pytest.raises(BatchError, match=r"item \(0, 1\) \(and 6 more") as caught:
        f(matrices[:, None], scales)
    assert caught.value.indices.tolist() == [1, 3, 4, 5, 7, 9, 11]
    assert_same(caught.value.result[3, 1], np.eye(2))


def test_an_unused_or_shared_value_fails_too(engine):
    def f(a, shared):
        np.linalg.inv(a)
        np.linalg.cholesky(shared)
        return a

    engine.assert_matches_loop(f, Each(MATRICES), np.eye(2), fails=True)
    engine.assert_matches_loop(f, Each(MATRICES), -np.eye(2), fails=True)


class Demanding(Exception):
    def __new__(cls, a, b, c):
        return super().__new__(cls)

    def __init__(self, a, b, c):
        super().__init__(f"{a} {b} {c}")


@pytest.mark.parametrize(
    ("cause", "arguments"),
    [(KeyError, ["k"]), (OSError, [5, "io"]), (Exception, []), (Demanding, [1, 2, 3])],
)
def test_the_error_is_of_the_first_items_class(cause, arguments):
    @batched(engine="replay")
    def f(x):
        if x > 2:
            raise ZeroDivisionError
        if x > 1:
            raise cause(*arguments)
        return x

    with pytest.raises(cause, match=r"^item 1 \(and 1 more of 3\) failed") as caught:
        f(Batched.from_list([0.0, 2.0, 3.0]))
    assert isinstance(caught.value, BatchError)
    assert not isinstance(caught.value, ZeroDivisionError)


@pytest.mark.filterwarnings("ignore:One side of a branch")
def test_a_path_that_cannot_be_traced_is_refused_when_an_item_takes_it():
    def f(x):
        if x[0] < 0:
            raise ValueError("negative")
        if x[0] > 1:
            return np.setxor1d(x, x).sum()
        return x[1]

    batch = Batched.from_arrays(np.array([[0.0, 1], [-1, 1], [3, 1]]))
    assert batched(f, engine="replay")(batch[:1])[0] == 1
    with pytest.raises(TraceError, match="first to take this path is item 2"):
        batched(f, engine="replay")(batch)
    with pytest.raises(TraceError, match="differs from item to item"):
        batched(f, engine="replay", on_error="mask")(batch[:1])
