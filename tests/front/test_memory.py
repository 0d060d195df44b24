"""Large calls: broadcasting, the budget, mapped files, progress and Ctrl-C."""

import io
import sys
import tracemalloc

import numpy as np
import pytest

from batchify import Batched, batched, config
from batchify._front import engines, progress
from tests.support import assert_same

MB = 1 << 20
HOST_ENGINES = pytest.mark.parametrize("name", ["replay", "fused"])


def peak_of(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def chain(a):
    return (a @ a + a.T) @ (a - a @ a.T)


def test_batch_shapes_broadcast(engine):
    f = engine.batched(lambda a, v: (a @ v, a))
    rng = np.random.default_rng(0)
    shapes = [((5, 1), (1, 7)), ((1,), (6,)), ((2, 1, 3), (4, 1)), ((3, 2), (3, 2))]
    for config.memory_budget in (1, 400, MB):
        for left, right in shapes:
            a, v = rng.normal(size=(*left, 2, 2)), rng.normal(size=(*right, 2))
            product, passed = f(
                engine.wrap(a, batch_ndim=len(left)),
                engine.wrap(v, batch_ndim=len(right)),
            )
            assert_same(np.asarray(product), (a @ v[..., None])[..., 0])
            assert passed.batch_shape == product.batch_shape
            assert passed.nbytes == a.nbytes


@HOST_ENGINES
def test_every_pair_runs_without_storing_copies_of_the_inputs(name):
    rows = Batched.from_arrays(np.ones((300, 64)))
    f = batched(lambda a, b: a @ b, engine=name)
    assert peak_of(lambda: f(rows[:, None], rows[None, :])) < 16 * MB  # Not 92 MB.


def test_replay_stays_within_the_budget():
    stack, config.memory_budget = (
        np.random.default_rng(0).random((20_000, 4, 4)),
        MB / 4,
    )
    f, batch = batched(chain, engine="replay"), Batched.from_arrays(stack)
    assert peak_of(lambda: f(batch)) < stack.nbytes + 1.25 * config.memory_budget
    assert_same(f(batch)[-1], chain(stack[-1]))


@HOST_ENGINES
def test_the_predicted_peak_is_the_measured_one(name):
    config.threads = 1
    f, batch = batched(chain, engine=name), Batched.from_arrays(np.ones((30_000, 4, 4)))
    assert f.explain(batch).peak_bytes == pytest.approx(peak_of(lambda: f(batch)), 0.25)


@HOST_ENGINES
def test_mapped_files_stream(name, tmp_path):
    config.memory_budget, shape = MB, (100_000, 4, 4)
    source, out = (np.memmap(tmp_path / n, "f8", "w+", shape=shape) for n in "ab")
    source[:] = np.eye(4) / 2
    f, batches = batched(chain, engine=name), [*map(Batched.from_arrays, (out, source))]
    assert peak_of(lambda: f.into(*batches)) < 2 * MB
    assert_same(batches[0][-1], chain(np.eye(4) / 2))
    assert peak_of(lambda: f.into(batches[1], batches[1])) < 2 * MB


def test_a_result_that_cannot_fit_is_refused_before_any_work(real_engine):
    row = real_engine.wrap(np.ones(10**6))
    with pytest.raises(MemoryError, match=r"needs 8 TB.*f\.into"):
        real_engine.batched(np.add)(row[:, None], row[None, :])


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def many_blocks(monkeypatch):
    """A call that counts as long."""
    monkeypatch.setattr(engines, "_BRIEF_WORK", 1000)
    monkeypatch.setattr(progress, "SECONDS_BEFORE_BAR", 0)
    f, batch = (
        batched(np.negative, engine="fused"),
        Batched.from_arrays(np.ones(10_000)),
    )
    return lambda out=batch.copy(): f.into(out, batch)  # noqa: B008


@pytest.mark.parametrize(
    ("stream", "setting", "shown"),
    [(Terminal, True, True), (Terminal, False, False), (io.StringIO, True, False)],
)
def test_a_bar_shows_only_to_someone_watching(
    many_blocks, monkeypatch, stream, setting, shown
):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)
    config.progress = setting
    assert (many_blocks().arrays == -1).all()
    assert ("negative" in sys.stderr.getvalue()) == bool(sys.stderr.getvalue()) == shown


def test_ctrl_c_is_heard_between_blocks(many_blocks, monkeypatch):
    def interrupt(self, done):
        raise KeyboardInterrupt

    out = Batched.from_arrays(np.zeros(10_000))
    with monkeypatch.context() as patch:
        patch.setattr(progress.Progress, "advance_to", interrupt)
        with pytest.raises(KeyboardInterrupt):
            many_blocks(out)
    assert (out[0], out[-1]) == (-1, 0)
    assert many_blocks(out)[-1] == -1


@pytest.mark.parametrize(
    ("name", "value"),
    [("memory_budget", v) for v in (0, -1, "lots", None, True, float("inf"))]
    + [("progress", "maybe"), ("threads", 0)],
)
def test_bad_settings(name, value):
    with pytest.raises(ValueError, match=f"config.{name}"):
        setattr(config, name, value)


def test_settings_start_from_the_environment(monkeypatch):
    monkeypatch.setenv("BATCHIFY_MEMORY_BUDGET", "2e9")
    monkeypatch.setenv("BATCHIFY_PROGRESS", "0")
    fresh = type(config)()
    assert (fresh.memory_budget, fresh.progress) == (2 * 10**9, False)
