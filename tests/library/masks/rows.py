"""Turns the rows of the table into functions, and makes their items."""

import linecache
import math

import numpy as np
from scipy import linalg, special

from tests.support import Each


def make_items(length, count=14):
    """The first masks are empty, full, and true in one and in two places."""
    rng, items = np.random.default_rng(length), Each()
    for number in range(count):
        true = [0, length, 1, 2][number] if number < 4 else rng.integers(length + 1)
        m = rng.permutation(length) < true
        n = rng.permutation(m) if number % 3 == 1 else rng.random(length) < 0.5
        (x, y), X = rng.normal(size=(2, length)), rng.normal(size=(length, 3))
        G = rng.normal(size=(length, length))
        items.append(
            {
                "m": m,
                "n": n,
                "c": rng.random(3) < 0.6,
                "x": x,
                "y": y,
                "X": X,
                "z": np.where(m, x, np.nan),
                "Z": np.where(m[:, None], X, np.nan),
                "S": G @ G.T / length + np.eye(length),
                "I": rng.integers(length, size=length),
                "k": int(rng.integers(-3, 4)),
            }
        )
    return items


def padded(result, room):
    """Each array's shape and elements, in arrays whose shapes are fixed."""
    if isinstance(result, tuple):
        return [padded(part, room) for part in result]
    if not isinstance(result, np.ndarray):
        return result
    elements = np.zeros(room, result.dtype)
    elements[: result.size] = result.flatten()
    return result.shape, elements


def function_of(row, finish=padded):
    *statements, result = row.split("; ")
    names = compile(row, "<row>", "exec").co_names
    unpack = [f"{name} = item[{name!r}]" for name in "mncxyXzZSIk" if name in names]
    body = "; ".join([*unpack, *statements, f"return ({result}),"])
    namespace = {"np": np, "math": math, "linalg": linalg, "special": special}
    # With its text at hand, its loops and comprehensions are rewritten.
    text, file = f"def row(item): {body}\n", f"<{row}>"
    linecache.cache[file] = (len(text), None, [text], file)
    exec(compile(text, file, "exec"), namespace)
    compute = namespace["row"]
    return lambda item: finish(compute(item), (len(item["x"]) + 3) ** 2)


def together(rows):
    functions = {row: function_of(row) for row in rows}
    return lambda item: {row: f(item) for row, f in functions.items()}
