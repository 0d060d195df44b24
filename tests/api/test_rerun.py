"""`BatchError.rerun` raises what the plain loop raises for one item."""

import pickle
import traceback
from dataclasses import dataclass

import numpy as np
import pytest

from batchify import Batched, BatchError, batched, config, grad, hessian, jvp, vmap

VALUES = np.array([1.0, -2.5, 3.0, -4.0])


def root(x, shift=0.0):
    moved = x + shift
    if moved < 0:
        raise ValueError(f"{moved:.1f} is negative")
    return np.sqrt(moved)


def failure_of(f, *args, **kwargs):
    with pytest.raises(BatchError) as caught:
        f(*args, **kwargs)
    return caught.value


def message_of(error, *index):
    with pytest.raises(ValueError) as caught:
        error.rerun(*index)
    assert not isinstance(caught.value, BatchError)
    return str(caught.value)


def replayed(f, **options):
    return batched(f, engine="replay", **options)


def test_the_real_message_traceback_and_variables(real_engine):
    shift = real_engine.array(np.array(0.5))
    error = failure_of(real_engine.batched(root), real_engine.wrap(VALUES), shift=shift)
    assert "ValueError: <?> is negative" in str(error) and ".rerun()" in str(error)
    with pytest.raises(ValueError, match=r"^-2\.0 is negative$") as caught:
        error.rerun()
    frame, _ = list(traceback.walk_tb(caught.tb))[-1]
    assert frame.f_code is root.__code__ and frame.f_locals["x"] == -2.5
    assert message_of(error, error.indices[1]) == "-3.5 is negative"


def test_no_placeholder_passes_for_a_value():
    def f(x):
        if x < -3:
            raise ValueError("J = %.3g, step %d of 10" % (x, int(x)))  # noqa: UP031
        if x < 0:
            raise ValueError(f"J = {x} < 0 in {np.ones(2) * x}")

    batch = Batched.from_arrays(VALUES)
    error = failure_of(replayed(f), batch)
    assert "ValueError: J = <?> < 0 in <?>\n" in str(error)
    assert message_of(error) == "J = -2.5 < 0 in [-2.5 -2.5]"
    error = failure_of(replayed(f), batch[2:])
    assert "ValueError: J = <?>, step <?> of 10\n" in str(error)


def test_an_index_must_have_failed():
    error = failure_of(replayed(root), Batched.from_arrays(VALUES))
    assert message_of(error, -1) == "-4.0 is negative"
    for index in (0, 5, -5, (1, 1)):
        assert "not among those that failed, which are [1, 3]" in message_of(
            error, index
        )
    with pytest.raises(TypeError, match="integer"):
        error.rerun(1.0)


def test_several_batch_axes():
    values, shifts = Batched.from_arrays(VALUES), Batched.from_list([9.0, 2.0, 0.0])
    error = failure_of(replayed(root), values[:, None], shifts)
    assert message_of(error) == "-0.5 is negative"
    assert message_of(error, 11) == message_of(error, (3, 2)) == "-4.0 is negative"


def test_vmap_with_axes():
    f = replayed(lambda v, w, *, k: root(v[1], w + k))
    table, none = np.array([[0, 0, 0], [5.0, 6.0, 1.0]]), np.zeros(2)
    inner = vmap(lambda v, w: f(v, w, k=0.0), (1, None))
    error = failure_of(vmap(inner, (None, 0)), table, np.array([0.0, -3.0]))
    assert message_of(error) == "-2.0 is negative"
    error = failure_of(vmap(f, (0, None)), table, -1.0, k=none)
    assert message_of(error) == "-1.0 is negative"


@dataclass
class Filter:
    shift: np.ndarray

    @batched(engine="replay", reduce="sum")
    def total(self, series):
        return root(series.sum(), self.shift[0])

    @vmap
    def each(self, x):
        return root(x, self.shift[0])


def test_methods_ragged_items_and_reduce():
    series = Batched.from_list([np.ones(3), -np.ones(2)], ragged=True)
    model = Filter(np.array([0.5]))
    assert message_of(failure_of(model.total, series)) == "-1.5 is negative"
    assert message_of(failure_of(model.each, VALUES)) == "-2.0 is negative"


@pytest.mark.parametrize(
    "f",
    [
        grad(root),
        hessian(root),
        lambda x: 1 + jvp(root, (x,), (1.0,))[1],
        lambda x: vmap(replayed(root))(np.array([1.0, x])),
        replayed(root, precision=np.float32),
    ],
)
def test_through_what_would_be_traced_again(f):
    error = failure_of(replayed(lambda x: f(x)), Batched.from_arrays(VALUES))
    assert message_of(error) == "-2.5 is negative"
    assert ".rerun()" in str(failure_of(f, -2.5))


def test_a_target_is_not_added_into_again():
    def deposit(x, grid):
        grid[0] += 1
        grid[1] += root(x)

    grid = np.zeros(2)
    error = failure_of(replayed(deposit), Batched.from_arrays(VALUES), grid)
    assert message_of(error) == "-2.5 is negative" and grid[0] == 4


@pytest.mark.filterwarnings("ignore:One side of a branch")
def test_the_function_cannot_change_the_arguments():
    def f(v, scratch, log):
        if v[0] < 0:
            v[0] = scratch[0] = 7
            log.append(1)
            raise ValueError("negative")
        return v

    items, scratch, log = VALUES[:, None].copy(), np.zeros(1), []
    error = failure_of(replayed(f), Batched.from_arrays(items), scratch, log)
    assert message_of(error) == "negative"
    assert (items[1, 0], scratch[0], log) == (-2.5, 0, [])


def test_into(real_engine):
    f = real_engine.batched(lambda p: {"x": root(p["x"]), "id": p["id"]})
    batch = real_engine.wrap({"x": VALUES.copy(), "id": np.arange(4)})
    out = failure_of(f, batch).result  # It shares the field that is passed through.
    assert message_of(failure_of(f.into, out, batch)) == "-2.5 is negative"
    with pytest.raises(RuntimeError, match="into wrote its result over this item"):
        failure_of(f.into, batch, batch).rerun()


def test_into_loses_only_the_items_that_it_overwrote():
    batch = Batched.from_list([-1.0, -2.0, 3.0])
    error = failure_of(replayed(root).into, batch[1:], batch[:-1])
    assert message_of(error) == "-1.0 is negative"
    with pytest.raises(RuntimeError, match="into wrote"):
        error.rerun(1)


def test_random_numbers():
    batch, rng = Batched.from_arrays(VALUES), np.random.default_rng(0)
    error = failure_of(replayed(lambda x, rng: root(x, rng.random())), batch, rng)
    with pytest.raises(RuntimeError, match="draws random numbers"):
        error.rerun()
    error = failure_of(replayed(lambda x, rng: root(x)), batch, rng)
    assert message_of(error) == "-2.5 is negative"


def test_an_item_that_passes_this_time():
    def halvings(x):
        count = 0
        while x > 1:
            x, count = x / 2, count + 1
        return count

    config.max_steps = 3
    error = failure_of(replayed(halvings), Batched.from_list([2.0, 64.0]))
    with pytest.warns(RuntimeWarning, match="does not fail on item 1"):
        assert error.rerun() == 6


def test_a_pickled_error_keeps_all_but_the_call():
    error = failure_of(replayed(lambda x: root(x)), Batched.from_arrays(VALUES))
    twin = pickle.loads(pickle.dumps(error))
    assert twin.indices.tolist() == [1, 3]
    with pytest.raises(RuntimeError, match="was pickled"):
        twin.rerun()


def test_dask():
    da = pytest.importorskip("dask.array")
    lazy = Batched.from_arrays(da.from_array(VALUES, 3))
    first = replayed(root)(lazy, 3.0)
    assert message_of(failure_of(first.compute)) == "-1.0 is negative"
    total = replayed(root, reduce="sum")
    assert message_of(failure_of(total, lazy), 3) == "-4.0 is negative"
    assert message_of(failure_of(total, first)) == "-1.0 is negative"
    with pytest.raises(RuntimeError, match=r"batch's own \.compute"):
        failure_of(first.arrays.compute).rerun()
