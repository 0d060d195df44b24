"""The elementwise primitives.

Each has the name and the meaning of a NumPy ufunc (``erf``, ``erfc`` and ``gammaln``:
of a SciPy one), edge cases included, but never warns or raises. Operands have one shape
and one dtype.
"""

from typing import Literal, NamedTuple


class ScalarOp(NamedTuple):
    arity: int
    kinds: str  # The `dtype.kind` letters that it accepts.
    result: Literal["same", "bool", "real", "complex"] = "same"


def _each(names: str, op: ScalarOp) -> dict[str, ScalarOp]:
    return dict.fromkeys(names.split(), op)


SCALAR_OPS: dict[str, ScalarOp] = {
    # An integer to a negative power is unspecified: the tracer fails that item.
    **_each("add subtract multiply power", ScalarOp(2, "iufc")),
    "divide": ScalarOp(2, "fc"),
    "negative": ScalarOp(1, "iufc"),
    "absolute": ScalarOp(1, "ifc", "real"),
    **_each("floor_divide remainder fmod minimum maximum", ScalarOp(2, "iuf")),
    **_each("equal not_equal", ScalarOp(2, "biufc", "bool")),
    **_each("less less_equal", ScalarOp(2, "iuf", "bool")),
    **_each("bitwise_and bitwise_or bitwise_xor", ScalarOp(2, "biu")),
    "invert": ScalarOp(1, "biu"),
    **_each("left_shift right_shift", ScalarOp(2, "iu")),
    **_each("real imag", ScalarOp(1, "c", "real")),
    "conjugate": ScalarOp(1, "c"),
    "complex": ScalarOp(2, "f", "complex"),  # From a real and an imaginary part.
    **_each("sqrt exp log sin cos tan sinh cosh tanh", ScalarOp(1, "fc")),
    **_each(
        "cbrt exp2 expm1 log2 log10 log1p arcsin arccos arctan arcsinh arccosh arctanh "
        "floor ceil trunc rint erf erfc gammaln",
        ScalarOp(1, "f"),
    ),
    **_each("arctan2 hypot copysign nextafter", ScalarOp(2, "f")),
}

# Those that take dozens of instructions on floats.
ELEMENTARY_FUNCTIONS = frozenset(
    {"power", *(name for name, op in SCALAR_OPS.items() if op.kinds in ("f", "fc"))}
    - {"divide", "sqrt", "floor", "ceil", "trunc", "rint", "copysign", "nextafter"}
)
