import numpy as np
import pytest

from batchify import Batched, BatchError, batched, config
from tests.data.samples import Bar, Foo, make_bars, update
from tests.support import assert_same, to_numpy

STACK = np.random.default_rng(0).normal(size=(40, 3, 3))


def mix(a):
    return a @ a.T + a.T


MIXED = STACK @ STACK.mT + STACK.mT


def test_into_another_batch_and_in_place(engine):
    f, items = engine.batched(update), make_bars(19)
    bars, once = engine.pack(items), list(map(update, items))
    other = engine.pack(items[::-1])
    assert f.into(other, bars) is other
    assert_same(other.to_list(), once)
    result = f(bars)  # Its foo.A is borrowed, but already is the result.
    f.into(result, bars)
    f.into(result, result)
    assert_same(result.to_list(), list(map(update, once)))
    assert_same(bars.to_list(), items, tol=0)


VIEWS = {
    "itself": lambda x: (x[:40], x[:40]),
    "transposed": lambda x: (x[:40].transpose((0, 2, 1)), x[:40]),
    "shifted up": lambda x: (x[1:41], x[:40]),
    "shifted down": lambda x: (x[:40], x[1:41]),
    "reversed": lambda x: (x[39::-1], x[:40]),
    "interleaved": lambda x: (x[1::2], x[::2]),
    "with gaps": lambda x: (x[::2], x[:40].copy()),
}


def test_outputs_that_overlap_inputs_or_have_gaps(real_engine):
    f, config.memory_budget = real_engine.batched(mix), 500
    for name, views in VIEWS.items():
        out, source = views(real_engine.array(np.zeros((80, 3, 3))))
        source[...] = real_engine.array(STACK)
        f.into(Batched.from_arrays(out), Batched.from_arrays(source))
        assert_same(to_numpy(out), MIXED, path=name)


def test_outputs_in_any_host_layout(engine):
    if engine.device != "cpu":
        pytest.skip("a GPU has no such layouts")
    records = np.zeros(40, [("flag", "u1"), ("a", "f8", (3, 3)), ("b", ">f8", (3, 3))])
    out = Batched.from_arrays(records)
    engine.batched(lambda a: (mix(a), -a)).into((out.a, out.b), engine.wrap(STACK))
    assert_same((records["a"], records["b"].astype(float)), (MIXED, -STACK))
    assert not records["flag"].any()


def test_swapped_shared_and_broadcast_inputs_are_read_first(real_engine):
    config.memory_budget = 500
    foo = real_engine.wrap(Foo(STACK.copy(), MIXED.copy()))
    real_engine.batched(lambda foo: Foo(foo.B, foo.A)).into(foo, foo)
    assert_same(foo.to("cpu").arrays, Foo(MIXED, STACK), tol=0)
    real_engine.batched(lambda foo: Foo(-foo.B, foo.A)).into(foo, foo)
    assert_same(foo.to("cpu").arrays, Foo(-STACK, MIXED), tol=0)
    subtract = real_engine.batched(lambda a, b: a - b)
    for first in (lambda b: b.arrays[0], lambda b: b[:1]):
        batch = real_engine.wrap(STACK.copy())
        subtract.into(batch, batch, first(batch))
        assert_same(np.asarray(batch), STACK - STACK[0])


def test_a_shared_value_that_is_passed_through(real_engine):
    f = real_engine.batched(lambda a, gain: {"a": a * gain, "gain": gain})
    batch = real_engine.wrap(STACK)
    out = f(batch, 2.0)
    f.into(out, batch, 2.0)
    with pytest.raises(ValueError, match=r"out\['gain'\] is borrowed"):
        f.into(out, batch, 3.0)
    reordered = real_engine.wrap({"gain": np.zeros(40), "a": np.zeros((40, 3, 3))})
    f.into(reordered, batch, 3.0)
    assert_same(reordered[7], {"a": STACK[7] * 3, "gain": 3.0})


def test_it_never_writes_through_what_is_borrowed_or_held_twice(real_engine):
    items = make_bars(4)
    bars, f = real_engine.pack(items), real_engine.batched(update)
    a, b, c = (real_engine.array(np.zeros((4, 3, 3))) for _ in range(3))
    repeated = real_engine.batched(lambda _, x: x)(bars, c[0]).arrays
    other = bars.copy()
    for out, message in [
        (f(other), "out.foo.A is borrowed"),
        (f(other)[:], "out.foo.A is borrowed"),
        (Bar(a, Foo(b, a)), "out.C shares memory with out.foo.B"),
        (Bar(a, Foo(b, repeated)), "out.foo.B holds the same"),
    ]:
        out = out if isinstance(out, Batched) else Batched.from_arrays(out)
        with pytest.raises(ValueError, match=message):
            f.into(out, bars[::-1])
    with pytest.raises(ValueError, match="out is borrowed"):
        real_engine.batched(mix).into(f(other).foo.A, bars.C)
    assert_same(other.to_list(), items, tol=0)
    assert not any(to_numpy(x).any() for x in (a, b, c))


def test_an_out_that_does_not_fit(real_engine):
    f, bars = real_engine.batched(update), real_engine.pack(make_bars(4))
    for out, error, message in [
        (bars.arrays, TypeError, "out.C is a (nda|A)rray"),
        (bars.foo, ValueError, "out holds a Foo .* but the result has a Bar"),
        (bars[:3], ValueError, r"batch shape \(3,\) .* result has \(4,\)"),
        (bars.astype("f4"), ValueError, "out.C holds float32 .* never casts"),
        (real_engine.pack(make_bars(4, 2)), ValueError, r"shape \(2, 2\)"),
    ]:
        with pytest.raises(error, match=message):
            f.into(out, bars)
    frozen = STACK.copy()
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        real_engine.batched(mix).into(*map(Batched.from_arrays, (frozen, STACK)))


def test_failed_items(real_engine):
    stack = np.stack([4 * np.eye(2), -np.eye(2)])
    batch = real_engine.wrap(stack.copy())
    with pytest.raises(BatchError) as caught:
        real_engine.batched(np.linalg.cholesky).into(batch, batch)
    assert caught.value.result is batch and caught.value.indices.tolist() == [1]
    assert_same(batch.to_list(), [2 * np.eye(2), np.full((2, 2), np.nan)])
    masked = real_engine.batched(np.linalg.cholesky, on_error="mask")
    result, ok = masked.into(batch, real_engine.wrap(stack[::-1]))
    assert result is batch and ok.tolist() == [False, True]


@pytest.mark.parametrize("shift", [0, 1])
def test_one_file_mapped_twice(tmp_path, shift):
    path, config.memory_budget = tmp_path / "items", 500
    np.concatenate([STACK, STACK]).tofile(path)
    source = np.memmap(path, "f8", "r", shape=STACK.shape)
    out = np.memmap(path, "f8", "r+", offset=72 * shift, shape=STACK.shape)
    batched(mix, engine="replay").into(*map(Batched.from_arrays, (out, source)))
    assert_same(np.asarray(out), MIXED)
