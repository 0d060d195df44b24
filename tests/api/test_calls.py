"""What is mapped, what is shared, and what comes back."""

import inspect
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

from batchify import Batched, TraceError, batched, config, vmap
from tests.data.samples import Foo, make_bars, make_tracks, update
from tests.support import Each, assert_same, to_numpy


@batched
def scale(x: np.ndarray, by: float = 2.0) -> np.ndarray:
    """Scale one vector."""
    return x * by


@dataclass
class Gain:
    k: np.ndarray

    @batched
    def apply(self, x):
        return self.k @ x

    @batched
    @staticmethod
    def square(x):
        return x * x

    @classmethod
    @batched
    def of(cls, x):
        return cls(np.outer(x, x))


VECTORS = np.arange(8.0).reshape(4, 2)


def test_a_passed_through_field_is_not_copied(engine):
    items = make_bars(9)
    engine.assert_matches_loop(update, Each(items))
    bars = engine.pack(items)
    assert engine.batched(update)(bars).arrays.foo.A is bars.arrays.foo.A


def test_the_type_decides_what_is_mapped(engine):
    rng = np.random.default_rng(0)
    shared, stack, b = rng.normal(size=(3, 3)), *rng.normal(size=(2, 3, 3, 3))

    def f(foo, *rest, options):
        return np.linalg.solve(foo.A, rest[0][0]) * options["gain"] + foo.B[0], foo

    foo = Foo(A=shared, B=engine.wrap(stack))
    x, foos = engine.batched(f)(foo, engine.wrap(b), options={"gain": 0.5})
    for i in range(3):
        expected = f(Foo(shared, stack[i]), b[i], options={"gain": 0.5})
        assert_same((x[i], foos[i]), expected)
    before = shared.copy()
    shared[:] = 0
    assert_same(foos[2].A, before, tol=0)


def test_python_numbers_stay_weak(engine):
    def f(track, gain):
        weight = track.weight * gain
        return track.mean * weight, weight, track.hits + 1, track.extras, gain

    tracks = pickle.loads(pickle.dumps(engine.pack(make_tracks(6))))[[5, 0, 2]]
    engine.assert_matches_loop(f, Each(tracks), 0.1)
    assert engine.batched(f)(tracks, 0.1)[0].arrays.dtype == np.float32
    assert engine.batched(f)(tracks, np.float64(0.1))[0].arrays.dtype == np.float64


def test_forms_of_result(engine):
    def f(a):
        return a.T, a.T, (a[0], 1.5), None, "label", np.eye(2), [a[0, 0]]

    matrices = Each(np.eye(2) + np.arange(12.0).reshape(3, 2, 2))
    result = engine.assert_matches_loop(f, matrices)
    assert type(result) is tuple
    assert all(isinstance(part, Batched) for part in result)
    signed = engine.assert_matches_loop(np.linalg.slogdet, matrices)
    assert isinstance(signed.logabsdet, Batched)
    engine.assert_matches_loop(lambda a: a, matrices)
    engine.assert_matches_loop(lambda a: None, matrices)


def test_no_items_one_item_and_empty_items(engine):
    f = engine.batched(lambda a: (np.linalg.cholesky(a @ a.T + np.eye(2)), a * 2))
    for shape in [(0,), (1,), (3, 0), (0, 3)]:
        stack = np.ones((*shape, 2, 0), np.float32)
        root, empty = f(engine.wrap(stack, batch_ndim=len(shape)))
        assert_same(np.asarray(root), np.broadcast_to(np.eye(2), (*shape, 2, 2)))
        assert_same(np.asarray(empty), stack)


def _unaligned(array):
    memory = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype)
    memory[:] = array.ravel()
    return memory.reshape(array.shape)


def test_inputs_in_any_layout(engine):
    f = engine.batched(lambda a, b: a @ b)
    base = np.random.default_rng(0).normal(size=(21, 3, 3))
    flipped, repeated = base[::-1, ::-1], np.broadcast_to(base[0], base.shape)
    odd = [base.mT, flipped, repeated, np.asfortranarray(base), _unaligned(base)]
    for stack in (*odd, base.astype(">f8")):
        assert_same(np.asarray(f(engine.wrap(stack), stack[1])), stack @ stack[1])


def test_with_no_batch_the_function_is_simply_called():
    assert_same(scale(VECTORS[1]), VECTORS[1] * 2)
    masked, ring = np.ma.masked_equal([1, 0], 0), []
    ring.append(ring)
    assert scale(masked).mask.tolist() == [False, True]
    assert batched(len)(ring) == 1
    with pytest.raises(TypeError, match="needs a Batched"):
        batched(len, on_error="mask")([])
    for method in (scale.explain, scale.check):
        with pytest.raises(TypeError, match="needs a Batched"):
            method(VECTORS)


def test_methods():
    gain, vectors = Gain(np.diag([1.0, 2.0])), Batched.from_arrays(VECTORS)
    expected = VECTORS * [1, 2]
    assert_same(gain.apply(vectors).arrays, expected)
    assert_same(gain.apply(VECTORS[1]), expected[1])
    assert_same(gain.apply.into(vectors.copy(), vectors).arrays, expected)
    assert_same(Gain.apply(Batched.from_list([gain]), VECTORS[1])[0], expected[1])
    assert_same(gain.square(vectors).arrays, VECTORS**2)
    assert_same(Gain.of(vectors)[1], Gain.of(VECTORS[1]))
    assert_same(batched(gain.apply, engine="replay")(vectors).arrays, expected)
    assert list(inspect.signature(gain.apply).parameters) == ["x"]
    gain.apply.check(vectors)


def test_the_decorator_keeps_what_describes_the_function():
    assert (scale.__name__, scale.__doc__) == ("scale", "Scale one vector.")
    assert inspect.signature(scale) == inspect.signature(scale.__wrapped__)
    assert inspect.get_annotations(scale)["by"] is float
    assert scale.__module__ == __name__


def test_batched_functions_pickle():
    def clone(f):
        return pickle.loads(pickle.dumps(f))

    assert clone(scale) is scale
    bars = Batched.from_list(make_bars(2))
    replayed = clone(batched(update, engine="replay", on_error="mask"))
    assert replayed.explain(bars).engine == "replay"
    assert replayed(bars)[1].all()
    assert_same(clone(Gain(np.eye(2)).apply)(VECTORS[1]), VECTORS[1])


def test_a_batched_function_is_inlined_in_another(engine):
    inner = engine.batched(lambda x: np.array([np.cos(x[0]), 1.0]))
    gain = Gain(np.diag([1.0, 2.0]))
    engine.assert_matches_loop(lambda x: gain.apply(scale(inner(x))), Each(VECTORS))


def test_bad_options():
    with pytest.raises(ValueError, match=r"engine must be one of .*'fused'"):
        batched(engine="cuda")
    with pytest.raises(ValueError, match="on_error must be one of"):
        batched(len, on_error="ignore")
    with pytest.raises(TypeError, match="options by keyword"):
        batched("fused")


def test_bad_arguments_are_named():
    vectors, ring = Batched.from_arrays(VECTORS), []
    ring.append(ring)
    for by, error, message in [
        (vectors[:3], ValueError, r"x has \(4,\), by has \(3,\)"),
        ({"k": np.ma.ones(2)}, TypeError, r"by\['k'\]: a masked array"),
        (np.eye(2).view(np.matrix), TypeError, "by: an np.matrix"),
        (ring, ValueError, r"argument by, \[0\] leads back"),
    ]:
        with pytest.raises(error, match=message):
            scale(vectors, by)
    with pytest.raises(TypeError, match="unexpected keyword argument 'bye'"):
        scale(vectors, bye=1.0)
    with pytest.raises(TraceError, match="given a Batched inside"):
        batched(lambda x: scale(vectors))(vectors)


@pytest.mark.gpu
def test_the_device_follows_the_data():
    import cupy

    host, factor = Batched.from_arrays(VECTORS), np.array([1.0, 2.0])
    for by in (factor, cupy.asarray(factor)):
        result = scale(host.to("cuda"), by)
        assert result.device == "cuda:0"
        assert_same(to_numpy(result.arrays), VECTORS * factor)
    with pytest.raises(ValueError, match="x is on cpu, by is on cuda:0"):
        scale(host, host.to("cuda"))
    with pytest.raises(ValueError, match="x is on cpu, by is on cuda:0"):
        scale(host, cupy.asarray(factor))


def test_an_array_reshaped_in_place_never_reaches_a_kernel():
    stack = np.ones((8, 2))
    batch = Batched.from_arrays(stack)
    stack.resize(2, 8)
    with pytest.raises(ValueError, match="reshaped in place"):
        scale(batch)


class Unregistered:
    def __init__(self, x):
        self.x = x


def test_a_plain_class_as_the_result_can_be_passed_on():
    made = batched(lambda x: Unregistered(x + 1), engine="replay")(
        Batched.from_arrays(VECTORS)
    )
    made = pickle.loads(pickle.dumps(made))
    assert_same(made[1], Unregistered(VECTORS[1] + 1))
    assert_same(batched(lambda u: u.x, engine="replay")(made).arrays, made.x.arrays)


def test_a_batch_that_is_no_argument_cannot_be_read():
    vectors = Batched.from_arrays(VECTORS)
    for read in (lambda b: b[0], lambda b: b.arrays[0], np.asarray, list):
        with pytest.raises(TraceError, match="not one of its arguments"):
            batched(lambda x, o, f: x + f(o.x))(vectors, Unregistered(vectors), read)


def test_an_object_may_hold_the_batch_that_its_method_maps():
    class Simulation(Unregistered):
        @batched(engine="replay")
        def step(self, x):
            return x * 2

    simulation = Simulation(Batched.from_arrays(VECTORS))
    for _ in range(12):
        simulation.x = simulation.step(simulation.x)
    assert_same(simulation.x.arrays, VECTORS * 4096)


def test_an_items_random_stream_depends_on_its_flat_position_alone(real_engine):
    f = real_engine.batched(lambda o, x: x + o["rng"].random())
    zeros, rng = real_engine.wrap(np.zeros(12)), np.random.default_rng(0)

    def seeded():
        return {"rng": np.random.default_rng(0)}

    f.explain({"rng": rng}, zeros)
    first, second = (np.asarray(f({"rng": rng}, zeros)) for _ in range(2))
    assert len({*first, *second}) == 24
    config.memory_budget = 80
    grid = real_engine.wrap(np.zeros((3, 4)), batch_ndim=2)
    assert_same(np.asarray(f(seeded(), grid)).ravel(), first, tol=0)
    assert_same(to_numpy(vmap(f, (None, 0))(seeded(), zeros.arrays)), first, tol=0)
    assert_same(np.asarray(f.into(zeros, seeded(), zeros)), first, tol=0)
