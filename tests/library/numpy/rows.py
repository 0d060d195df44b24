"""Turns rows of the tables into functions."""

import ast
import copy
import math
import operator

import numpy as np

from tests.library.numpy.items import ITEMS
from tests.support import Each


def inputs_of(row):
    used = {node.id for node in ast.walk(ast.parse(row)) if isinstance(node, ast.Name)}
    return [name for name in ITEMS[0] if name in used]


def function_of(row):
    """A function of a dict of inputs. Tracebacks show the row as its file name."""
    *statements, result = row.split("; ")
    unpack = [f"{name} = inputs[{name!r}]" for name in inputs_of(row)]
    body = "; ".join([*unpack, *statements, f"return {result}"])
    namespace = {"np": np, "math": math, "operator": operator, "copy": copy}
    exec(compile(f"def row(inputs): {body}", f"<{row}>", "exec"), namespace)
    return namespace["row"]


def together(rows):
    """One function for many rows, since each kernel takes a while to compile.

    Its result has the rows as keys, so that a difference names its row.
    """
    functions = {row: function_of(row) for row in rows}
    return lambda inputs: {row: f(inputs) for row, f in functions.items()}


def items_for(*rows):
    names = {"s"}.union(*map(inputs_of, rows))
    return Each({name: item[name] for name in sorted(names)} for item in ITEMS)
