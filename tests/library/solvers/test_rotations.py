import copy
import itertools
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.spatial import transform
from scipy.spatial.transform import Rotation, Slerp

import batchify
from batchify import Batched, batched, grad, hessian, jacobian, scan, vmap
from tests.cases.ragged import Series
from tests.library.solvers.support import (
    central_differences,
    normal,
    on_replay,
    refusal,
    table,
)
from tests.support import Each

MOUNT = Rotation.from_euler("zyx", [0.3, -0.2, 1.0])
KEYS = Slerp([0, 1, 3], Rotation.from_rotvec(np.eye(3)))
SEQUENCES = [
    "".join(s) for s in itertools.product("xyz", repeat=3) if s[0] != s[1] != s[2]
]
SEQUENCES += [seq.upper() for seq in SEQUENCES]


@dataclass
class Pose:
    rotation: Rotation
    position: np.ndarray


def quats(*rotations):
    return [each.as_quat() for each in rotations]


def conversions(q, v):
    r = Rotation.from_quat(q)
    others = r.as_quat(True, scalar_first=True), r.as_rotvec(degrees=True), r.as_mrp()
    return (
        r.as_quat(),
        r.as_matrix(),
        np.asarray(r.magnitude()),
        r.as_euler("ZXZ", True),
        others,
    )


def constructors(q, v):
    return quats(
        Rotation(q, scalar_first=True),
        Rotation.from_rotvec(90 * v, degrees=True),
        Rotation.from_rotvec(1e-4 * v),
        Rotation.from_mrp(v),
        Rotation.from_euler("zy", v[..., :2]),
        Rotation.from_matrix(Rotation.from_quat(q).as_matrix()),
    )


def algebra(q, v):
    r = Rotation.from_quat(q)
    # Older SciPy rounds an exponent to single precision.
    powers = quats(r**2.5, r**1, r**-1, r**0, r ** (np.round(8 * v.sum()) / 8))
    applied = r.apply(v), r.apply(v, inverse=True), MOUNT.apply(v), r.apply([1, 0, 0])
    return (
        quats(MOUNT * r.inv(), r * MOUNT),
        powers,
        applied,
        np.asarray(r.approx_equal(MOUNT, 2.0)),
    )


def stacks(q, v):
    r = Rotation.from_rotvec(v * [[1], [2], [-1]])
    r[1] = Rotation.from_quat(q)
    joined = Rotation.concatenate([r, MOUNT, r[:2]])
    parts = quats(joined, r[np.argmax(v)], *r)
    return (
        parts,
        len(joined),
        r.single,
        r.mean(abs(v)).as_matrix(),
        r[0].apply(np.eye(3)),
    )


def integrate(q, v):
    r, path = Rotation.identity(), []
    for k in range(40):
        r = r * Rotation.from_rotvec(0.1 * v)
        if r.magnitude() > 2:
            r = Rotation.from_quat(q) ** (k / 64)
        path.append(r.apply(v))
    return r.as_quat(), np.array(path)


def scanned(q, v):
    def step(r, w):
        return r * Rotation.from_rotvec(w), r.magnitude()

    last, sizes = scan(step, MOUNT, np.outer(q, v))
    return last.as_quat(), sizes


def aligned(q, v):
    b = np.array([v, q[:3], q[1:], [1, 0, 0]])
    a = Rotation.from_quat(q).apply(b) + 0.1 * b[::-1]
    found = [
        Rotation.align_vectors(a, b, abs(q), return_sensitivity=True),
        Rotation.align_vectors(v, q[:3]),
        Rotation.align_vectors(v[0] * np.array([1, 2, 0]), [-v[0], -2 * v[0], 0]),
        Rotation.align_vectors(a, b, [1, np.inf, 2, 1]),
    ]
    return [(r.as_matrix(), float(rssd), *rest) for r, rssd, *rest in found]


def interpolated(q, v):
    ours = Slerp([0, 2], Rotation.concatenate([Rotation.from_quat(q), MOUNT]))
    t = abs(v) % 2
    return quats(KEYS(t[0]), KEYS(t), ours(0.5), ours(t))


def as_python(q, v):
    r = Rotation.from_quat(q)
    is_one = isinstance(r, Rotation), type(r) is Rotation, isinstance(MOUNT, Rotation)
    return copy.deepcopy(r).as_quat(), Rotation.as_quat(r), is_one, bool(r)


def with_scipys_own(q, v):
    group = Rotation.create_group("T")
    spline = transform.RotationSpline([0, 1, 2], group[:3])
    mixed = spline(0.5) * Rotation.from_quat(q)
    frame = getattr(transform, "RigidTransform", None)  # From SciPy 1.16 on.
    v = frame.from_rotation(MOUNT).as_matrix()[:3, :3] @ v if frame else v
    return group.apply(v), MOUNT.reduce(group).apply(v), mixed.as_quat()


ROWS = {
    **{f.__name__: f for f in (conversions, constructors, algebra, stacks, integrate)},
    **{f.__name__: f for f in (scanned, aligned, interpolated, as_python)},
    "with SciPy's own": with_scipys_own,
    "many": lambda q, v: [
        f(np.array([q, q[::-1]]), np.array([v, -2 * v]))
        for f in (conversions, constructors, algebra)
    ],
    "single precision": lambda q, v: algebra(q.astype("f4"), v.astype("f4"))[2],
    "one angle": lambda q, v: Rotation.from_euler("x", v[0]).as_quat(),
    "skewed": lambda q, v: Rotation.from_matrix(np.eye(3) + 0.1 * v).as_quat(),
    "sequences": lambda q, v: [
        (Rotation.from_euler(seq, v).as_quat(), Rotation.from_quat(q).as_euler(seq))
        for seq in SEQUENCES
    ],
}
QUICK = on_replay("constructors", "algebra", "stacks", "as_python")


@table(ROWS, [*QUICK, ("fused", "conversions")])
def test_rotations_are_scipys(engine, name):
    engine.assert_matches_loop(ROWS[name], *normal(4, 3), tol=1e-12)


@pytest.mark.parametrize("seq", ["zyx", "XYZ", "zxz", "YXY"])
def test_gimbal_lock(seq):
    middles = [0, np.pi] if seq[0] == seq[2] else [np.pi / 2, -np.pi / 2]
    locked = Rotation.from_euler(seq, [[0.3, middle, 0.5] for middle in middles])
    with pytest.warns(UserWarning, match="Gimbal"):
        expected = locked.as_euler(seq)
    found = vmap(lambda r: r.as_euler(seq))(locked)
    np.testing.assert_allclose(found, expected, atol=1e-7)


FAILING = {
    "zero": lambda x: Rotation.from_quat([0, 0, 0, x - 1]).as_quat(),
    "mirror": lambda x: Rotation.from_matrix(np.diag([1, 1, x - 2])).as_quat(),
    "too late": lambda x: KEYS(2 * x).as_quat(),
}


@table(FAILING, on_replay("zero"))
def test_an_item_fails_where_scipy_raises(engine, name):
    engine.assert_matches_loop(FAILING[name], Each([1.0, 3.0]), fails=True)


def make_poses():
    rng = np.random.default_rng(0)
    return [Pose(Rotation.from_quat(q), q[1:]) for q in rng.normal(size=(4, 4))]


def assert_equal(found, expected, tol=0.0):
    assert type(found) is Rotation
    np.testing.assert_allclose(found.as_quat(), expected.as_quat(), 0, tol)


def test_a_rotation_is_a_field_of_a_batch():
    poses = make_poses()
    batch = pickle.loads(pickle.dumps(Batched.from_list(poses)))
    for found, pose in zip(batch.to_list(), poses, strict=True):
        assert_equal(found.rotation, pose.rotation)
    assert_equal(batch[1:][0].rotation, poses[1].rotation)
    assert_equal(batch.rotation[2], poses[2].rotation)
    stack = Rotation.concatenate([pose.rotation for pose in poses])
    assert_equal(batch.arrays.rotation, stack)
    assert_equal(Batched.from_arrays(stack)[3], stack[3])
    assert "Rotation" in repr(batch.rotation)


def test_rotations_as_arguments_and_results(engine):
    @engine.batched
    def move(pose, by):
        turned = by * pose.rotation if pose.position[0] > 0 else MOUNT
        return Pose(turned, by.apply(pose.position))

    poses = make_poses()
    for by in (MOUNT, MOUNT.inv()):
        for found, pose in zip(move(engine.pack(poses), by), poses, strict=True):
            assert_equal(found.rotation, move.__wrapped__(pose, by).rotation, 1e-14)
    if engine.name == "replay":
        move.check(engine.pack(poses), MOUNT)


def test_methods_are_functions_to_map():
    vectors = np.arange(6.0).reshape(2, 3)
    stack = vmap(Rotation.from_rotvec)(vectors)
    assert_equal(stack, Rotation.from_rotvec(vectors), 1e-15)
    np.testing.assert_allclose(vmap(Rotation.as_matrix)(stack), stack.as_matrix())
    np.testing.assert_allclose(vmap(MOUNT.apply)(vectors), MOUNT.apply(vectors))


@pytest.mark.slow
def test_each_item_turns_its_own_number_of_points(engine):
    points = Series(np.random.default_rng(0).normal(size=(n, 3)) for n in (2, 9, 1, 4))
    engine.assert_matches_loop(
        lambda p, x: p.rotation.apply(x), Each(make_poses()), points
    )


def test_a_captured_rotation_is_guarded():
    stack = Rotation.from_rotvec(np.eye(3))
    f = batched(lambda v: stack[0].apply(v), engine="replay")
    vectors = Batched.from_list([np.ones(3)])
    f(vectors)
    stack[0] = MOUNT
    np.testing.assert_allclose(f(vectors)[0], MOUNT.apply(np.ones(3)))

    def overwrite(v):
        stack[0] = Rotation.from_rotvec(v)

    assert "captured Rotation" in refusal(overwrite, vectors)


@pytest.mark.slow
def test_a_class_that_the_user_registered_keeps_its_form(run_python):
    script = """if 1:
        import pickle, batchify
        from scipy.spatial.transform import Rotation as R
        split, build = lambda r: ([r.as_rotvec()], 0), lambda _, c: R.from_rotvec(*c)
        batchify.register_struct(R, split, build)
        b = pickle.loads(pickle.dumps(batchify.Batched.from_list([R.identity()])))
        print(b.nbytes, b[0].magnitude())"""
    assert run_python("-c", script).split() == ["24", "0.0"]


def test_random_rotations_differ_between_items():
    f = batched(lambda x, rng: Rotation.random(None, rng).apply(x), engine="replay")
    found = f(Batched.from_arrays(np.ones((2000, 3))), np.random.default_rng(0)).arrays
    np.testing.assert_allclose(np.cov(found.T), np.eye(3), atol=0.1)
    assert "each time" in refusal(lambda x: Rotation.random().apply(x), *normal(3))


def round_trip(v):
    matrix = (MOUNT * Rotation.from_rotvec(v)).as_matrix() + 0.1 * np.outer(v, v[::-1])
    r = Rotation.from_matrix(matrix + v[0] / 9)
    return np.append((MOUNT.inv() * r).as_rotvec(), r.as_euler("xyz"))


@pytest.mark.slow
@pytest.mark.parametrize("v", [np.zeros(3), np.array([0.3, -0.2, 0.5])])
def test_derivatives(v):
    slope = jacobian(round_trip)
    np.testing.assert_allclose(slope(v), central_differences(round_trip, v), atol=1e-7)
    second = central_differences(slope, v)
    np.testing.assert_allclose(hessian(round_trip)(v), second, atol=1e-6)


def test_the_gradient_by_a_rotation_is_by_its_quaternion():
    found = grad(lambda r: r.as_quat() @ np.arange(4.0))(MOUNT)
    assert found.as_quat().tolist() == [0, 1, 2, 3]


def test_a_missing_method_is_refused_by_its_name():
    message = refusal(lambda q: Rotation.from_quat(q).reduce(MOUNT), *normal(4))
    assert "scipy.spatial.transform.Rotation.reduce" in message
    assert "as_quat" in message
    with pytest.raises((ValueError, batchify.BatchError), match="consecutive axes"):
        vmap(lambda q: Rotation.from_quat(q).as_euler("xxy"))(np.ones((1, 4)))
