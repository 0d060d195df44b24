"""Large calls: broadcasting, the budget, mapped files, progress and Ctrl-C."""

import io
import sys
import tracemalloc

import numpy as np
import pytest

from batchify import Batched, TraceError, batched, config
from batchify._runtime import engines, progress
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
def test_inputs_in_another_layout_are_not_copied_whole(name):
    config.threads, stack = 2, np.ones((400, 100, 100))
    f = batched(np.trace, engine=name)
    for odd in stack.transpose(0, 2, 1), stack.astype(">f8"):
        assert peak_of(lambda odd=odd: f(Batched.from_arrays(odd))) < stack.nbytes / 3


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


@pytest.mark.parametrize(
    ("stream", "setting", "shown"),
    [(Terminal, True, True), (Terminal, False, False), (io.StringIO, True, False)],
)
def test_a_bar_shows_only_to_someone_watching(monkeypatch, stream, setting, shown):
    monkeypatch.setattr(engines, "_BRIEF_WORK", 1000)
    monkeypatch.setattr(progress, "SECONDS_BEFORE_BAR", 0)
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    config.progress = setting
    result = batched(np.negative, engine="fused")(Batched.from_arrays(np.ones(10_000)))
    assert (result.arrays == -1).all()
    assert ("negative" in sys.stderr.getvalue()) == bool(sys.stderr.getvalue()) == shown


def test_a_bar_does_not_wait_for_a_long_first_block(monkeypatch):
    monkeypatch.setattr(engines, "_LONG_WORK", 1000)
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)
    for reduce in None, "sum":
        monkeypatch.setattr(sys, "stderr", Terminal())
        batched(abs, engine="replay", reduce=reduce)(Batched.from_arrays(np.ones(1000)))
        assert "abs:   0%" in sys.stderr.getvalue()


INTERRUPTED = """
import signal, sys, threading
import numpy as np
from batchify import Batched, batched, scan

@batched(engine=sys.argv[1])
def days_of_work(x):
    return scan(lambda s, _: (np.sin(s) + x, None), x, length=10**6)[0]

batch = Batched.from_arrays(np.ones(10**7))
days_of_work.explain(batch)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
try:
    days_of_work(batch)
except KeyboardInterrupt:
    print(batched(np.negative, engine=sys.argv[1])(batch)[-1])
"""


@HOST_ENGINES
def test_ctrl_c_stops_a_call_and_leaves_the_engine_usable(name, run_python):
    assert run_python("-c", INTERRUPTED, name) == "-1.0\n"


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


@pytest.mark.slow
def test_offsets_past_2_to_the_31_bytes(real_engine):
    count = 2**31 // 4096 + 70_000
    stack = np.zeros((count, 32, 32), np.float32)
    stack[:, 31, 31] = np.arange(count)
    corners = real_engine.batched(lambda a: a[31, 31] + 1)(real_engine.wrap(stack))
    assert_same(np.asarray(corners), np.arange(1, count + 1, dtype=np.float32), tol=0)


HUGE = np.broadcast_to(np.int8(1), (2, 2**30))


@pytest.mark.parametrize(
    "f",
    [np.sum, np.negative, np.cumsum, np.array, lambda x: np.clip(x, 0, 1) + np.size(x)],
)
def test_an_item_too_large_to_fuse_is_refused_before_it_is_allocated(f):
    def call():
        with pytest.raises(TraceError, match="over a billion elements"):
            batched(f, engine="fused")(Batched.from_arrays(HUGE))

    assert peak_of(call) < 50 * MB


def test_a_field_too_large_to_fuse_does_no_harm_unless_its_values_are_used():
    def f(item):
        huge = np.asarray(item["huge"])
        return item["x"] * np.size(huge) + np.result_type(huge).itemsize + len(huge)

    def call():
        batch = Batched.from_arrays({"huge": HUGE, "x": np.array([1.0, 2.0])})
        result = batched(f, engine="fused")(batch)
        assert result.to_list() == [2.0**31 + 1, 3 * 2.0**30 + 1]

    assert peak_of(call) < 50 * MB
