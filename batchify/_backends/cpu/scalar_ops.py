"""The elementwise operations in LLVM, with NumPy's edge cases.

LLVM leaves division by zero, long shifts and impossible casts undefined, so none of
them is ever asked of it.
"""

import operator
from collections.abc import Callable
from functools import partial

from batchify._backends.cpu.float16 import pack_float16, unpack_float16
from batchify._backends.cpu.libm import call_libm
from batchify._backends.cpu.vector_math import VECTOR_FUNCTIONS
from batchify._backends.cpu.vector_math.hypotenuse import compare
from batchify._backends.cpu.writer import DType, Reg, Variable, outlined


def cast(x: Reg, dtype: DType) -> Reg:
    source, target = x.dtype.kind, dtype.kind
    if x.dtype == dtype:
        return x
    if target == "b":
        return x.differs(0)
    if source == target == "f":
        return x.convert("fpext" if dtype.itemsize == 8 else "fptrunc", dtype)
    if source == "f":
        whole = x.convert("fptosi" if target == "i" else "fptoui", dtype)
        return x.code.emit(f"freeze {whole}", dtype, x.lanes)
    if target == "f":
        is_wide = x.lanes > 2 and x.dtype.itemsize == dtype.itemsize == 8
        if source == "i" and is_wide and not x.code.module.target.converts_int64:
            return _int64_to_float64(x)
        return x.convert("sitofp" if source == "i" else "uitofp", dtype)
    if source == "b" or dtype.itemsize > x.dtype.itemsize:
        return x.convert("sext" if source == "i" else "zext", dtype)
    return (
        x.convert("trunc", dtype)
        if dtype.itemsize < x.dtype.itemsize
        else x.view(target)
    )


def _int64_to_float64(x: Reg) -> Reg:
    """On a whole vector, where the processor would convert one lane at a time.

    Each half goes into the mantissa of a float, which adds a known power of two to it.
    Taking those off is exact, so only the last addition rounds.
    """
    bits = x.view("u")
    low = (bits & 0xFFFFFFFF | 0x4330000000000000).view("f")  # Plus 2**52.
    high = (bits >> 32 ^ 0x4530000080000000).view("f")  # Plus 2**84 + 2**63.
    return high - (2.0**84 + 2.0**63 + 2.0**52) + low


def across(x: Reg, name: str) -> Reg:
    """The lanes combined by one of the `OPERATIONS`, half with half."""
    combine = OPERATIONS[name]
    while (half := x.lanes // 2) > 1:
        x = combine(x.shuffle(None, range(half)), x.shuffle(None, range(half, x.lanes)))
    return combine(x.lane(0), x.lane(1))


def _c_function(name: str, *arguments: Reg) -> Reg:
    if name in VECTOR_FUNCTIONS and arguments[0].code.module.target.has_fma:
        return VECTOR_FUNCTIONS[name](*arguments)
    return call_libm(name, *arguments)


def _absolute(x: Reg) -> Reg:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


def _extreme(wins: Callable[[Reg, Reg], Reg], a: Reg, b: Reg) -> Reg:
    best = wins(a, b).select(a, b)
    return a.differs(a).select(a, best) if a.dtype.kind == "f" else best


def _safe_divisor(b: Reg) -> Reg:
    """One, in place of the divisors that can trap: zero and minus one."""
    traps = (b + 1).view("u") <= 1 if b.dtype.kind == "i" else b.equals(0)
    return traps.select(1, b)


def _fmod(a: Reg, b: Reg) -> Reg:
    if a.dtype.kind == "f":
        return _c_function("fmod", a, b)
    return a.apply("srem" if a.dtype.kind == "i" else "urem", _safe_divisor(b))


def _rounded_up(left_over: Reg, b: Reg) -> Reg:
    """Whether division towards zero, which left this over, went above the floor."""
    return left_over.differs(0) & ((left_over < 0) ^ (b < 0))


def _remainder(a: Reg, b: Reg) -> Reg:
    left_over = _fmod(a, b)
    result = _rounded_up(left_over, b).select(left_over + b, left_over)
    if a.dtype.kind != "f":
        return result
    return left_over.equals(0).select(a.lift(0).intrinsic("copysign", b), result)


def _floor_divide(a: Reg, b: Reg) -> Reg:
    left_over = _fmod(a, b)
    if a.dtype.kind == "f":
        nearly = (a - left_over) / b
        nearly = _rounded_up(left_over, b).select(nearly - 1, nearly)
        floor = nearly.intrinsic("floor")
        whole = (nearly - floor > 0.5).select(floor + 1, floor)
        whole = nearly.equals(0).select(a.lift(0).intrinsic("copysign", a / b), whole)
        return b.equals(0).select(a / b, whole)
    if a.dtype.kind == "i":
        whole = a.apply("sdiv", _safe_divisor(b))
        whole = _rounded_up(left_over, b).select(whole - 1, whole)
        whole = b.equals(-1).select(-a, whole)
    else:
        whole = a.apply("udiv", _safe_divisor(b))
    return b.equals(0).select(0, whole)


def _integer_power(base: Reg, exponent: Reg) -> list[Reg]:
    code = base.code
    result, square, bits = map(Variable, (base.lift(1), base, exponent.view("u")))
    done = code.new_label()
    with code.loop(0, 8 * base.dtype.itemsize, after=done):
        total, factor, left = result.get(), square.get(), bits.get()
        code.jump_if(~left.differs(0).any(), done)
        result.set((left & 1).differs(0).select(total * factor, total))
        square.set(factor * factor)
        bits.set(left >> 1)
    return [result.get()]


def _power(a: Reg, b: Reg) -> Reg:
    if a.dtype.kind == "f":
        return _c_function("pow", a, b)
    return outlined("power", _integer_power, a, b)[0]


def _shift(move: Callable[[Reg, Reg], Reg], a: Reg, count: Reg) -> Reg:
    last = 8 * a.dtype.itemsize - 1
    fits = count.view("u") <= last
    moved = move(a, fits.select(count, last))
    keeps_sign = move is operator.rshift and a.dtype.kind == "i"
    return moved if keeps_sign else fits.select(moved, 0)


def _gammaln(x: Reg) -> Reg:
    """SciPy, unlike C, returns minus infinity as it is."""
    return x.equals(float("-inf")).select(x, _c_function("lgamma", x))


def _nextafter(x: Reg, towards: Reg) -> Reg:
    """Floats of one sign are in the order of their bits."""
    bits = x.view("u")
    outwards = (x < towards) ^ (x < 0)
    moved = outwards.select(bits + 1, bits - 1).view("f")
    smallest = bits.lift(1).view("f").intrinsic("copysign", towards)
    moved = x.equals(0).select(smallest, moved)
    unmoved = x.differs(x).select(x, towards)
    return ((x < towards) | (x > towards)).select(moved, unmoved)


def _intrinsic(name: str) -> Callable[..., Reg]:
    return lambda x, *others: x.intrinsic(name, *others)


_INTRINSICS = "sqrt floor ceil trunc rint copysign"
_C_FUNCTIONS = (
    "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt erf erfc "
    "arcsin arccos arctan arcsinh arccosh arctanh arctan2 hypot"
)

OPERATIONS: dict[str, Callable[..., Reg]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "fma": Reg.fma,
    "absolute": _absolute,
    "power": _power,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "minimum": partial(_extreme, operator.lt),
    "maximum": partial(_extreme, operator.gt),
    "equal": Reg.equals,
    "not_equal": Reg.differs,
    "less": partial(compare, operator.lt),
    "less_equal": partial(compare, operator.le),
    "select": Reg.select,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": partial(_shift, operator.lshift),
    "right_shift": partial(_shift, operator.rshift),
    "gammaln": _gammaln,
    "nextafter": _nextafter,
    "bits_of_float": lambda x: x.view("u"),
    "float_from_bits": lambda bits: bits.view("f"),
    "pack_float16": pack_float16,
    "unpack_float16": unpack_float16,
    **{name: _intrinsic(name) for name in _INTRINSICS.split()},
    **{
        name: partial(_c_function, name.replace("arc", "a"))
        for name in _C_FUNCTIONS.split()
    },
}
