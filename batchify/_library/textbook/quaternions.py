"""Unit quaternions ``(x, y, z, w)`` along the last axis, with SciPy's conventions.

SciPy shows the sign of a quaternion, so each formula is the one that gives its sign.
"""

from typing import Any

import numpy as np

from batchify._ir import attainable
from batchify._library.derivatives import derivative_order, differentiate_as
from batchify._library.scipy.decompositions import polar

_SMALL = 1e-3  # Below this angle, a series is exact, and has derivatives at zero too.
_GIMBAL_LOCK = 1e-7


def components(x: Any) -> list[Any]:
    return [x[..., i] for i in range(x.shape[-1])]


def squares(x: Any) -> Any:
    return (x * x).sum(axis=-1, keepdims=True)


def normalised(q: Any) -> Any:
    norm = np.sqrt(squares(q))
    if not (norm > 0).all():
        raise ValueError("Found zero norm quaternions in `quat`.")
    return q / norm


def canonical(q: Any) -> Any:
    """Of `q` and ``-q``, that whose first nonzero of w, x, y and z is positive."""
    x, y, z, w = components(q)
    leading = np.where(w != 0, w, np.where(x != 0, x, np.where(y != 0, y, z)))
    return np.where(leading[..., None] < 0, -q, q)


def conjugate(q: Any) -> Any:
    return q * np.array([-1.0, -1.0, -1.0, 1.0])


def product(p: Any, q: Any) -> Any:
    (a, b, c, d), (x, y, z, w) = components(p), components(q)
    parts = [
        d * x + w * a + (b * z - c * y),
        d * y + w * b + (c * x - a * z),
        d * z + w * c + (a * y - b * x),
        d * w - a * x - b * y - c * z,
    ]
    return np.stack(parts, axis=-1)


def angle(q: Any) -> Any:
    return 2 * np.arctan2(np.linalg.norm(q[..., :3], axis=-1), np.abs(q[..., 3]))


def from_rotvec(v: Any) -> Any:
    square = squares(v)
    theta, is_small = np.sqrt(square), square <= _SMALL**2
    scale = np.where(
        is_small, 0.5 - square / 48 + square**2 / 3840, np.sin(theta / 2) / theta
    )
    w = np.where(is_small, 1 - square / 8 + square**2 / 384, np.cos(theta / 2))
    return np.concatenate([scale * v, w], axis=-1)


def to_rotvec(q: Any) -> Any:
    q = canonical(q)
    v, w = q[..., :3], q[..., 3:]
    sine, tan2 = np.sqrt(squares(v)), squares(v) / w**2
    series = (1 - tan2 / 3 + tan2**2 / 5) / w
    return 2 * v * np.where(tan2 <= _SMALL**2, series, np.arctan2(sine, w) / sine)


def to_matrix(q: Any) -> Any:
    x, y, z, w = components(q)
    entries = [
        *(x * x - y * y - z * z + w * w, 2 * (x * y - z * w), 2 * (x * z + y * w)),
        *(2 * (x * y + z * w), y * y - x * x - z * z + w * w, 2 * (y * z - x * w)),
        *(2 * (x * z - y * w), 2 * (y * z + x * w), z * z - x * x - y * y + w * w),
    ]
    return np.stack(entries, axis=-1).reshape(*q.shape[:-1], 3, 3)


def from_matrix(m: Any) -> Any:
    """Markley's method (2008): of four multiples of the quaternion, the largest."""
    xx, xy, xz, yx, yy, yz, zx, zy, zz = components(m.reshape(*m.shape[:-2], 9))
    trace = xx + yy + zz
    multiples = [
        [1 - trace + 2 * xx, yx + xy, zx + xz, zy - yz],
        [yx + xy, 1 - trace + 2 * yy, zy + yz, xz - zx],
        [zx + xz, zy + yz, 1 - trace + 2 * zz, yx - xy],
        [zy - yz, xz - zx, yx - xy, 1 + trace],
    ]
    q, largest = np.stack(multiples[0], axis=-1), xx
    for size, multiple in zip((yy, zz, trace), multiples[1:], strict=True):
        q = np.where((size > largest)[..., None], np.stack(multiple, axis=-1), q)
        largest = np.maximum(largest, size)
    return q / np.sqrt(squares(q))


def nearest_rotation(m: Any) -> Any:
    """That of one matrix. As in SciPy, one that is nearly orthogonal is kept."""
    if np.linalg.det(m) <= 0:
        raise ValueError("Non-positive determinant in rotation matrix.")
    if not np.allclose(m @ m.T, np.eye(3), atol=attainable(1e-12, 8)):
        return polar(m)[0]
    # Its neighbours are not kept, so it has the derivatives of the projection.
    projected = m
    for _ in range(derivative_order()):
        projected = 1.5 * projected - 0.5 * projected @ projected.T @ projected
    return differentiate_as(m, lambda: projected)


def from_euler(seq: str, angles: Any) -> Any:
    q = None
    for name, turn in zip(seq, components(angles), strict=True):
        parts = [np.zeros_like(turn)] * 3 + [np.cos(turn / 2)]
        parts["xyz".index(name.lower())] = np.sin(turn / 2)
        step = np.stack(parts, axis=-1)
        if q is not None:
            step = product(q, step) if seq.isupper() else product(step, q)
        q = step
    return q


def to_euler(q: Any, seq: str) -> Any:
    """The method of Bernardes and Viollet (2022), for any sequence of axes."""
    is_extrinsic, parts = seq.islower(), components(q)
    i, j, k = [
        "xyz".index(name) for name in (seq if is_extrinsic else seq.lower()[::-1])
    ]
    is_proper, k = i == k, 3 - i - j
    sign = (i - j) * (j - k) * (k - i) // 2
    a, b, c, d = parts[3], parts[i], parts[j], sign * parts[k]
    if not is_proper:
        a, b, c, d = a - c, b + d, c + a, d - b
    middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
    half_sum, half_difference = np.arctan2(b, a), np.arctan2(d, c)
    # In gimbal lock only one of these is defined, and the last angle is set to zero.
    turn = -1 if is_extrinsic else 1
    is_flat = middle <= attainable(_GIMBAL_LOCK, 8)
    is_flipped = np.abs(middle - np.pi) <= attainable(_GIMBAL_LOCK, 8)
    half_difference = np.where(is_flat, turn * half_sum, half_difference)
    half_sum = np.where(is_flipped, turn * half_difference, half_sum)
    first, third = half_sum - half_difference, half_sum + half_difference
    if not is_proper:
        middle, third = middle - np.pi / 2, sign * third
    angles = np.stack([first, middle, third][:: 1 if is_extrinsic else -1], axis=-1)
    angles = np.where(angles < -np.pi, angles + 2 * np.pi, angles)
    return np.where(angles > np.pi, angles - 2 * np.pi, angles)
