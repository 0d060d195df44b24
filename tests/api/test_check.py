"""`f.check` and the tests' own oracle: both must pass what is right, and can fail."""

import warnings

import numpy as np
import pytest

from batchify import Batched, TraceError, batched
from batchify._backends.replay import ReplayExecutable
from tests.cases.programs import PROGRAMS
from tests.data.samples import Foo
from tests.support import assert_same, columns


@pytest.mark.parametrize("name", ["kalman_step", "range_bearing_update"])
def test_it_passes_real_programs(real_engine, name):
    f, make, _ = PROGRAMS[name]
    arguments = [real_engine.pack(c).astype("f4") for c in columns(make, 50)]
    assert real_engine.batched(f).check(*arguments) is None


@pytest.mark.parametrize("on_error", ["raise", "mask"])
def test_it_allows_for_conditioning_and_failed_items(real_engine, on_error):
    hilbert = 1 / (1 + np.add.outer(np.arange(4.0), np.arange(4.0)))
    stack = np.float32([hilbert, np.zeros((4, 4)), np.eye(4)])
    f = real_engine.batched(
        lambda a, s, b: np.linalg.solve(a, b * s), on_error=on_error
    )
    scales = real_engine.pack([1.0, 2.0])[:, None]
    assert f.check(real_engine.wrap(stack), scales, b=np.ones(4, "f4")) is None


def _plant(monkeypatch, fault):
    run = ReplayExecutable.run

    def faulty(self, count, inputs, outputs):
        failed = run(self, count, inputs, outputs)
        return fault(outputs) or failed

    monkeypatch.setattr(ReplayExecutable, "run", faulty)


def _slightly_wrong(outputs):
    outputs[0][-1] *= 1 + 1e-9


def _all_ok(outputs):
    outputs[-1][:] = True


def _none_ok(outputs):
    outputs[-1][:] = False


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (_slightly_wrong, r"item 999: result\['root'\] is"),
        (_all_ok, "item 0: it gave a result, but the loop raises LinAlgError"),
        (_none_ok, "it failed, but the loop returns"),
    ],
)
def test_it_catches_a_planted_fault(monkeypatch, fault, message):
    _plant(monkeypatch, fault)
    f = batched(
        lambda a: {"root": np.linalg.cholesky(a)}, engine="replay", on_error="mask"
    )
    with pytest.raises(AssertionError, match=message):
        f.check(Batched.from_arrays(np.arange(-1.0, 999).reshape(-1, 1, 1)))


def test_it_refuses_random_numbers():
    rng, batch = np.random.default_rng(0), Batched.from_list([1.0])
    with pytest.raises(TraceError):
        batched(lambda x: x + np.random.normal()).check(batch)
    with pytest.raises(TraceError):
        batched(lambda x, rng: x + rng.normal()).check(batch, rng)


@pytest.mark.parametrize(
    "other",
    [
        Foo(np.ones(2) + 1e-9, 1.0),
        Foo(np.ones(2, "f4"), 1.0),
        Foo(np.ones((1, 2)), 1.0),
        Foo(np.array([1, np.nan]), 1.0),
        Foo(np.ones(2), np.float64(1)),
        Foo(np.ones(2), None),
        (np.ones(2), 1.0),
    ],
)
def test_the_oracle_can_fail(other):
    with pytest.raises(AssertionError):
        assert_same(other, Foo(np.ones(2), 1.0))


@pytest.mark.parametrize(
    ("fault", "matrix", "message"),
    [
        (_all_ok, [[3.0, 6], [1, 2]], "it gave a result"),
        (_none_ok, [[3.0, 6], [1, 2 + 4e-16]], "it failed"),
    ],
)
def test_rounding_is_no_excuse_for_failing_on_one_side(
    monkeypatch, fault, matrix, message
):
    _plant(monkeypatch, fault)
    f = batched(np.linalg.inv, engine="replay", on_error="mask")
    with pytest.raises(AssertionError, match=message):
        f.check(Batched.from_arrays(np.array([matrix])))


@pytest.mark.parametrize(
    ("f", "hints"),
    [
        (np.negative, False),
        (np.linalg.eigvalsh, False),
        (lambda a: np.linalg.eigh(a)[1], True),
        (lambda a: np.linalg.svd(a)[0], True),
    ],
)
def test_it_hints_at_signs_only_where_they_are_free(monkeypatch, f, hints):
    _plant(monkeypatch, _slightly_wrong)
    with pytest.raises(AssertionError) as caught:
        batched(f, engine="replay").check(Batched.from_list([np.diag([1.0, 2])]))
    assert ("eigenvectors" in str(caught.value)) == hints


def test_it_passes_a_function_that_turns_warnings_into_errors():
    def guarded_log(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return np.log(x)
            except RuntimeWarning:
                return -x

    batch = Batched.from_arrays(np.array([2.0, -1.0, 0.0]))
    assert batched(guarded_log).check(batch) is None
