"""Real and complex scalars with operators, so that a lowering reads like mathematics.

Every operator appends to the kernel. Python numbers take the other operand's dtype.
"""

from typing import Any, TypeAlias

import numpy as np

from batchify._ir import is_half, real_dtype
from batchify._kernel.builder import KernelBuilder
from batchify._kernel.ir import Op

Operand: TypeAlias = "Scalar | float"

HALF_BITS = np.dtype(np.uint16)


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """That of a kernel's array with such elements."""
    return HALF_BITS if is_half(dtype) else real_dtype(dtype)


class Scalar:
    """One number in a kernel. `im` is None unless it is complex."""

    __slots__ = ("builder", "im", "re")

    def __init__(self, builder: KernelBuilder, re: Op, im: Op | None = None) -> None:
        self.builder, self.re, self.im = builder, re, im

    def __bool__(self) -> bool:
        raise TypeError("a kernel's scalar has no value yet: use select()")

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype = self.re.dtype
        return np.promote_types(dtype, np.complex64) if self.im else dtype

    @property
    def real(self) -> "Scalar":
        return Scalar(self.builder, self.re) if self.im else self

    @property
    def imag(self) -> "Scalar":
        return Scalar(self.builder, self.im) if self.im else self.like(0)

    def like(self, other: Operand) -> "Scalar":
        """`other` as a scalar; a Python number becomes a real of this precision."""
        if isinstance(other, Scalar):
            return other
        return Scalar(self.builder, self.builder.constant(other, self.re.dtype))

    def astype(self, dtype: np.dtype[Any]) -> "Scalar":
        part = real_dtype(dtype)
        im = self.builder.cast(self.imag.re, part) if dtype.kind == "c" else None
        return Scalar(self.builder, self.builder.cast(self.re, part), im)

    def conj(self) -> "Scalar":
        return make_complex(self.real, -self.imag) if self.im else self

    def abs_squared(self) -> "Scalar":
        square = self.real * self.real
        return fma(self.imag, self.imag, square) if self.im else square

    def equals(self, other: Operand) -> "Scalar":
        other = self.like(other)
        same = apply("equal", self.real, other.real)
        return same & self.imag.equals(other.imag) if self.im or other.im else same

    def __abs__(self) -> "Scalar":
        if self.im:
            return apply("hypot", self.real, self.imag)
        return apply("absolute", self)

    def __neg__(self) -> "Scalar":
        if self.im:
            return make_complex(-self.real, -self.imag)
        return apply("negative", self)

    def __add__(self, other: Operand) -> "Scalar":
        return self._partwise("add", self.like(other))

    def __sub__(self, other: Operand) -> "Scalar":
        return self._partwise("subtract", self.like(other))

    def __mul__(self, other: Operand) -> "Scalar":
        other = self.like(other)
        if not other.im:
            if not self.im:
                return apply("multiply", self, other)
            return make_complex(self.real * other, self.imag * other)
        if not self.im:
            return other * self
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return make_complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Operand) -> "Scalar":
        other = self.like(other)
        if other.im:
            return _complex_quotient(self, other)
        if self.im:
            return make_complex(self.real / other, self.imag / other)
        return apply("divide", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> "Scalar":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Scalar":
        return self.like(other) / self

    def __lt__(self, other: Operand) -> "Scalar":
        return apply("less", self, other)

    def __le__(self, other: Operand) -> "Scalar":
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> "Scalar":
        return self.like(other) < self

    def __ge__(self, other: Operand) -> "Scalar":
        return self.like(other) <= self

    def __and__(self, other: Operand) -> "Scalar":
        return apply("bitwise_and", self, other)

    def __or__(self, other: Operand) -> "Scalar":
        return apply("bitwise_or", self, other)

    def __invert__(self) -> "Scalar":
        return apply("invert", self)

    def _partwise(self, name: str, other: "Scalar") -> "Scalar":
        real = apply(name, self.real, other.real)
        if self.im or other.im:
            return make_complex(real, apply(name, self.imag, other.imag))
        return real


def constant(builder: KernelBuilder, value: Any, dtype: np.dtype[Any]) -> Scalar:
    if is_half(dtype):
        value, dtype = np.array(value, dtype).view(HALF_BITS), HALF_BITS
    if dtype.kind != "c":
        return Scalar(builder, builder.constant(value, dtype))
    re, im = (builder.constant(x, real_dtype(dtype)) for x in (value.real, value.imag))
    return Scalar(builder, re, im)


def make_complex(real: Scalar, imag: Scalar) -> Scalar:
    return Scalar(real.builder, real.re, imag.re)


def apply(name: str, x: Scalar, *others: Operand) -> Scalar:
    """An elementwise primitive of real scalars, such as ``apply("sqrt", x)``."""
    return Scalar(
        x.builder, x.builder.apply(name, x.re, *[x.like(o).re for o in others])
    )


def select(condition: Scalar, yes: Operand, no: Operand) -> Scalar:
    """``yes if condition else no``. One of the two may be a Python number."""
    model = yes if isinstance(yes, Scalar) else no
    assert isinstance(model, Scalar)
    yes, no, builder = model.like(yes), model.like(no), model.builder
    re = builder.select(condition.re, yes.re, no.re)
    if not (yes.im or no.im):
        return Scalar(builder, re)
    return Scalar(builder, re, builder.select(condition.re, yes.imag.re, no.imag.re))


def fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """``a * b + c``, with each real product left unrounded."""
    if not (a.im or b.im or c.im):
        if a.re.dtype.kind != "f":
            return a * b + c
        return Scalar(a.builder, a.builder.apply("fma", a.re, b.re, c.re))
    real, imag = fma(a.real, b.real, c.real), c.imag
    if a.im and b.im:
        real = fma(-a.imag, b.imag, real)
    if b.im:
        imag = fma(a.real, b.imag, imag)
    if a.im:
        imag = fma(a.imag, b.real, imag)
    return make_complex(real, imag)


def _complex_quotient(x: Scalar, y: Scalar) -> Scalar:
    """Smith's method, which does not overflow in ``|y|**2``."""
    wide = abs(y.real) >= abs(y.imag)
    major, minor = select(wide, y.real, y.imag), select(wide, y.imag, y.real)
    ratio = select(minor.equals(0), 0, minor / major)
    scale = 1 / (major + minor * ratio)
    real = select(wide, x.real + x.imag * ratio, x.real * ratio + x.imag)
    imag = select(wide, x.imag - x.real * ratio, x.imag * ratio - x.real)
    return make_complex(real * scale, imag * scale)
