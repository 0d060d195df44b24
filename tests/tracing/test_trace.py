"""The tracer alone: what it emits, and what it keeps track of."""

from collections import Counter

import numpy as np
import pytest

from batchify import BatchedMatrix, TraceError
from batchify._ir import ArrayType, close, verify
from batchify._tracing import Trace, call_numpy, is_concrete, matrix, value_of
from batchify._transforms import simplify

FLOAT = np.dtype(float)
LAYOUT_ONLY = {"constant", "reshape", "transpose", "broadcast", "slice"}


def parameter(*shape, dtype=FLOAT, value=None):
    kind = "array" if shape else "scalar"
    type_ = ArrayType(shape, np.dtype(dtype))
    return matrix.parameter(type_, batched=value is None, kind=kind, value=value)


def work_of(f):
    """The primitives that compute something, for a (3, 3) array and an index."""
    with Trace() as trace:
        result = f(parameter(3, 3), parameter(dtype=int))
        graph = trace.finish([value_of(result)])
    verify(graph)
    return Counter(n.op for n in simplify(graph).nodes if n.op not in LAYOUT_ONLY)


@pytest.mark.parametrize(
    ("f", "work"),
    [
        (lambda a, i: a[1:, ::-1].T[0, None], {}),
        (lambda a, i: np.diag(a), {}),
        (lambda a, i: a**2, {"multiply": 1}),
        (lambda a, i: np.dot(a, a[0]), {"matmul": 1}),
        (lambda a, i: np.tensordot(a, a), {"matmul": 1}),
        (lambda a, i: np.einsum("ji,jk,kl", a, a, a), {"matmul": 2}),
        (lambda a, i: np.einsum("i,j", a[0], a[1]), {"multiply": 1}),
        (lambda a, i: a[np.argmax(a[0])], {"reduce": 1, "gather": 1}),
    ],
)
def test_only_the_needed_work_is_emitted(f, work):
    assert work_of(f) == work


def test_a_traced_index_is_one_checked_gather():
    work = work_of(lambda a, i: a[:, i])
    assert (work["gather"], work["check"]) == (1, 1)


def test_nodes_carry_the_line_of_the_caller():
    with Trace() as trace:
        np.var(parameter(3))
    places = {(node.source.file, node.source.function) for node in trace.builder.nodes}
    assert places == {(__file__, "test_nodes_carry_the_line_of_the_caller")}


def test_a_local_array_is_concrete_until_a_traced_value_is_written():
    with Trace() as trace:
        local = call_numpy(np.arange, 4)
        local[1:] *= 2
        assert isinstance(local, BatchedMatrix)
        assert [10, 11, 12][local[1]] == 12
        assert np.asarray(np.unique(local // 4)).tolist() == [0, 1]
        assert not trace.builder.nodes
        view = local[:2]
        local[0] = parameter(dtype=int)
        assert not is_concrete(view)
        with pytest.raises(TraceError):
            np.setxor1d(view, 0)


def test_only_shared_values_that_tracing_needs_are_specialised():
    with Trace() as trace:
        x = parameter(4)
        end, step, gain = (parameter(value=np.float64(v)) for v in (1, 0.25, 3))
        mask = parameter(4, dtype=bool, value=np.arange(4) > 0)
        index = parameter(dtype=int, value=np.int64(2))
        y = x * gain + x[index]
        y[mask] = 0
        assert trace.specialised == set()
        assert int(end / step) == 4
        assert x[mask].shape == (3,)
        assert trace.specialised == {1, 2, 4}


@pytest.mark.parametrize("use", [np.sin, lambda x: x[0], lambda x: x + 1, np.sum])
def test_a_value_is_refused_after_its_trace(use):
    with Trace():
        kept = parameter(3) * 2
    with pytest.raises(TraceError, match="outside the call"):
        use(kept)
    with Trace(), pytest.raises(TraceError, match="outside the call"):
        use(kept)


def test_a_swallowed_refusal_stays_on_record():
    with Trace() as trace, pytest.raises(TraceError) as caught:
        np.setxor1d(parameter(3), 0)
    assert trace.refusals == [caught.value]


def test_restoring_undoes_and_returns_the_writes_to_older_arrays():
    with Trace() as trace:
        array = call_numpy(np.zeros, 3)
        array[2] = 5
        mark = trace.mark()
        array[0] = 1
        younger = call_numpy(np.zeros, 1)
        younger[0] = 7
        (undone,) = trace.restore(mark).values()
        assert (array.tolist(), younger.tolist()) == ([0, 0, 5], [7])
    assert undone.tolist() == [1, 0, 5]


def test_a_loop_body_captures_outer_values_and_may_not_write_to_them():
    with Trace() as trace:
        x = parameter(3)
        outer = x * 2
        with trace.nested():
            inner = outer + outer
            (body,), captured = close([trace.finish([value_of(inner)])])
            verify(body)
            with pytest.raises(TraceError, match="made outside"):
                outer[0] = 1
        assert captured == [value_of(outer)]
        with pytest.raises(TraceError, match="loop body"):
            inner + 1
