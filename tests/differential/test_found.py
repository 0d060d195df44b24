"""The faults that long runs of random programs have found, each shrunk."""

import numpy as np

from tests.support import Each


def test_the_parts_of_a_python_bool_are_ints(engine):
    def f(x, shared):
        flags = x > 0.1, shared > 0.1, np.float64(x) > 0.1
        return [(np.real(b), b.imag, b.conjugate()) for b in flags]

    engine.assert_matches_loop(f, Each([0.5, -1.0]), 2.0)
