"""Items that take every side of the branches in these tests, and a table's helpers."""

import numpy as np
import pytest

from tests.support import Each

VECTORS = Each(
    [
        *np.random.default_rng(0).normal(size=(20, 3)),
        *(np.full(3, value) for value in (-2.0, 0.0, 2.0)),
    ]
)


def cases(*functions):
    return pytest.mark.parametrize("f", functions, ids=lambda f: f.__name__)


class Table(list):
    """A decorator that collects functions, and a mark that runs a test on each."""

    def __call__(self, function):
        self.append(function)
        return function

    @property
    def each(self):
        return cases(*self)


def without_source(text, name="f"):
    """A function as a REPL makes it."""
    namespace = {"__name__": "__main__"}
    exec(compile(text, "<stdin>", "exec"), namespace)
    return namespace[name]
