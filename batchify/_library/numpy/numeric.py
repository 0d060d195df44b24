"""Elementwise functions that are not ufuncs, and comparisons of whole arrays."""

import math

import numpy as np

from batchify._ir import number_kind
from batchify._library.derivatives import differentiate_as
from batchify._library.numpy.arithmetic import make_complex
from batchify._library.numpy.define import Array, astype, defines, store

_SINC = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(9))]


@defines(np.clip, weak="a a_min a_max min max")
def clip(
    result: Array,
    a: Array,
    a_min: Array = None,
    a_max: Array = None,
    min: Array = None,
    max: Array = None,
) -> Array:
    a = np.broadcast_to(astype(a, result.dtype), result.shape)
    for bounds, limit in (((a_min, min), np.maximum), ((a_max, max), np.minimum)):
        for bound in (bound for bound in bounds if bound is not None):
            clipped = limit(a, astype(bound, a.dtype))
            if bound._kind == "python" and a.dtype.kind in "iu":
                limits = np.iinfo(a.dtype)  # A bound beyond the dtype has no effect.
                fits = (bound >= limits.min) & (bound <= limits.max)
                clipped = np.where(fits, clipped, a)
            a = clipped
    return a


@defines(np.round, np.around, arrays="a")
def round_(a: Array, decimals: int = 0) -> Array:
    if a.dtype.kind == "c":
        return make_complex(round_(a.real, decimals), round_(a.imag, decimals))
    if number_kind(a.dtype) != "f" and decimals >= 0:
        return a
    scale = 10.0 ** abs(decimals)
    if decimals == 0:
        return np.rint(a)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


@defines(np.fix, operands="x")
def fix(x: Array) -> Array:
    return np.trunc(x)


@defines(np.angle, arrays="z")
def angle(z: Array, deg: bool = False) -> Array:
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / np.pi) if deg else radians


@defines(np.sinc, operands="x")
def sinc(x: Array) -> Array:
    turn = np.pi * x
    ratio = np.where(x == 0, 1, np.sin(turn) / turn)
    # Near 0 the terms of the quotient's derivative cancel.
    return differentiate_as(
        ratio, lambda: np.where(abs(turn) < 0.5, np.polyval(_SINC, turn * turn), ratio)
    )


@defines(np.nan_to_num, arrays="x", weak="nan posinf neginf", views=True)
def nan_to_num(
    x: Array,
    copy: bool = True,
    nan: Array = 0.0,
    posinf: Array = None,
    neginf: Array = None,
) -> Array:
    x = x.copy("K") if copy else x
    for part in {"f": [x], "c": [x.real, x.imag]}.get(x.dtype.kind, []):  # No bfloat16.
        limits = np.finfo(part.dtype)
        cases = [
            (np.isnan(part), nan),
            (part == np.inf, limits.max if posinf is None else posinf),
            (part == -np.inf, limits.min if neginf is None else neginf),
        ]
        for found, replacement in cases:
            store(part, np.where(found, astype(replacement, part.dtype), part))
    return x


defines(np.isposinf, arrays="x")(lambda x: x == np.inf)
defines(np.isneginf, arrays="x")(lambda x: x == -np.inf)
defines(np.isreal, arrays="x")(lambda x: x.imag == 0)
defines(np.iscomplex, arrays="x")(lambda x: x.imag != 0)


@defines(np.isclose, weak="a b rtol atol")
def isclose(
    a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False
) -> Array:
    if number_kind(b.dtype) not in "fc":
        b = b * 1.0
    close = np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@defines(np.allclose, weak="a b rtol atol")
def allclose(
    a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False
) -> Array:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@defines(np.array_equal, arrays="a1 a2")
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Array:
    if a1.shape != a2.shape:
        return False
    return np.all((a1 == a2) | (np.isnan(a1) & np.isnan(a2)) if equal_nan else a1 == a2)


@defines(np.array_equiv, arrays="a1 a2")
def array_equiv(a1: Array, a2: Array) -> Array:
    try:
        np.broadcast_shapes(a1.shape, a2.shape)
    except ValueError:
        return False
    return np.all(a1 == a2)
