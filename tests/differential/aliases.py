"""Random branches over arrays, lists and objects that alias on some paths only.

All arithmetic is on integers, so the result must be the loop's exactly, or a refusal.
"""

import random
import textwrap

import numpy as np

from tests.differential.sources import Source, load
from tests.support import Each
from tests.support.oracle import run_loop

ARRAYS = ["a", "b", "c", "box.x", "pair[0]", "pair[1]"]
CONDITIONS = ["x[{i}] > 0", "{p}[{i}] > {q}[0]", "n % 2", "x[{i}] < 0 or n > 2"]
STATEMENTS = [
    *["{p} = {q}"] * 3,
    "{p} = {q}[::-1]",
    "{p} = {q} + 1",
    "{p} = {q}.copy()",
    "{p}, {q} = {q}, {p}",
    "{p} = {q} if {condition} else {r}",
    "{p} += {q}",
    "{p}[{i}] = n",
    "{p}[{i}] -= {q}[1]",
    "{p}[n % 3] += 1",
    "n = n + {p}[{i}]",
    "n = n + ({p} is {q})",
    "box = Box({p})",
    "box = other if {condition} else box",
    "other.x = {p}",
    "pair = [{p}, {q}]",
    "pair.reverse()",
]
STATE = "a, b, c, n, box, other, pair"
TEMPLATE = f"""\
import numpy as np

class Box:
    def __init__(self, x):
        self.x = x

def helper(x, {STATE}):
{{helper}}
    return a

def f(x):
    a, b, c, n = x + 1, x * 2, np.arange(3), x[0]
    box, other, pair = Box(a), Box(x - 1), [b, x * x]
{{body}}
    return a, b, c, n, box.x, other.x, pair
"""


def write_block(rng, depth, calls, exits):
    def fill(form):
        holes = dict(zip("pqr", rng.choices(ARRAYS, k=3), strict=True))
        holes["i"] = rng.randrange(3)
        return form.format(condition=rng.choice(CONDITIONS).format(**holes), **holes)

    def block(*more):
        return write_block(rng, depth + 1, calls, [*exits, *more])

    lines = []
    for _ in range(rng.randint(1, 2) if depth else rng.randint(2, 5)):
        match rng.randrange(12) if depth < 2 else None:
            case 0:
                lines += fill("if {condition}:"), block()
            case 1:
                lines += fill("if {condition}:"), block(), "else:", block()
            case 2 if not depth:
                lines += "for _ in range(2):", block("break", "continue")
            case 3 if not depth:
                lines += "try:", block("raise KeyError"), "except KeyError:", block()
            case 4 | 5 if exits:
                lines.append(fill(f"if {{condition}}: {rng.choice(exits)}"))
            case 6 | 7 | 8 if calls:
                arguments = "{q}, {r}, c, n, box, other, pair"
                lines.append(fill(f"{{p}} = helper(x, {arguments})"))
            case _:
                lines.append(fill(rng.choice(STATEMENTS)))
    return textwrap.indent("\n".join(lines), "    ")


def random_source(seed):
    rng = random.Random(seed)
    helper = write_block(rng, 0, False, ["return {p}", "return {q}", "raise KeyError"])
    body = write_block(rng, 0, True, [])
    return Source(TEMPLATE.format(helper=helper, body=body), seed)


def prepare(source):
    f = load(source.text)["f"]
    items = Each(np.random.default_rng(source.seed).integers(-3, 5, (24, 3)))
    errors = [x for x in run_loop(f, [items]) if isinstance(x, Exception)]
    assert all(isinstance(error, KeyError) for error in errors), (errors, source.text)

    def check(engine):
        if len(errors) == len(items):  # The error may then come while tracing.
            return 0, 0
        engine.assert_matches_loop(f, items, fails=bool(errors))
        return len(items), len(items)

    return check
