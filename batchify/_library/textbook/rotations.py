"""The twins of ``Rotation`` and of its interpolators.

They are written out here, and not traced from SciPy's Array API code, since that is
private, came only with SciPy 1.17, and indexes with masks.

A call with nothing traced in it runs SciPy's own method (`_sandbox/twins.py`). So
``Rotation.from_euler(seq, np.zeros(3))`` below is no recursion, but a question to
SciPy.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from batchify._ir import attainable
from batchify._library.scipy.options import refuse_option
from batchify._library.textbook import quaternions
from batchify._library.textbook.alignment import align_one_exactly, kabsch
from batchify._library.twins import Fields, Twin, twin_of, with_fields

_NAME = "scipy.spatial.transform.Rotation"


def _vectors(given: Any, name: str, *item: int) -> Any:
    array = np.array(given, float)
    if array.shape[-len(item) :] != item:
        raise ValueError(f"Expected `{name}` to end in {item}, got {array.shape}.")
    return array


def _weights(given: Any) -> Any:
    weights = np.array(given, float)
    if (weights < 0).any():
        raise ValueError("`weights` must be non-negative.")
    return weights


def _rotation(quat: Any) -> Any:
    return with_fields(Rotation, {"quat": quat})


@twin_of(_NAME, as_argument=True)
class Rotation(Twin):
    _advice = (
        "Compute it from as_quat() or as_matrix(), or return the Rotation and call "
        "that method outside."
    )

    def __init__(
        self,
        quat: Any,
        normalize: bool = True,
        copy: bool = True,
        scalar_first: bool = False,
    ) -> None:
        quat = _vectors(quat, "quat", 4)
        quat = np.roll(quat, -1, axis=-1) if scalar_first else quat
        self.quat = quaternions.normalised(quat) if normalize else quat

    @staticmethod
    def _fields_of(real: Any) -> Fields:
        return {"quat": real.as_quat()}

    @staticmethod
    def _real_from(real_class: Any, fields: Fields) -> Any:
        return real_class(_vectors(fields["quat"], "quat", 4), normalize=False)

    @staticmethod
    def from_quat(quat: Any, *, scalar_first: bool = False) -> Any:
        return Rotation(quat, scalar_first=scalar_first)

    @staticmethod
    def from_matrix(matrix: Any, *, assume_valid: bool = False) -> Any:
        matrix = _vectors(matrix, "matrix", 3, 3)
        if not assume_valid:
            nearest = [
                quaternions.nearest_rotation(m) for m in matrix.reshape(-1, 3, 3)
            ]
            matrix = np.array(nearest).reshape(matrix.shape)
        return _rotation(quaternions.from_matrix(matrix))

    @staticmethod
    def from_rotvec(rotvec: Any, degrees: bool = False) -> Any:
        rotvec = _vectors(rotvec, "rotvec", 3)
        return _rotation(quaternions.from_rotvec(_radians(rotvec, degrees)))

    @staticmethod
    def from_euler(seq: str, angles: Any, degrees: bool = False) -> Any:
        angles = _radians(np.array(angles, float), degrees)
        # Which shapes it takes depends on SciPy's version, so it is asked.
        shape = Rotation.from_euler(seq, np.zeros(angles.shape)).shape
        return _rotation(quaternions.from_euler(seq, angles.reshape(*shape, len(seq))))

    @staticmethod
    def from_mrp(mrp: Any) -> Any:
        mrp = _vectors(mrp, "mrp", 3)
        square = quaternions.squares(mrp)
        return _rotation(np.concatenate([2 * mrp, 1 - square], axis=-1) / (1 + square))

    @staticmethod
    def random(
        num: Any = None, rng: Any = None, *, shape: Any = None, random_state: Any = None
    ) -> Any:
        rng = random_state if rng is None else rng
        if not isinstance(rng, np.random.Generator):
            fix = "Pass a np.random.Generator to the function, and hand it on as rng."
            refuse_option(f"{_NAME}.random", "a seed or no generator", fix)
        if num is not None and shape is not None:
            raise ValueError("Only one of `num` or `shape` can be specified.")
        shape = num if shape is None else shape
        shape = () if shape is None else shape if isinstance(shape, tuple) else (shape,)
        return Rotation(rng.normal(size=(*shape, 4)))

    @staticmethod
    def concatenate(rotations: Any) -> Any:
        if isinstance(rotations, Rotation):
            return _rotation(rotations.as_quat())
        rotations = list(rotations)
        if not all(isinstance(each, Rotation) for each in rotations):
            raise TypeError("input must contain Rotation objects only")
        return _rotation(np.vstack([each.as_quat() for each in rotations]))

    @staticmethod
    def align_vectors(
        a: Any, b: Any, weights: Any = None, return_sensitivity: bool = False
    ) -> tuple[Any, ...]:
        a, b = np.atleast_2d(_vectors(a, "a", 3)), np.atleast_2d(_vectors(b, "b", 3))
        weights = _weights(np.ones(len(a)) if weights is None else weights)
        if a.shape != b.shape or a.ndim > 2 or weights.shape != (len(a),):
            raise ValueError("Expected `a`, `b` and `weights` to have one length.")
        if len(a) == 1 or np.isinf(weights).any():
            if return_sensitivity or np.isinf(weights).sum() > 1:
                raise ValueError("One pair that must fit exactly allows no other.")
            quat, sensitivity = align_one_exactly(a, b, weights), None
        else:
            quat, sensitivity = kabsch(a, b, weights)
        errors = quaternions.squares(a - b @ quaternions.to_matrix(quat).T)[:, 0]
        rssd = np.sqrt(np.where(np.isinf(weights), 0.0, weights) @ errors)
        found = _rotation(quat), rssd
        return (*found, sensitivity) if return_sensitivity else found

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Any:
        # A batch may have been stored in single precision, but SciPy's is never.
        quat = _vectors(self.quat, "quat", 4)
        quat = quaternions.canonical(quat) if canonical else quat
        return np.roll(quat, 1, axis=-1) if scalar_first else quat

    def as_matrix(self) -> Any:
        return quaternions.to_matrix(self.as_quat())

    def as_rotvec(self, degrees: bool = False) -> Any:
        rotvec = quaternions.to_rotvec(self.as_quat())
        return np.rad2deg(rotvec) if degrees else rotvec

    def as_euler(
        self, seq: str, degrees: bool = False, *, suppress_warnings: bool = False
    ) -> Any:
        if len(seq) != 3:
            raise ValueError(f"Expected 3 axes, got {seq}.")
        Rotation.from_euler(seq, np.zeros(3))  # Raises for a wrong sequence.
        angles = quaternions.to_euler(self.as_quat(), seq)
        return np.rad2deg(angles) if degrees else angles

    def as_mrp(self) -> Any:
        quat = self.as_quat()
        w = quat[..., 3:]
        return quat[..., :3] / (w + np.where(w < 0, -1.0, 1.0))

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        vectors, matrix = _vectors(vectors, "vectors", 3), self.as_matrix()
        return ((matrix.mT if inverse else matrix) @ vectors[..., None])[..., 0]

    def inv(self) -> Any:
        return _rotation(quaternions.conjugate(self.as_quat()))

    def magnitude(self) -> Any:
        return quaternions.angle(self.as_quat())

    def approx_equal(self, other: Any, atol: Any = None, degrees: bool = False) -> Any:
        atol = attainable(1e-8, 8) if atol is None else _radians(atol, degrees)
        quat = quaternions.product(other.as_quat(), self.inv().as_quat())
        is_close = quaternions.angle(quat) < atol
        # For two single rotations, some versions of SciPy give an array.
        one = Rotation([0, 0, 0, 1])
        like = one.approx_equal(one)
        return np.atleast_1d(is_close) if np.ndim(like) else is_close

    def mean(self, weights: Any = None, axis: Any = None) -> Any:
        quat = np.atleast_2d(self.as_quat())
        if not quat.size:
            raise ValueError("Mean of an empty rotation set is undefined.")
        outer = quat[..., :, None] * quat[..., None, :]
        if weights is not None:
            weights = np.broadcast_to(_weights(weights), quat.shape[:-1])
            outer = outer * weights[..., None, None]
        axes = tuple(range(quat.ndim - 1))
        if axis is not None:
            axes = np.lib.array_utils.normalize_axis_tuple(axis, len(axes))
        return _rotation(np.linalg.eigh(outer.sum(axis=axes))[1][..., -1].copy())

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Rotation):
            return NotImplemented
        return Rotation(quaternions.product(self.as_quat(), other.as_quat()))

    def __pow__(self, n: Any, modulus: None = None) -> Any:
        if modulus is not None:
            raise NotImplementedError("modulus not supported")
        if np.size(n) != 1:
            raise ValueError("Array exponent must be a scalar")
        n, quat = np.reshape(n, ()), self.as_quat()
        power = quaternions.from_rotvec(n * quaternions.to_rotvec(quat))
        # For 1 and -1 SciPy keeps the sign of the quaternion.
        is_kept = (np.abs(n) == 1) & (quaternions.canonical(quat) != quat).any(-1)
        return _rotation(np.where(is_kept[..., None], -power, power))

    @property
    def single(self) -> bool:
        return bool(self.quat.ndim == 1)

    @property
    def shape(self) -> Any:
        return self.quat.shape[:-1]

    def _stack(self) -> Any:
        if self.single:
            raise TypeError("A single rotation has no len() and no items.")
        return self.quat

    def __len__(self) -> int:
        return len(self._stack())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        return iter([self[i] for i in range(len(self))])

    def __getitem__(self, indexer: Any) -> Any:
        return _rotation(self._stack()[indexer, ...].copy())

    def __setitem__(self, indexer: Any, value: Any) -> None:
        if not isinstance(value, Rotation):
            raise TypeError("value must be a Rotation object")
        self._stack()[indexer] = value.as_quat()


def _radians(angles: Any, degrees: bool) -> Any:
    return np.deg2rad(angles) if degrees else angles


@twin_of("scipy.spatial.transform.Slerp")
class Slerp(Twin):
    def __init__(self, times: Any, rotations: Any) -> None:
        if not isinstance(rotations, Rotation):
            raise TypeError("`rotations` must be a `Rotation` instance.")
        self.times = np.array(times, float)
        if (
            self.times.shape != rotations.shape
            or self.times.ndim != 1
            or len(rotations) < 2
        ):
            raise ValueError("Expected a time for each of at least 2 rotations.")
        self.timedelta = np.diff(self.times)
        if (self.timedelta <= 0).any():
            raise ValueError("Times must be in strictly increasing order.")
        self.rotations = rotations[:-1]
        self.rotvecs = (self.rotations.inv() * rotations[1:]).as_rotvec()

    def __call__(self, times: Any) -> Any:
        times = np.array(times, float)
        if times.ndim > 1:
            raise ValueError("`times` must be at most 1-dimensional.")
        if not ((self.times[0] <= times) & (times <= self.times[-1])).all():
            raise ValueError("Interpolation times must be within the range.")
        i = np.maximum(np.searchsorted(self.times, times) - 1, 0)
        share = (times - self.times[i]) / self.timedelta[i]
        turn = Rotation.from_rotvec(self.rotvecs[i] * share[..., None])
        return self.rotations[i] * turn


@twin_of("scipy.spatial.transform.RotationSpline")
class RotationSpline(Twin):
    """Only SciPy's code runs, but what that returns is a twin too."""

    _advice = "Use scipy.spatial.transform.Slerp, or call it outside the function."
