import numpy as np
import pytest
from numpy.testing import assert_array_equal

from batchify._transforms import resolve_failures, simplify
from tests.transforms.graphs import Builder, operations, run


def resolved(graph, on_error):
    graph, failures = resolve_failures(simplify(graph), on_error)
    graph = simplify(graph)
    assert "check" not in operations(graph)
    return graph, np.array(["", *(failure.message for failure in failures)])


def two_checks():
    b = Builder()
    x = b.take()
    b.check(b.apply("less", x, 0), "negative")
    b.check(b.apply("less", x, 1), "small")
    dtypes = map(np.dtype, ("float32", "complex128", "int8", "bool"))
    return b.finish([b.emit("cast", x, dtype=dtype) for dtype in dtypes])


def test_the_first_failure_is_reported_and_results_are_blanked():
    graph, messages = resolved(two_checks(), "raise")
    (real, complex_, integer, flag, status), alarm = run(graph, np.array([-1, 0.5, 2]))
    assert alarm
    assert status.dtype == np.uint8
    assert_array_equal(messages[status], ["negative", "small", ""])
    assert_array_equal([real, complex_.real], [[np.nan, np.nan, 2]] * 2)
    assert_array_equal(complex_.imag, [np.nan, np.nan, 0])
    assert_array_equal([integer, flag], [[0, 0, 2], [0, 0, 1]])
    assert not run(graph, np.array([2.0]))[1]


def test_a_mask_raises_no_alarm():
    outputs, alarm = run(resolved(two_checks(), "mask")[0], np.array([-1, 0.5, 2]))
    assert not alarm
    assert_array_equal(outputs[-1], [False, False, True], strict=True)


def test_a_graph_without_checks_gains_nothing():
    b = Builder()
    graph = b.finish([b.take()])
    assert resolve_failures(graph, "raise") == (graph, ())


def test_the_status_widens_past_255_failures():
    b = Builder()
    x = b.take(dtype="int64")
    for k in range(300):
        b.check(b.apply("equal", x, k), str(k))
    graph, messages = resolved(b.finish([]), "raise")
    (status,), _ = run(graph, np.array([0, 255, 299, 300]))
    assert_array_equal(messages[status], ["0", "255", "299", ""])


def test_a_check_in_a_scan_counts_though_no_result_is_used():
    body = Builder()
    step, x = body.step(), body.take(dtype="int64")
    body.check(body.emit("equal", body.apply("add", step, 10), x), "late")
    body.check(body.emit("equal", body.apply("multiply", step, 6), x), "early")
    b = Builder()
    x = b.take(dtype="int64")
    b.check(b.apply("equal", x, 6), "before")
    b.scan(body.finish([]), x, states=0, length=4)
    b.check(b.apply("less", x, 12), "after")
    graph, messages = resolved(b.finish([]), "raise")
    (status,), _ = run(graph, np.array([6, 0, 11, 12, 5, 24]))
    assert_array_equal(
        messages[status], ["before", "early", "late", "late", "after", ""]
    )


@pytest.mark.parametrize("on_error", ["raise", "mask"])
def test_a_while_loop_checks_only_the_steps_it_runs_and_drops_failed_items(on_error):
    body = Builder()
    x = body.apply("subtract", body.take(), 2)
    body.check(body.apply("less", x, 0), "odd")
    b = Builder()
    start = b.take()
    b.check(b.emit("not_equal", start, start), "NaN")
    _, end = b.repeat_while(
        body.finish([body.apply("not_equal", x, 0), x]),
        b.apply("not_equal", start, 0),
        start,
        steps=10**15,  # Neither 5 nor NaN would ever reach 0.
    )
    graph, messages = resolved(b.finish([end]), on_error)
    (end, status), _ = run(graph, np.array([0, 8, 5, np.nan]))
    assert_array_equal(end, [0, 0, np.nan, np.nan])
    if on_error == "raise":
        assert_array_equal(messages[status], ["", "", "odd", "NaN"])
    else:
        assert_array_equal(status, [True, True, False, False])
