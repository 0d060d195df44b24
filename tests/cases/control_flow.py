"""Loops that other tools' converters got wrong. CASES maps a name to (fn, items).

The right result is the plain loop's, a failed item included.
"""
# ruff: noqa: B007

import numpy as np


def variable_after_the_loop(n):
    # tensorflow 26293. For n = 0 the item fails.
    for i in range(n):
        pass
    return i


def name_used_again(n):  # warp 1534
    s = 0
    for i in range(3):
        s += i
    i = 0
    while i < n:
        s += 100
        i += 1
    return s + i


def continue_and_break(n):  # taichi 5562
    s = 0
    for i in range(n):
        if i % 3 == 0:
            continue
        if s > 6:
            break
        s += i
    return s


def while_else(x):  # tensorflow 37813
    k = 0
    while x > 1:
        x /= 2
        k += 1
        if k == 3:
            break
    else:
        k = -k
    return k


def dtype_widens(n):  # taichi 4678
    p = np.array([1, 3])
    for _ in range(n):
        p = p / 2
    return p


def append(n):  # tensorflow 29504
    squares = []
    for i in range(n):
        squares.append(i * i)
    return sum(squares)


def closure_reads_the_counter(n):  # tensorflow 56089
    i = s = 0

    def read():
        return i

    for i in range(n):
        s += read()
    return s + 10 * read()


def two_names_for_one_array(n):  # drjit 505
    a = b = np.zeros(1)
    while a[0] < n:
        a += 1
    return b


def simultaneous_assignment(n):  # drjit 510
    a, b, c = 1, 10, 100
    for _ in range(n):
        a, b, c = b, b, a + c
    return np.array([a, b, c])


def short_circuit(x):  # warp 1329
    i = 0
    while i < 3 and x[i] > 0:
        i += 1
    return i


def recursion_that_ends_at_once(x):
    if x > 0:
        return 1 - recursion_that_ends_at_once(-x)
    return np.exp(x) / 2


def none_on_a_path_that_nobody_takes(x):
    letter = "ab"[int(x) >> 3] if 0 <= x < 16 else None
    return x + (letter.upper() == "A")


def assert_in_a_loop(x):
    for v in x:
        assert v >= 0
    return sorted(x)[len(x) // 2]


def fill_then_read(x):
    y = np.zeros(len(x))
    for i in range(len(x)):
        y[i] = 2 * x[i] + y[i - 1]
    return y / y[0]


CASES = {
    fn.__name__: (fn, items)
    for fn, items in [
        (variable_after_the_loop, [4, 1, 0]),
        (name_used_again, [0, 2]),
        (continue_and_break, [0, 3, 9]),
        (while_else, [0.5, 3.0, 100.0]),
        (dtype_widens, [0, 2]),
        (append, [0, 4]),
        (closure_reads_the_counter, [0, 4]),
        (two_names_for_one_array, [0, 3]),
        (simultaneous_assignment, [0, 1, 2]),
        (short_circuit, [np.array([1.0, -1, 1]), np.ones(3)]),
        (recursion_that_ends_at_once, [-1.0, 0.0, 2.0]),
        (none_on_a_path_that_nobody_takes, [1.0, 9.0]),
        (assert_in_a_loop, [np.arange(41.0)[::-1], np.arange(41.0) - 1]),
        (fill_then_read, [np.arange(1.0, 5001)]),
    ]
}
