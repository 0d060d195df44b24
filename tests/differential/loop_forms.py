"""The pieces of random programs with Python's own loops.

Every number is a small multiple of a quarter, so nothing is rounded and no branch can
flip. Shapes never change, and which names share memory is the same in every item and
step: the `fixed` arrays are only written in place, and the others only get new arrays.

A hole such as ``{int}`` is filled afresh each time from `HOLES`. The holes ``{i}``,
``{j}``, ``{e}``, ``{r}`` and ``{t}`` are new names: two ints, a float, a row and any.
"""

from typing import NamedTuple

LONG = 24  # The length of `long`, `weights` and `buffer`.
MOST = 6  # Of `count`, of `shared`, and of the rows of the ragged `series`.

PRELUDE = """\
import itertools

import numpy as np


class Box:
    def __init__(self, x, fixed):
        self.x, self.fixed, self.count = x, fixed, 0

    def add(self, amount):
        self.x = (self.x + amount) % 8
        self.count += 1


def f(x, table, long, series, count, shared):
    k, n, v, w, m = 0, count + 1, x[0], 1, np.array([1, 3])
    a, b, p, q = x + 1, np.zeros(3), x * 2, np.ones(3)
    same, flipped, box, d = a, a[::-1], Box(x - 1, b), {"k": 2, "fixed": -x}
    buffer, weights = np.zeros(24), [i % 5 / 4 for i in range(24)]
"""
REBOUND = "k, n, v, w, m, a, same, flipped, b, p, q"
# `v`, `w` and `m` may hold ints in some items and floats in others.
STATE = (
    "k, n, v + 0.0, w + 0.0, m + 0.0, a, flipped, b, p, q, box.x, box.count, d, buffer"
)

HOLES = {
    "digit": "012",
    "short": "1233",
    "many": ["20", "27", "33", "40"],
    "k": ["k", "n", "count", "box.count", "d['k']"],
    "v": ["v", "w", "x[{digit}]", "{array}[{index}]", "m[0]", "buffer[{k} % 24]"],
    "fixed": ["a", "same", "flipped", "b", "box.fixed", "d['fixed']"],
    "writable": ["{fixed}", "{fixed}", "p", "box.x"],
    "array": ["{writable}", "{writable}", "q", "x", "table[{k} % 3]"],
    "index": ["{digit}", "-1", "{k} % 3"],
    "int": [
        *("{k}", "({k} + {digit})", "({k} * {k} + 1)", "(2 * {k} - {k})", "{k} // 2"),
        *("int({v})", "max({k}, {k})"),
    ],
    "float": [
        *("{v}", "({v} + {v})", "({v} - {k})", "{k} / 4", "3 * {v}", "abs({v})"),
        *("{array}.sum()", "long[{k} % 24]", "min({v}, 2.5)"),
    ],
    "vector": ["({array} + {array})", "({array} - {v})", "{array}[::-1] * 3"],
    "test": [
        *(
            "{v} > x[{digit}]",
            "{v} < 1.5",
            "x[{digit}] > 0",
            "{int} % 2",
            "{k} % 3 == 0",
        ),
        *("{k} < count + {digit}", "({array} > 3).any()"),
    ],
    "condition": [
        *["{test}"] * 4,
        *("{test} and {test}", "{test} or {test}", "not {test}", "{chained}"),
    ],
    "chained": ["0 < {v} <= 3", "1 <= {k} < 4"],
    "seldom": ["({k} + count) % 5 == {digit} and x[{digit}] > 1", "{v} + x[1] == 2.25"],
    "error": ["KeyError", "KeyError('lost')", "ValueError('bad')", "IndexError"],
    "caught": [
        *("KeyError", "LookupError", "(KeyError, AssertionError)", "Exception"),
        *("ValueError", "(LookupError, ValueError) as error"),
    ],
}

STATEMENTS = [
    *("k = ({int} + {int}) % 7", "n = {int} % 5", "n += 1", "k -= {int} % 3"),
    *("k, n = n, (k + n) % 11", "k = ({int} if {condition} else {int}) % 9"),
    *("v = ({float} + {float}) % 8", "v += {float} % 2", "v = {float} // 1 / 4 % 8"),
    *("w = (w + {float}) % 8", "w = (w // 1 + {k}) / 2", "w += 1"),
    *("m = (m + {float}) % 8", "m = (m // 1 + {k}) / 2", "m = m[::-1] * 3 % 7"),
    *("p = {vector} % 8", "q = {vector} % 8", "p = {array}.copy()"),
    *("p, box.x = box.x, p", "box.x = {vector} % 8", "box.add({float})"),
    *("box.count += {int} % 2", "d['k'] = {int} % 6", "d['k'] += 1"),
    *("{writable}[{index}] = {float} % 8", "{writable}[{index}] += {float} % 2"),
    *("{writable} += {array} % 2", "{writable} %= 3", "{writable}[:] = {vector} % 8"),
    *("{writable}[1:] -= {array}[:-1] % 2", "{t} = {fixed}[:2]\n{t} += 0.5"),
    *("buffer[{k} % 24] = {float} % 8", "buffer[{k} % 24] += buffer[{k} % 24 - 1] % 2"),
]
# Into the shared arguments of `TARGETS`.
ADDITIONS = [
    *("bins[{k} % 8] += {float} % 8", "bins[-1] -= 1", "bins[{int} % 9 - 4] += 1"),
    *("grid[{k} % 4] += {array} % 8", "grid[1:, {index}] -= {array} % 2"),
    *("np.add.at(bins, [{k} % 8, {k} % 3, 2], {array} % 8)", "grid[...] += 0.25"),
    *("grid[[{k} % 4, {k} % 2], {digit}] += {array}[:2] % 8", "bins[{k} % 10] += 1"),
    *("tally[{int} % 5] += 1", "np.subtract.at(tally, [{k} % 5, 0, {k} % 2], 2)"),
    *("np.maximum.at(tops, {k} % 3, {float} % 8)", "grid.T[{index}] += {float} % 8"),
    *("np.maximum.at(tops, [0, {k} % 3, 2], {array} % 8)", "tally += 1"),
]
TARGETS = {
    "bins": (8, "float64"),
    "grid": ((4, 3), "float64"),
    "tally": (5, "int32"),
    "tops": (3, "float32"),
}
MAY_FAIL = [
    *("if {seldom}:\n    raise {error}", "assert not ({seldom})"),
    "v = {array}[3 if {seldom} else 0]",
]
OFTEN_FAIL = [
    *["if {condition}:\n    raise {error}"] * 3,
    *("assert {condition}, 'false'", "v = {array}[({k} + count) % 4]"),
]


class Loop(NamedTuple):
    """`steps` is the most that it takes. `is_fixed` if all items take that many."""

    text: str
    steps: int
    is_fixed: bool = False


def _loops(steps, *texts, is_fixed=False):
    return [Loop(text, steps, is_fixed) for text in texts]


# What follows `for`, in a statement or in a comprehension.
CLAUSES = [
    *_loops(
        3,
        *("{i} in range({short})", "_ in range({short})", "{i} in range(2, -1, -1)"),
        *("{r} in table", "{e} in {fixed}", "{i}, {r} in enumerate(table)"),
        *("{e}, {r} in zip(x, table)", "{r} in reversed(table)", "{i} in (4, 1)"),
        is_fixed=True,
    ),
    *_loops(
        40,
        *("{i} in range({many})", "_ in range({many})", "{i} in range(1, {many}, 2)"),
        "{i} in reversed(range({many}))",
        is_fixed=True,
    ),
    *_loops(
        LONG,
        *("{e} in long", "{e} in long[1:]", "{e} in reversed(long)", "{e} in buffer"),
        *("{i}, {e} in enumerate(long, 1)", "{r} in long.reshape(8, 3)"),
        *("{e}, {i} in zip(long, itertools.count())", "{e}, _ in zip(weights, long)"),
        is_fixed=True,
    ),
    *_loops(
        MOST,
        *("{i} in range(count)", "_ in range(count)", "{i} in range({int} % 5)"),
        *("{i} in range({k} % 3, count)", "{i} in range(count, 0, -2)"),
        *("{i} in range(shared)", "{i} in reversed(range(count))"),
        *("{e} in series", "{e} in series[1:]", "{e} in np.diff(series)"),
        *("{e} in reversed(series)", "{i}, {e} in enumerate(series)"),
        *("{e}, _ in zip(series[1:], series)", "{i}, {e} in zip(range(count), long)"),
        "{i}, {j} in enumerate(range(2, count))",
    ),
]
# A loop up to its body. What makes it end comes first, so no jump can skip that.
HEADERS = [
    *(clause._replace(text=f"for {clause.text}:") for clause in CLAUSES),
    Loop("{i} = 0\nwhile {i} < {short}:\n    {i} += 1", 3, True),
    Loop("{i} = 0\nwhile {i} < {many}:\n    {i} += 1", 40, True),
    Loop(
        "for {i} in range(len(long)):\n    {e} = long[{i}] + weights[{i}]", LONG, True
    ),
    *_loops(
        MOST + 1,
        "for k in range(count):",
        "for {i} in range(1, len(series)):\n    {e} = series[{i}] - series[{i} - 1]",
        "for {i} in itertools.count(1):\n    if {i} > count:\n        break",
        "for {i} in itertools.count():\n    if {i} > 5 or {test}:\n        break",
    ),
    *_loops(
        MOST + 1,
        "{i} = 0\nwhile {i} < count:\n    {i} += 1",
        "{i} = 0\nwhile ({condition}) and {i} < 6:\n    {i} += 1",
        "{i} = {int} % 7\nwhile {i} > 0:\n    {i} -= 1 + {k} % 2",
        "{e} = {float} % 8 + 0.25\nwhile {e} < 12:\n    {e} *= 2",
        "{i} = 0\nwhile True:\n    {i} += 1\n    if {i} > count:\n        break",
        "{i} = 0\nwhile True:\n    {i} += 1\n    if {i} > 6 or {test}:\n        break",
    )
    * 3,
]
# In these, `{clause}` is one of `CLAUSES`, and `{term}` a float that can see its names.
SUMS = [
    "v = (v + sum({term} for {clause})) % 8",
    "w = sum({term} for {clause} if {keep}) % 8",
    "n = sum(1 for {clause} if {keep})",
    "q = sum(({term} + x for {clause}), q) % 8",
]
FIXED_LENGTH_COMPREHENSIONS = [
    "v = np.array([{term} for {clause}])[::2].sum() % 8",
    "v = sum([{term} for {clause}]) % 8",
    "q = np.array([{term} - x for {clause}])[-1] % 8",
]
# A list `{t}`: how it starts, what each step adds, and its use after the loop.
LISTS = [
    ("{t} = []", "{t}.append({float} % 8)", "v = np.array({t})[::2].sum() % 8"),
    ("{t} = [v]", "{t}.append(({t}[-1] + {float}) % 8)", "v = {t}[-1] - {t}[1]"),
    ("{t} = []", "{t}.append({int} % 9)", "k = np.array({t})[count % len({t})]"),
    (
        "{t} = [x]",
        "q = ({t}[-1] + {vector}) % 8\n{t}.append(q)",
        "p = np.array({t})[1:].sum(0) % 8",
    ),
]
