"""Functions of trimesh."""

import trimesh.geometry as tg
import trimesh.transformations as tt
from trimesh.registration import procrustes

from tests.cases.packages.inputs import ANGLE, noisy, normal, pose, quat, vec
from tests.cases.published import args

CASES = dict(  # noqa: C408
    rotation_matrix=(tt.rotation_matrix, args(ANGLE, vec, vec)),
    euler_from_matrix=(tt.euler_from_matrix, args(pose)),
    quaternion_from_matrix=(tt.quaternion_from_matrix, args(pose)),
    quaternion_slerp=(tt.quaternion_slerp, args(quat, quat, (0, 1))),
    decompose_matrix=(tt.decompose_matrix, args(noisy(pose, 0.1))),
    transform_points=(tt.transform_points, args(normal(8, 3), pose)),
    align_vectors=(tg.align_vectors, args(vec, vec)),
    procrustes=(procrustes, args(normal(8, 3), normal(8, 3))),
)
