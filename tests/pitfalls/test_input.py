"""Items as people have them."""

import re

import numpy as np
import pytest

from batchify import Batched, TraceError, batched
from tests.support import Each, assert_same

HOSTILE = ['"); abort(); //', "*/ #error", "a\n#error\n", "%0 = {0} é\\", "__import__"]


def test_matrices_typed_as_integers(engine):
    def f(a, b):
        return np.linalg.solve(a, b), np.linalg.norm(a), a / 2, a @ b, a.mean(), a // 2

    matrices = Each([np.array([[2, 1], [1, 3]]), np.array([[7, 0], [-1, 1]])])
    engine.assert_matches_loop(f, matrices, np.array([1, 2]))


def test_nested_lists_of_literals(engine):
    rows = Each([[[2, 1], [1, 3]], [[0.5, 0], [True, 4]]])
    engine.assert_matches_loop(lambda a: np.linalg.inv(a) @ np.array(a[0]) * 1.0, rows)


def test_mixed_items_keep_every_digit(engine):
    def f(item):
        return item["gain"] * item["x"] + 1

    items = [
        {"gain": 2, "x": np.array([1, 2])},
        {"x": np.float32([0.5, 0.25]), "gain": np.float32(3)},
        {"gain": 0.1, "x": np.array([1 / 3, 1e-12])},
    ]
    result = engine.batched(f)(engine.pack(item for item in items))
    assert_same(np.asarray(result), np.array([f(item) for item in items]), tol=1e-15)


def test_the_order_of_keys_may_change_between_calls(engine):
    def f(item, by):
        return item["a"] * by["a"] - item["b"] * by["b"], np.array([*item.values()])

    function = engine.batched(f)
    pair = {"a": 1.0, "b": 10.0}, {"b": 10.0, "a": 1.0}
    for item, by in [pair, pair[::-1]]:
        got = function(engine.pack([item]), by)
        assert_same((got[0][0], got[1][0]), f(item, by))


def test_names_never_become_code(engine):
    source = """def f(item, shared):
        if item[keys[0]] < 0:
            raise ValueError(keys[2])
        return {key: item[key] * shared[key] for key in keys}"""
    namespace = {"keys": HOSTILE}
    exec(compile(source, "".join(HOSTILE), "exec"), namespace)
    f = namespace["f"]
    f.__name__ = f.__qualname__ = HOSTILE[0]
    items = Each(dict.fromkeys(HOSTILE, x) for x in (1.0, -1.0))
    shared = dict.fromkeys(HOSTILE, np.ones(2))
    engine.assert_matches_loop(f, items, shared, fails=True)
    if engine.is_fused:
        kernel = engine.batched(f).explain(engine.pack(items), shared).source
        assert not re.search("abort|#error|é|__import__", kernel)


@pytest.mark.parametrize("dtype", [np.longdouble, "M8[s]"])
def test_a_dtype_that_no_engine_has_is_named(dtype):
    if np.dtype(dtype) == np.float64:
        pytest.skip("a long double is a double on this system")
    message = rf"\['x'\].*{np.dtype(dtype).name[:8]}"
    with pytest.raises((TypeError, TraceError), match=message):
        batch = Batched.from_list([{"x": np.zeros(2, dtype)}])
        batched(lambda item: item["x"] + item["x"])(batch)


def test_dicts_whose_keys_are_attributes(real_engine):
    class Bunch(dict):
        def __init__(self, **entries):
            super().__init__(entries)
            self.__dict__ = self

    class Dotted(dict):
        __getattr__ = dict.__getitem__

    real_engine.assert_matches_loop(lambda x, c: x * c["k"], Each([1.0]), Bunch(k=2.0))
    with pytest.raises(TypeError, match="item 0: a Dotted is not an array"):
        real_engine.pack([Dotted(x=1.0)])
