"""The C for each scalar operation."""

from typing import Any

import numpy as np

from batchify._backends.c_like.dialect import Dialect
from batchify._ir import INT64

_ANY_KIND = {
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "select": "{0} ? {1} : {2}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
}
_BOOL = {"invert": "!{0}"}
# Signed overflow is undefined in C, so sums and products are cast to unsigned by {U}.
_INTEGER = {
    "add": "{U}({0}) + {U}({1})",
    "subtract": "{U}({0}) - {U}({1})",
    "multiply": "{U}({0}) * {U}({1})",
    "negative": "0 - {U}({0})",
    "absolute": "{0} < 0 ? 0 - {U}({0}) : {U}({0})",
    "invert": "~{0}",
}
_FLOAT = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
}
_BY_KIND = {"b": _BOOL, "i": _INTEGER, "u": _INTEGER, "f": _FLOAT}

# Where NumPy's edge cases differ from C's, each backend's header has a function.
_HELPERS = {
    **{name: name for name in ("minimum", "maximum", "left_shift", "right_shift")},
    **{name: f"int_{name}" for name in ("floor_divide", "remainder", "fmod", "power")},
}
_CONVERTERS = "bits_of_float", "float_from_bits", "pack_float16", "unpack_float16"
_FLOAT_HELPERS = "floor_divide", "remainder", "hypot"
# Any other operation on floats is the math library's function of that name.
_LIBRARY_NAMES = {"absolute": "fabs", "power": "pow", "gammaln": "lgamma"}


def expression(
    dialect: Dialect, name: str, dtype: np.dtype[Any], operands: list[str]
) -> str:
    """`dtype` is that of the last operand. The caller converts the result."""
    if template := _ANY_KIND.get(name) or _BY_KIND[dtype.kind].get(name):
        unsigned = np.dtype(np.uint64 if dtype.itemsize == 8 else np.uint32)
        return template.format(*operands, U=dialect.cast_to(unsigned))
    return f"{_function(dialect, name, dtype)}({', '.join(operands)})"


def _function(dialect: Dialect, name: str, dtype: np.dtype[Any]) -> str:
    if name in _CONVERTERS:  # These are in the header too, each for one type.
        return name
    type = dialect.type(dtype)
    if dtype.kind != "f" or name in ("minimum", "maximum"):
        return dialect.helper.format(name=_HELPERS[name], T=type)
    if name in _FLOAT_HELPERS:
        return dialect.float_helper.format(name=f"float_{name}", T=type)
    function = _LIBRARY_NAMES.get(name, name.replace("arc", "a"))
    return function + dialect.single_suffix * (dtype.itemsize == 4)


def conversion(
    dialect: Dialect, operand: str, source: np.dtype[Any], target: np.dtype[Any]
) -> str:
    if source.kind == "f" and target.kind in "iu":
        # A narrow integer comes by way of int64, to wrap around as on a CPU.
        wide = target if target.itemsize == 8 else INT64
        operand = f"{dialect.truncate.format(T=dialect.type(wide))}({operand})"
        if wide == target:
            return operand
    return f"{dialect.cast_to(target)}({operand})"


def literal(dialect: Dialect, number: Any) -> str:
    """The NumPy scalar `number`, exactly."""
    dtype = number.dtype
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype == np.int32 and number >= 0:
        return str(number)
    if dtype.kind != "f":
        unsigned = f"{int(number) % 2**64}{dialect.unsigned_suffix}"
        return f"{dialect.cast_to(dtype)}({unsigned})"
    if not np.isfinite(number):
        bits = literal(dialect, number.view(f"i{dtype.itemsize}"))
        return f"{dialect.from_bits[dtype.itemsize]}({bits})"
    text = repr(float(number)) + "f" * (dtype.itemsize == 4)
    return f"({text})" if np.signbit(number) else text
