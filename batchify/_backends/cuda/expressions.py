"""The C++ for each scalar operation."""

from typing import Any

import numpy as np

_ANY_KIND = {
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "select": "{0} ? {1} : {2}",
    "minimum": "minimum<{T}>({0}, {1})",
    "maximum": "maximum<{T}>({0}, {1})",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
}
_BOOL = {"invert": "!{0}"}
# Signed overflow is undefined in C++, so sums and products go through unsigned {U}.
_INTEGER = {
    "add": "{U}({0}) + {U}({1})",
    "subtract": "{U}({0}) - {U}({1})",
    "multiply": "{U}({0}) * {U}({1})",
    "negative": "0 - {U}({0})",
    "absolute": "{0} < 0 ? 0 - {U}({0}) : {U}({0})",
    "invert": "~{0}",
    **{
        name: f"int_{name}<{{T}}>({{0}}, {{1}})"
        for name in ("floor_divide", "remainder", "fmod", "power")
    },
    "left_shift": "left_shift<{T}>({0}, {1})",
    "right_shift": "right_shift<{T}>({0}, {1})",
}
_FLOAT = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "floor_divide": "float_floor_divide({0}, {1})",
    "remainder": "float_remainder({0}, {1})",
    "hypot": "float_hypot({0}, {1})",
}
_BY_KIND = {"b": _BOOL, "i": _INTEGER, "u": _INTEGER, "f": _FLOAT}
# Any other operation on floats is the math library's function of that name.
_LIBRARY_NAMES = {"absolute": "fabs", "power": "pow", "gammaln": "lgamma"}


def expression(name: str, dtype: np.dtype[Any], operands: list[str]) -> str:
    """`dtype` is that of the last operand. The caller converts the result."""
    template = _ANY_KIND.get(name) or _BY_KIND[dtype.kind].get(name)
    if template:
        unsigned = "uint64" if dtype.itemsize == 8 else "uint32"
        return template.format(*operands, T=dtype.name, U=unsigned)
    function = _LIBRARY_NAMES.get(name, name.replace("arc", "a"))
    return f"{function}{'f' * (dtype.itemsize == 4)}({', '.join(operands)})"


def conversion(operand: str, source: np.dtype[Any], target: np.dtype[Any]) -> str:
    if source.kind == "f" and target.kind in "iu" and target.itemsize < 8:
        operand = f"int64({operand})"  # To wrap around, as on a CPU, and not saturate.
    return f"{target.name}({operand})"


def literal(number: Any) -> str:
    """The NumPy scalar `number`, exactly."""
    dtype = number.dtype
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind != "f":
        plain = dtype == np.int32 and number >= 0
        return str(number) if plain else f"{dtype.name}({int(number) % 2**64}ull)"
    if not np.isfinite(number):
        bits = literal(number.view(f"i{dtype.itemsize}"))
        single = dtype.itemsize == 4
        return f"{'__int_as_float' if single else '__longlong_as_double'}({bits})"
    text = repr(float(number)) + "f" * (dtype.itemsize == 4)
    return f"({text})" if np.signbit(number) else text
