"""A call on Dask arrays is lazy, and gives what it gives on one machine."""

import pickle
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

from batchify import Batched, BatchError, batched, vmap
from tests.runtime.test_reduce import matrices
from tests.support import assert_same, to_numpy

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.fixture
def real_engine(real_engine):
    if real_engine.device == "opencl":
        pytest.skip("a Dask batch cannot be on OpenCL")
    return real_engine


@dataclass
class Model:
    cov: np.ndarray
    weight: np.ndarray
    name: str = "model"

    def __post_init__(self):
        self.weight = self.weight * 2  # Must run only where the loop runs it.


def whiten(model, shift):
    root = np.linalg.cholesky(model.cov)
    return Model(root + shift, model.weight), model.cov, shift, 1.5


def models(real_engine, count=50, bad=()):
    """The same batch twice: lazy, in chunks that do not line up, and in memory."""
    eager = real_engine.wrap(Model(matrices(count, bad), np.arange(float(count))))
    stacks = eager.arrays
    stacks.cov = da.from_array(stacks.cov, ((20, 0, count - 20), 2, 3), asarray=False)
    stacks.weight = da.from_array(stacks.weight, 15, asarray=False)
    return Batched.from_arrays(stacks), eager


def same(lazy, eager):
    assert lazy.batch_shape == eager.batch_shape
    computed = lazy.compute()
    assert type(computed) is Batched and computed.device == eager.device
    assert_same(computed.to_list(), eager.to_list())


def never(*args, **kwargs):
    raise AssertionError("something was computed")


def test_a_call_is_lazy_and_computes_to_the_same(real_engine):
    lazy, eager = models(real_engine)
    f, shift = real_engine.batched(whiten), np.ones(3)
    with dask.config.set(scheduler=never):
        results = f(lazy, shift)
        again = f(
            results[0],
            2.0,
        )[1]
        assert "Dask" in repr(lazy) and "cov" in lazy._repr_html_()
        assert lazy.nbytes == eager.nbytes and lazy.device == eager.device
        assert f.explain(lazy, shift).flops == f.explain(eager, shift).flops
    expected = f(eager, shift)
    shift[:] = np.nan
    for pair in zip(results, expected, strict=True):
        same(*pair)
    assert isinstance(again.arrays, da.Array) and eager.compute() is eager
    f.check(lazy, 1.0)


def test_one_task_for_each_chunk(monkeypatch):
    from batchify._interop import dask_tasks

    seen, run_chunk = [], dask_tasks.run_chunk
    monkeypatch.setattr(
        dask_tasks, "run_chunk", lambda *a: seen.append(a[0]) or run_chunk(*a)
    )
    f = batched(lambda x: {"sin": np.sin(x), "cos": np.cos(x)}, engine="replay")
    result = f(Batched.from_arrays(da.ones((100, 2), chunks=(30, 2))))
    result.compute()
    assert sorted(chunk.shape for chunk in seen) == [(10,), (30,), (30,), (30,)]
    seen.clear()
    assert_same(result[35]["cos"], np.cos(np.ones(2)))
    assert [chunk.origin for chunk in seen] == [(30,)]


def noisy_root(a, b, rng):
    return np.linalg.cholesky(a * b) + rng.standard_normal()


@pytest.mark.parametrize("reduction", [None, "mean", "min"])
def test_broadcasting_streams_and_failures(real_engine, reduction):
    a = real_engine.array(matrices(21, [4, 20]))
    b = real_engine.array(np.linspace(1, 2, 9))
    lazy = [Batched.from_arrays(da.from_array(x, 4, asarray=False)) for x in (a, b)]
    eager = [Batched.from_arrays(x) for x in (a, b)]

    def compare(got, expected):
        if reduction:
            return assert_same(to_numpy(got), to_numpy(expected))
        return same(got, expected)

    def call(f, a, b):
        return f(a[:, None], b, np.random.default_rng(0))

    f = real_engine.batched(noisy_root, on_error="mask", reduce=reduction)
    expected, expected_ok = call(f, *eager)
    for arguments in lazy, (eager[0], lazy[1]):
        got, ok = call(f, *arguments)
        compare(got, expected)
        assert_same(to_numpy(dask.compute(ok)[0]), to_numpy(expected_ok))

    f, errors = real_engine.batched(noisy_root, reduce=reduction), []
    for arguments in lazy, eager:
        with pytest.raises(np.linalg.LinAlgError) as caught:
            call(f, *arguments).compute()
        errors.append(caught.value)
    assert str(errors[0]) == str(errors[1])
    assert_same(errors[0].indices, errors[1].indices)
    compare(errors[0].result, errors[1].result)


def test_a_failure_is_never_lost():
    def positive(x):
        if x < 0:
            raise ValueError("negative")
        return x

    x = Batched.from_arrays(da.from_array(np.array([1.0, 0, 3, -1, 2, -5]), 2))
    checked = batched(positive, engine="replay")(x)
    inverse = batched(lambda x: np.linalg.inv(x * np.eye(2)), engine="replay")
    total = batched(abs, engine="replay", reduce="sum")
    for finish in inverse(checked).compute, lambda: total(checked), checked[2:].to_list:
        with pytest.raises(ValueError, match="negative") as caught:
            finish()
        assert caught.value.indices.tolist() == [3, 5]
    with pytest.raises(BatchError, match="item 5 failed"):
        checked.arrays[4:].compute()


def test_a_lazy_batch_is_still_a_batch():
    x = np.arange(120, dtype=np.float64).reshape(6, 5, 4)
    n = np.arange(30).reshape(6, 5)
    eager = Batched.from_arrays({"x": x, "n": n}, batch_ndim=2)
    lazy = Batched.from_arrays({"x": da.from_array(x, 2), "n": n}, batch_ndim=2)
    with dask.config.set(scheduler="synchronous"):
        for index in (
            *(1, np.s_[::-2], np.s_[:, None], np.s_[..., [3, 0]], np.s_[2:2], "x"),
            *(n % 7 == 0, np.s_[[1, 4], [0, -1]], np.s_[1, None, [2, 3]], n[:, 0] < 0),
        ):
            same(lazy[index], eager[index])
        same(lazy[lazy.arrays["n"] > 11], eager[n > 11])
        same(lazy.astype(np.float32).copy(), eager.astype(np.float32))
        same(Batched.concatenate([eager, lazy]), Batched.concatenate([eager, eager]))
        assert_same(lazy[4, -1], eager[4, -1])
        assert_same(list(lazy[:, 1]), list(eager[:, 1]))
        assert_same(np.asarray(lazy.x), x)
        with pytest.raises(IndexError, match="out of range"):
            lazy[[6]]
    records = np.array([(1, 2.0), (3, 4.0)], [("a", "i4"), ("b", "f8")])
    same(Batched.from_arrays(da.from_array(records, 1)), Batched.from_arrays(records))


def test_no_items_and_empty_items():
    f = batched(lambda x: x + 1, engine="replay")
    for shape in (0, 3), (5, 0):
        lazy = Batched.from_arrays(da.ones(shape, chunks=2))
        assert f(lazy).compute().arrays.shape == shape
        assert_same(batched(f, reduce="sum")(lazy), np.zeros(shape[1]))


def test_what_cannot_work_is_refused():
    x, f = da.ones((6, 3), chunks=2), batched(lambda x, y=0: x + y, engine="replay")
    lazy = Batched.from_arrays(x)
    with pytest.raises(TypeError, match="y is a Dask array"):
        f(lazy, x)
    with pytest.raises(TypeError, match=r"dask\.array\.store"):
        f.into(lazy.compute(), lazy)
    with pytest.raises(TypeError, match="vmap does not take"):
        vmap(f)(x)
    with pytest.raises(TypeError, match="Ragged"):
        f(Batched.from_offsets(np.ones((6, 3)), range(7)), lazy)
    with pytest.raises(TypeError, match="compute"):
        pickle.dumps(lazy)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        Batched.from_arrays(x[x[:, 0] > 0])
    with pytest.raises(TypeError, match="masked"):
        Batched.from_arrays(da.ma.masked_less(x, 0))
    for wrong in lambda c: c[:1], lambda c: c.astype("f4"):
        liar = x.rechunk((2, 3)).map_blocks(wrong, meta=x._meta)
        with pytest.raises(ValueError, match=r"promised float64 of shape \(2, 3\)"):
            f(Batched.from_arrays(liar)).compute()


@pytest.mark.gpu
def test_chunks_move_to_a_gpu_and_back():
    lazy = Batched.from_arrays(da.from_array(matrices(10), 4)).to("cuda")
    result = batched(np.linalg.inv)(lazy)
    assert result.compute().device.startswith("cuda")
    assert_same(result.to("cpu").compute().arrays, np.linalg.inv(matrices(10)))


CLUSTER = """
import os
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from batchify import Batched, BatchError, batched


class TooLarge(Exception):
    pass


@dataclass
class Point:
    x: np.ndarray


@batched
def scaled(x):
    return SCALE * x


@batched(engine="fused")
def step(point, rng):
    if point.x[0] % 1500 == 1499:
        raise TooLarge("no")
    return Point(scaled(point.x) + rng.random())


def load(chunk):
    # The first worker to reach a late chunk dies, with the results that it holds.
    if chunk[0, 0] == 2800 and not Path("killed").exists():
        Path("killed").write_text(str(os.getpid()))
        os._exit(1)
    return chunk


if __name__ == "__main__":
    SCALE = 3.0
    x = np.arange(4000.0)[:, None] * np.ones(2)
    eager = Batched.from_arrays(Point(x))
    loaded = da.from_array(x, (200, 2)).map_blocks(load, meta=x)
    lazy = Batched.from_arrays(Point(loaded))
    mean = batched(step, on_error="mask", reduce="mean")
    masked = batched(step, on_error="mask")
    rng = lambda: np.random.default_rng(0)
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, local_directory=".",
        ) as cluster,
        Client(cluster) as client,
    ):
        workers = client.run(os.getpid).values()
        got, expected = masked(lazy, rng())[0].compute(), masked(eager, rng())[0]
        assert int(Path("killed").read_text()) in workers and len(workers) == 2
        np.testing.assert_array_equal(got.x, expected.x)
        np.testing.assert_allclose(mean(lazy, rng())[0].x, mean(eager, rng())[0].x)
        try:
            step(lazy, rng()).compute()
        except TooLarge as error:
            print(isinstance(error, BatchError), error.indices)
        print(client.submit(step, eager[:1], rng()).result()[0].x == expected[0].x)
"""


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker(run_python):
    """Run by ``-c``, as in a notebook, so that workers cannot import the script."""
    pytest.importorskip("distributed")
    assert run_python("-c", CLUSTER).splitlines() == [
        "True [1499 2999]",
        "[ True  True]",
    ]


@pytest.mark.parametrize(
    "use",
    [
        lambda lazy, mapped: batched(np.dot)(lazy, Batched.from_arrays(mapped)),
        lambda lazy, mapped: batched(lambda pair: np.dot(*pair))(
            Batched.from_arrays((lazy.arrays, mapped))
        ),
        lambda lazy, mapped: batched(np.sum)(
            Batched.concatenate([Batched.from_arrays(mapped), lazy[:0]])
        ),
    ],
)
def test_a_mapped_file_beside_a_dask_batch_is_not_loaded(tmp_path, use):
    mapped = np.memmap(tmp_path / "rows", "f8", "w+", shape=(2000, 1000))
    mapped[:, 0] = np.arange(2000)
    lazy = Batched.from_arrays(da.ones(mapped.shape, chunks=(100, -1)))
    with dask.config.set({"scheduler": "sync", "array.chunk-size": "1MB"}):
        use(lazy, mapped).compute()  # Compiling takes memory too.
        tracemalloc.start()
        try:
            result = use(lazy, mapped).compute()
            assert tracemalloc.get_traced_memory()[1] < mapped.nbytes // 2
        finally:
            tracemalloc.stop()
    assert_same(result.arrays, np.arange(2000.0))
