"""Symbolic places agree with integer arithmetic, and stay within their bounds."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from batchify._kernel.builder import KernelBuilder, bounds
from batchify._kernel.indexing import clamp, divide, is_below, is_same
from batchify._kernel.ir import Index

OPERATIONS = {
    "minimum": min,
    "maximum": max,
    "less": lambda a, b: a < b,
    "equal": lambda a, b: a == b,
}


def evaluate(x, counters):
    if isinstance(x, int):
        return x
    if isinstance(x, Index):
        return x.offset + sum(evaluate(op, counters) * k for op, k in x.terms)
    if x in counters or x.name == "constant":
        return counters.get(x, x.value)
    if x.index is None:
        return OPERATIONS[x.name](*(evaluate(arg, counters) for arg in x.args))
    at = evaluate(x.index, counters)
    if x.name == "index":
        return at
    assert at >= 0
    return at // x.value if x.name == "quotient" else at % x.value


@given(
    factors=st.tuples(st.integers(-8, 8), st.integers(-8, 8)),
    offset=st.integers(-20, 20),
    divisor=st.integers(1, 12),
    limit=st.integers(0, 20),
)
def test_against_integers(factors, offset, divisor, limit):
    builder = KernelBuilder()
    i, j = builder.variable("counter", 0, 4), builder.variable("counter", 1, 3)
    at = Index(0, ((i, 1),)) * factors[0] + Index(0, ((j, 1),)) * factors[1] + offset
    places = [*divide(builder, at, divisor), clamp(builder, at, 0, limit)]
    flags = [is_below(builder, at, limit).re, is_same(builder, at, limit).re]
    for a, b in itertools.product(range(5), range(1, 4)):
        n = a * factors[0] + b * factors[1] + offset
        found = [evaluate(x, {i: a, j: b}) for x in places + flags]
        assert found == [
            *divmod(n, divisor),
            min(max(n, 0), limit),
            n < limit,
            n == limit,
        ]
        for place, value in zip(places, found, strict=False):
            assert bounds(place)[0] <= value <= bounds(place)[1]
