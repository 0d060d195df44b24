"""The statements that random programs are made of.

A hole takes a variable: `a` any, `r` real, `f` floating-point, `i` integer, `b` bool,
`m` a matrix, `v` a vector, `s` a real scalar, `w` a writable array. Holes with one name
get the same variable. Other holes take literals. NumPy decides what fits together.
"""

import re

FLOATS = ["float32", "float64"]
INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64", "int64"]
KEYS = [":", ":", "0", "-1", "1", "1:", ":-1", "::2", "::-1", "1:3", "None"]
LITERALS = {
    "number": ["0", "1", "2", "(-3)", "0.0", "(-0.0)", "0.1", "0.5"],
    "axis": ["0", "-1", "1"],
    "small": ["0", "1", "2"],
    "flag": ["True", "False"],
    "float": [f"np.{name}" for name in FLOATS],
    "integer": [f"np.{name}" for name in INTEGERS],
}

ELEMENTWISE = [
    *(f"{{a}} {op} {{a2}}" for op in "+-*/+-*"),
    *(f"{{a}} {op} {{number}}" for op in "+-*/"),
    *(f"{{r}} {op} {{r2}}" for op in ("<", ">=", "==", "!=", "//", "%")),
    *(f"{{i}} {op} {{i2}}" for op in ("&", "|", "^", "<<", ">>", "//", "%", "*")),
    *(f"{{b}} {op} {{b2}}" for op in "&|^"),
    *(f"np.{name}({{a}})" for name in ("abs", "conj", "real", "imag", "square")),
    *(f"np.{name}({{r}})" for name in ("sin", "cos", "tanh", "arctan", "sqrt", "log")),
    *(f"np.{name}({{r}})" for name in ("floor", "rint", "sign", "isnan", "isfinite")),
    *(f"np.{name}({{f}}, {{f2}})" for name in ("hypot", "arctan2", "copysign")),
    "{number} - {a}",
    "1 / {a}",
    "-{a}",
    "~{b}",
    "{a} ** 2",
    "{r} > {number}",
    "{f} * {f2} + {f3}",
    "np.exp(-abs({f}))",
    "np.where({b}, {a}, {a2})",
    "np.where({r} > 0, {a}, {number})",
    "np.astype(np.asarray({r}), {float})",
    "np.asarray({i}).astype({integer})",
    # `nan_to_num` leaves the NaN of a bfloat16, whose integer would be arbitrary.
    "np.fmax(np.nan_to_num({f}), 0).clip(0, 100).astype({integer})",
    "float({s})",
    "math.sqrt({s} + 1.5)",
    "max(float({s}), float({s2}))",
    "{a} - {a}",
    "{m} + {m}.T",
    "np.log1p(abs({f}))",
    "np.expm1(np.tanh({f}))",
    "abs({f}) ** np.tanh({f2})",
    "np.fmod({r}, {r2})",
    "np.logaddexp({f}, {f2})",
    "np.logical_xor({a}, {a2})",
    "np.select([{b}, {r} < 0], [{a}, {a2}], {number})",
    "np.gcd({i}, {i2})",
    "scipy.special.expit({f})",
]

MOVES = [
    *["{a}[{key}]"] * 5,
    *["{m}.T"] * 2,
    "{a}.copy()",
    "{a}.reshape(-1)",
    "{a}.reshape({a}.shape[::-1])",
    "{a}.reshape({a2}.shape)",
    "np.swapaxes({a}, 0, {axis})",
    "np.flip({a}, {axis})",
    "np.roll({a}, {small}, {axis})",
    "np.broadcast_to({a}, {a2}.shape)",
    "np.concatenate([{a}, {a2}], {axis})",
    "np.stack([{a}, {a2}], {axis})",
    "np.array([[{s}, 1], [0, {s2}]])",
    "np.tile({a}, 2)",
    "np.repeat({a}, 2, {axis})",
    "np.pad({a}, ({small}, 1))",
    "np.diag({a})",
    "np.tril({m}, {small})",
    "np.triu({m})",
    "np.zeros({a}.shape, {float})",
    "np.ones_like({a})",
    "np.eye(len({a}))",
    "np.arange(len({a}))",
    "{a}[{i} % len({a})]",
    "{a}[..., {i} % {a}.shape[-1]]",
    "{a}[{i}]",
    "{a}[[0, -1, 0]]",
    "{a}[int({s} > 0)]",
    "(lambda x, k: x[k : k + len(x) - 1])({a}, int({s} > 0))",
    "{m}[np.ix_(np.ravel({i})[:3] % len({m}), [0, -1])]",
    "{m}[np.triu_indices_from({m})]",
    "{a}.ravel(order='F')",
    "np.moveaxis({a}, 0, -1)",
    "np.diagonal({a}, {small})",
    "np.block([[{m}, {m}], [{m2}, {m}]])",
    "np.delete({a}, {small}, {axis})",
    "np.take({a}, {i}, {axis}, mode='clip')",
    "np.rot90({m})",
    "np.lib.stride_tricks.sliding_window_view({a}, 2, {axis})",
]

# These round relative to the whole result, or may give either zero.
SUMS = [
    *["{a} @ {a2}"] * 5,
    *(f"np.{name}({{a}}, axis={{axis}})" for name in ("sum", "mean", "cumsum", "any")),
    *(f"np.{name}({{r}}, axis={{axis}})" for name in ("max", "min", "argmax")),
    "{m} @ {m}.T",
    "{m}.T @ {a}",
    "{m} @ {m2} @ {m}.T",
    "np.sum({a})",
    "np.sum({a}, {axis}, keepdims=True)",
    "np.prod(np.tanh({f}) + 0.5, {axis})",
    "np.sort({r}[:6], 0)",
    "np.argsort({r}[..., :5], kind='stable')",
    "np.var({f}, {axis})",
    "np.outer({a}, {a2})",
    "np.trace({m})",
    "np.einsum('...i,...i', {a}, {a}[::-1])",
    "np.linalg.norm({a})",
    "np.maximum({r}, {r2})",
    "np.clip({r}, -1, 1)",
    "np.fmin({r}, {r2})",
    "{v} @ {m} @ {v}",
    "{m}.T @ {m2} @ {m} + {m}.T @ {m}",
    "np.einsum('ij,kj,k->ik', {m}, {m2}, {v})",
    "np.tensordot({a}, {a2}, {small})",
    "np.kron({a}, {a2})",
    "np.cross({a}[..., :3], {a2}[..., :3])",
    "np.convolve({v}, {v2}, 'same')",
    "np.diff({a}, axis={axis})",
    "np.sum({a}, {axis}, where={b})",
    "np.nanmean({f}, {axis})",
    "np.median({f}[:5], 0)",
    "np.cumprod(np.tanh({f}) + 0.5, {axis})",
    "np.count_nonzero({r} > 0, {axis})",
    "np.searchsorted([-1, 0.1, 1], {r})",
    "np.interp({r}, [-1, 0.1, 1], np.resize(tame({f}), 3))",
    "scipy.special.logsumexp(tame({f}), {axis})",
]

# Only results that leave no choice of sign or basis.
FACTORISATIONS = [
    "np.linalg.solve(tame({m}), tame({a}))",
    "np.linalg.solve(definite({m}), tame({a}))",
    "np.linalg.inv(tame({m}))",
    "np.linalg.det(tame({m}) / len({m}) + np.eye(len({m}), dtype=np.float32))",
    "np.linalg.cholesky(definite({m}))",
    "np.linalg.cholesky(definite({m}) * tame({s} + 1.5))",
    "scipy.linalg.solve_triangular(definite({m}), tame({a}), lower={flag}).copy()",
    "abs(np.linalg.qr(definite({m}))[{flag}])",
    "np.matmul(*np.linalg.qr(tame({m})))",
    "np.linalg.eigvalsh(definite({m}))",
    "square_root(*np.linalg.eigh(definite({m})))",
    "np.sort(np.linalg.eigvals(definite({m})).real)",
    "scipy.linalg.sqrtm(definite({m})).copy()",
    "scipy.linalg.solve_continuous_lyapunov(definite({m}), tame({m})).copy()",
    "np.linalg.svd(tame({m}), compute_uv=False)",
    "np.linalg.slogdet(definite({m}))[1]",
    "np.linalg.pinv(definite({m})[:, :3])",
    "np.linalg.lstsq(definite({m})[:, :3], tame({a}))[0]",
    "np.linalg.matrix_power(tame({m}), 3)",
    "scipy.linalg.cho_solve(scipy.linalg.cho_factor(definite({m})), tame({a})).copy()",
    "scipy.linalg.lu_solve(scipy.linalg.lu_factor(definite({m})), tame({a})).copy()",
    "scipy.linalg.expm(tame({m}) / len({m})).copy()",
]

WRITES = [
    *["{w}[{key}] = {a}"] * 4,
    "{w}[{key}] = {number}",
    "{w}[{key}] += {a}",
    "{w}[{key}] = {w}[{key2}]",
    "{w}[{i} % len({w})] = {a}",
    "{w}[..., {i} % {w}.shape[-1]] -= {a}",
    "{w} += {w}.T",
    "{w} -= {w}[::-1]",
    "{w} *= {a}",
    "np.add({a}, {a2}, out={w})",
    "np.add.at({w}[..., :2], np.ravel({i})[:3] % len({w}[..., :2]), 1)",
    "np.fill_diagonal({w}, {s})",
    "np.copyto({w}, np.copy({a}), where={b})",
    "{w}[[0, -1]] = {w}[[-1, 0]]",
    "{w}.T[{key}] = {a}",
    "{w}.flat[:: 1 + {small}] = {s}",
]

# The length of a selection differs between items, but that of the result does not.
MASKED_READS = [
    "{a}[{b}].sum(0)",
    "{f}[{f} > 0.1].mean()",
    "{r}[{b}].max(initial=0)",
    "len({a}[{b}])",
    "np.cumsum({a}[{b}][::-1][:3]).sum()",
    "{m}[rows({a}, {m})].T @ {m}[rows({a}, {m})]",
    "np.sort({f}[np.nonzero({f} < 0.1)])[1:].sum()",
    "np.linalg.inv(definite({m})[np.ix_(*[rows({a}, {m})] * 2)]).sum()",
    "np.linalg.det(definite({m}[rows({a}, {m})][:3]))",
    "{a}[rows({a2}, {a})].sum(0)",
    "{f}[{f} < 0.5].min(initial=2)",
    "np.var({f}[np.isfinite({f})])",
    "np.linalg.norm({a}[{a}.real > 0])",
    "np.tanh({f}[{f} > -0.5]).prod()",
    "({v}[{v}.real > 0] ** 2) @ {v}[{v}.real > 0]",
    "{m}[:, rows({a}, {m}.T)].sum(1)",
    "{m}[:, rows({a}, {m}.T)] @ {m}.T[rows({a}, {m}.T)]",
    "(lambda x: x[x < 1].sum())({r}[{r} > -1])",
    "np.flatnonzero({r} > 0).sum()",
    "({f}[{f} > 0] > 1).any()",
    "np.diff({f}[:4][{f}[:4] > -0.5]).sum()",
    "np.append({f}[:3][{f}[:3] > 0], 2)[0]",
]
MASKED_WRITES = [
    "{w}[{b}] = {number}",
    "{w}[{w}.real > 0] *= 2",
    "{w}[rows({a}, {w})] = {w}[rows({a}, {w})][::-1]",
    "{w}[np.flatnonzero(rows({a}, {w}))[:2]] += 1",
    "{w}[{w}.real < 0] = {s}",
    "{w}[{w}.real < 0.5] -= {w}[{w}.real < 0.5].sum()",
    "{w}[rows({a}, {w})] += {w}[0]",
    "{w}[{w}.real > 0] = {a}[{w}.real > 0]",
]

# Away from poles, and from the far tails, where SciPy's own error is not a rounding.
STATISTICS = [
    *(f"scipy.special.{name}({{f}})" for name in ("erf", "ndtr", "log_expit", "i0e")),
    *(f"scipy.special.{name}(1 + abs(tame({{f}})))" for name in ("gammaln", "digamma")),
    "scipy.special.log_ndtr(tame({f}))",
    "scipy.special.erfinv(tame({f}) / 5)",
    "scipy.special.xlogy(abs({f}), abs({f2}))",
    "scipy.special.softmax(tame({f}), {axis})",
    "scipy.special.gammainc(2.5, abs(tame({f})))",
    "scipy.stats.norm.logpdf({f}, {s}, 2)",
    "scipy.stats.norm({s}, 0.5 + abs({s2})).cdf({f})",
    "scipy.stats.logistic.ppf({f} / 4)",
    "scipy.stats.expon.sf({f}, scale={s})",
    # With a float32 shape, SciPy's float64 result would hide a float32 `gammaln`.
    "scipy.stats.gamma.logpdf(tame({f}), np.float64(1) + abs(tame({s})))",
    "scipy.stats.poisson.logpmf({i} % 7, abs(tame({s})))",
]
TO_HALVES = [
    *["np.asarray({r}).astype({f}.dtype)"] * 2,
    "np.asarray({r}).astype(np.float16)",
    "np.full_like({f}, {s})",
    "np.nextafter({f}, {f} * {number})",
]
# Of halves these give the loop's very bits.
EXACT = [
    form
    for form in ELEMENTWISE + MOVES + TO_HALVES
    if not re.search(r"sin|cos|tan|exp|log|hypot|\*\* np", form)
]
NORMWISE = SUMS + FACTORISATIONS + MASKED_READS + STATISTICS

# A statement is drawn from one of these groups.
MIXED = [
    *[ELEMENTWISE] * 9,
    *[MOVES] * 7,
    *[SUMS] * 6,
    *[WRITES] * 5,
    *[FACTORISATIONS] * 2,
    MASKED_READS,
    MASKED_WRITES,
]

PRELUDE = """\
import collections, dataclasses, math
import attrs, numpy as np, scipy.linalg, scipy.special, scipy.stats
from batchify import scan, while_loop

def tame(x):
    return np.where(np.isfinite(x), x / (1 + abs(x) / 4), np.float32(1))

def definite(x):
    x = tame(x)
    return x @ x.conj().T + np.eye(len(x), dtype=x.dtype)

def rows(x, matrix):
    return np.resize(np.real(x), len(matrix)) > 0.1

def square_root(values, vectors):
    return vectors * np.sqrt(values) @ vectors.conj().T

def like(x, model):
    x = np.asarray(x).astype(model.dtype)
    if x.size >= model.size:
        return x.ravel()[: model.size].reshape(model.shape)
    return x if x.shape == model.shape[model.ndim - x.ndim :] else x.ravel()[-1]
"""
