"""The forward rule of every primitive that has a derivative.

A rule takes a node's operands, its results, the operands' tangents, and its attributes
by keyword: that of ``y = a * b`` is called as ``rule(a, b, y, da, db)``. It gives the
tangent of the result, or a list with one for each. Since it is written in the
operations of `Tangent`, reverse mode needs no rules of its own.

A rule is itself differentiated for a second derivative. Hence the ``stop_gradient`` on
factors that are piecewise constant, or that cancel.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchify._ir import Node, Path, Shape
from batchify._transforms.derivatives import matrix_rules
from batchify._transforms.derivatives.expressions import Expr
from batchify._transforms.derivatives.linear import Tangent, concatenate
from batchify._transforms.derivatives.polygamma import polygamma

Rule = Callable[..., Any]

# Constant between their jumps, or with no inexact result at all.
FLAT_OPS = frozenset(
    {
        *("floor", "ceil", "trunc", "rint", "floor_divide", "stop_gradient"),
        *("equal", "not_equal", "less", "less_equal", "constant", "check", "alarm"),
        *("scatter", "target"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "invert"),
        *("left_shift", "right_shift"),
        *("eig", "schur"),  # Their callers give a rule for the whole.
    }
)
# These have no rule: `forward.py` and `reverse.py` each follow them in their own way.
STRUCTURAL_OPS = frozenset({"loop", "cond", "custom_jvp", "read_row", "write_row"})


def _sign(x: Expr) -> Expr:
    """0 at 0, and NaN for NaN."""
    return x.like(1).where(x > 0, x.like(-1).where(x < 0, x))


def _over(x: Expr, length: Expr) -> Expr:
    """``x / length``, the slope of a length. At its kink the slope is taken as 0."""
    return (x / length).where(~length.equals(0))


def _absolute(x: Expr, y: Expr, dx: Tangent) -> Tangent:
    if x.dtype.kind == "c":
        return (dx * _over(x.conj(), y)).real
    return dx * x.g.emit("stop_gradient", _sign(x))


def _power(a: Expr, b: Expr, y: Expr, da: Tangent, db: Tangent) -> Tangent:
    """``a ** 0`` and ``0 ** b`` are flat, though the formulas give ``0 * inf``."""
    is_zero = a.equals(0)
    lowered = b.like(1).where(is_zero & b.equals(0), b - 1)
    is_positive = b.astype(np.finfo(b.dtype).dtype) > 0
    logarithm = a.like(1).where(is_zero & is_positive, a).apply("log")
    return da * (b * a.apply("power", lowered)) + db * (y * logarithm)


def _copysign(a: Expr, b: Expr, y: Expr, da: Tangent, db: Tangent) -> Tangent:
    signs = a.like(1).apply("copysign", a) * a.like(1).apply("copysign", b)
    return da * a.g.emit("stop_gradient", signs)


def _remainder(a: Expr, b: Expr, y: Expr, da: Tangent, db: Tangent) -> Tangent:
    """``y = a - n b``, for a whole number n."""
    return da - db * ((a - y) / b).apply("rint")


def _arctan2(a: Expr, b: Expr, y: Expr, da: Tangent, db: Tangent) -> Tangent:
    """Scaled by the larger side, whose square may overflow or underflow."""
    scale = a.g.emit("stop_gradient", 1 / abs(a).apply("maximum", abs(b)))
    a, b = a * scale, b * scale
    return (da * b - db * a) * (scale / (a * a + b * b))


def _first_if(wins: Callable[[Expr, Expr], Expr]) -> Rule:
    """The rule of a choice that takes `a` if it `wins`, or is NaN."""
    return lambda a, b, y, da, db: da.where(wins(a, b) | ~a.equals(a), db)


def _reduce(x: Expr, y: Expr, dx: Tangent, *, kind: str, axes: Shape) -> Tangent:
    if kind == "sum":
        return dx.sum(axes)
    # The reduced axes become one, which comes last.
    order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    shape = (*y.shape, math.prod(x.shape[axis] for axis in axes))
    x, dx = x.transpose(order).reshape(shape), dx.transpose(order).reshape(shape)
    if kind == "prod":
        return _product(x, dx).reshape(y.shape)
    first = x.g.emit("reduce", x, kind=f"arg{kind}", axes=(y.ndim,))
    is_first_extreme = first.expand(-1).equals(x.positions(-1))
    return dx.where(is_first_extreme).sum((y.ndim,))


def _product(x: Expr, dx: Tangent) -> Tangent:
    """The tangent of the product along the last axis.

    ``y * sum(dx / x)`` would fail at a zero. So the product rule is applied to one half
    of the axis times the other, until one element is left.
    """
    while (n := x.shape[-1]) > 1:
        halves = range(n // 2), range(n // 2, n - n % 2), range(n - n % 2, n)
        a, b, odd = (x.take(-1, half) for half in halves)
        da, db, d_odd = (dx.take(-1, half) for half in halves)
        x, dx = a * b, da * b + db * a
        if n % 2:
            x = x.g.emit("concatenate", x, odd, axis=x.ndim - 1)
            dx = concatenate([dx, d_odd], x.ndim - 1)
    return dx


def _update(x: Expr, part: Expr, *others: Expr | Tangent, path: Path) -> Tangent:
    *indices, _result = (each for each in others if isinstance(each, Expr))
    dx, d_part, *_ = (each for each in others if isinstance(each, Tangent))
    return dx.write(path, indices, d_part)


def _concatenate(*arguments: Expr | Tangent, axis: int) -> Tangent:
    return concatenate([x for x in arguments if isinstance(x, Tangent)], axis)


def _root(x: Expr) -> Expr:
    return x.apply("sqrt")


def _gaussian(x: Expr) -> Expr:
    return 2 / math.sqrt(math.pi) * (-x * x).apply("exp")


# The slopes of functions of one number, from the operand `x` and the result `y`.
_SLOPES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "sqrt": lambda x, y: 0.5 / y,
    "cbrt": lambda x, y: 1 / (3 * y * y),
    "exp": lambda x, y: y,
    "exp2": lambda x, y: y * math.log(2),
    "expm1": lambda x, y: x.apply("exp"),
    "log": lambda x, y: 1 / x,
    "log2": lambda x, y: 1 / math.log(2) / x,
    "log10": lambda x, y: 1 / math.log(10) / x,
    "log1p": lambda x, y: 1 / (1 + x),
    "sin": lambda x, y: x.apply("cos"),
    "cos": lambda x, y: -x.apply("sin"),
    "tan": lambda x, y: 1 + y * y,
    "sinh": lambda x, y: x.apply("cosh"),
    "cosh": lambda x, y: x.apply("sinh"),
    "tanh": lambda x, y: (1 - y) * (1 + y),
    "arcsin": lambda x, y: 1 / _root((1 - x) * (1 + x)),
    "arccos": lambda x, y: -1 / _root((1 - x) * (1 + x)),
    "arctan": lambda x, y: 1 / (1 + x * x),
    "arcsinh": lambda x, y: 1 / x.apply("hypot", 1),
    "arccosh": lambda x, y: 1 / (_root(x - 1) * _root(x + 1)),
    "arctanh": lambda x, y: 1 / ((1 - x) * (1 + x)),
    "erf": lambda x, y: _gaussian(x),
    "erfc": lambda x, y: -_gaussian(x),
    "gammaln": lambda x, y: polygamma(0, x),
}


def _times(slope: Callable[[Expr, Expr], Expr]) -> Rule:
    return lambda x, y, dx: dx * slope(x, y)


RULES: dict[str, Rule] = {
    **{op: _times(slope) for op, slope in _SLOPES.items()},
    "negative": lambda x, y, dx: -dx,
    "absolute": _absolute,
    "real": lambda x, y, dx: dx.real,
    "imag": lambda x, y, dx: dx.imag,
    "conjugate": lambda x, y, dx: dx.conj(),
    "complex": lambda a, b, y, da, db: da.astype(y.dtype) + db.times_i(),
    "add": lambda a, b, y, da, db: da + db,
    "subtract": lambda a, b, y, da, db: da - db,
    "multiply": lambda a, b, y, da, db: da * b + db * a,
    "divide": lambda a, b, y, da, db: (da - db * y) / b,
    "power": _power,
    "remainder": _remainder,
    "fmod": _remainder,
    "minimum": _first_if(Expr.__le__),
    "maximum": _first_if(Expr.__ge__),
    "arctan2": _arctan2,
    "hypot": lambda a, b, y, da, db: da * _over(a, y) + db * _over(b, y),
    "copysign": _copysign,
    "nextafter": lambda a, b, y, da, db: da,
    "cast": lambda x, y, dx, dtype: dx.astype(dtype),
    "select": lambda flag, a, b, y, _, da, db: da.where(flag, db),
    "reshape": lambda x, y, dx, shape: dx.reshape(shape),
    "transpose": lambda x, y, dx, axes: dx.transpose(axes),
    "broadcast": lambda x, y, dx, shape: dx.broadcast(shape),
    "slice": lambda x, y, dx, ranges: dx.slice(ranges),
    "gather": lambda x, indices, y, dx, _: dx.gather(indices),
    "concatenate": _concatenate,
    "update": _update,
    "reduce": _reduce,
    "matmul": lambda a, b, y, da, db: da @ b + a @ db,
    "triangular_solve": matrix_rules.triangular_solve,
    "cholesky": matrix_rules.cholesky,
    "lu": matrix_rules.lu,
    "qr": matrix_rules.qr,
    "eigh": matrix_rules.eigh,
    "svd": matrix_rules.svd,
    # The markers: see `_ir/markers.py`.
    "differentiate_as": lambda x, model, y, dx, d_model: d_model,
    "root_of_squares": lambda x, squares, y, dx, ds: ds * _over(y.like(0.5), y),
    "may_fail": lambda x, y, dx, failure: dx,
}


def linearise(
    node: Node, operands: Sequence[Expr], results: Sequence[Expr]
) -> tuple[list[Tangent], list[Tangent | None]]:
    """Symbolic tangents for the operands, and what the rule makes of them."""
    given = [Tangent(x.g, x.type) for x in operands]
    found = RULES[node.op](*operands, *results, *given, **node.attrs)
    return given, found if isinstance(found, list) else [found]
