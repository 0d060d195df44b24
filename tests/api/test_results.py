"""A result holds what the loop's would, and nothing that later work can change."""

import copy
from dataclasses import dataclass, field

import numpy as np
import pytest

from batchify import TraceError
from tests.cases.ragged import series
from tests.support import Each, assert_same


@dataclass
class Sampled:
    x: np.ndarray
    dt: object = field(metadata={"static": True})


@pytest.mark.parametrize(
    "duplicate",
    [np.array, copy.deepcopy, lambda x: x.copy(), lambda x: x.astype(float)],
)
def test_a_copy_shares_no_memory(engine, duplicate):
    states = engine.pack([np.zeros(2)])
    snapshot = engine.batched(duplicate)(states)
    engine.batched(lambda x: x + 1).into(states, states)
    assert (snapshot[0].tolist(), states[0].tolist()) == ([0, 0], [1, 1])


def test_a_static_field_holds_the_real_value(real_engine):
    f = real_engine.batched(lambda x, dt: Sampled(2 * x, (dt, np.ones(1), {dt: 1})))
    for dt in (0.3, 0.4):
        result = f(real_engine.pack([1.0]), dt)[0]
        assert_same(result.dt, (dt, np.ones(1), {dt: 1}))


def test_a_static_field_cannot_differ_between_items(real_engine):
    with pytest.raises(TraceError, match=r"static field.*differs from item to item"):
        real_engine.assert_matches_loop(lambda x: Sampled(x, x), Each([1.0, 2.0]))


def test_into_keeps_python_numbers_apart_from_numpys(real_engine):
    def step(s):
        return {"x": s["x"] * s["gain"], "gain": s["gain"] * np.float64(0.5)}

    f, first = real_engine.batched(step), {"x": np.ones(2, np.float32), "gain": 0.1}
    states = real_engine.pack([first])
    assert_same(f(f.into(states, states))[0], step(step(first)))


def test_a_copy_of_ragged_rows_shares_no_memory(real_engine):
    rows = real_engine.pack(series(2))
    snapshot = real_engine.batched(np.array)(rows)
    rows.arrays[...] = 0
    assert_same(snapshot.to_list(), list(series(2)))
