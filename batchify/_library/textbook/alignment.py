"""The quaternion that best turns the vectors `b` into `a`: Wahba's problem."""

from typing import Any

import numpy as np

from batchify._library.textbook import quaternions


def kabsch(a: Any, b: Any, weights: Any) -> tuple[Any, Any]:
    """The best rotation, and Markley's (1988) sensitivity of it."""
    moments = (weights[:, None] * a).T @ b
    u, s, vh = np.linalg.svd(moments)
    signs = np.array([1.0, 1.0, -1.0 if np.linalg.det(u @ vh) < 0 else 1.0])
    x, y, z = s * signs
    spread = (x * y + y * z + z * x) * np.eye(3) + moments @ moments.T
    sensitivity = weights.mean() / ((x + y) * (y + z) * (z + x)) * spread
    return quaternions.from_matrix(u * signs @ vh), sensitivity


def align_one_exactly(a: Any, b: Any, weights: Any) -> Any:
    """The heaviest pair is made parallel, and the others decide the turn about it."""
    first = np.argmax(weights)
    axis = quaternions.normalised(a[first])
    quat = _shortest_arc(axis, quaternions.normalised(b[first]))
    if len(a) == 1:
        return quat
    c = b @ quaternions.to_matrix(quat).T
    weights = np.where(np.isinf(weights), 0.0, weights)
    sine = weights @ (np.cross(c, a) @ axis)
    cosine = weights @ ((c * a).sum(axis=1) - (c @ axis) * (a @ axis))
    turn = quaternions.from_rotvec(np.arctan2(sine, cosine) * axis)
    return quaternions.product(turn, quat)


def _shortest_arc(a: Any, b: Any) -> Any:
    """The least rotation that turns the unit vector `b` into the unit vector `a`."""
    axis, cosine = np.cross(b, a), a @ b
    if cosine > 0:
        return quaternions.normalised(np.append(axis, 1 + cosine))
    # Near half a turn the axis is mostly rounding error, but must be normal to `a`.
    axis = axis - (axis @ a) * a
    sine = np.linalg.norm(axis)
    if sine == 0:
        axis = np.cross(1.0 * (np.arange(3) == np.argmin(np.abs(a))), a)
    return quaternions.from_rotvec(
        np.arctan2(sine, cosine) * axis / np.linalg.norm(axis)
    )
