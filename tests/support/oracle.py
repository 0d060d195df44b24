"""The plain NumPy loop, and a strict comparison that shares no code with batchify."""

import copy
import warnings

import numpy as np

from tests.support.halves import HALVES, finfo

ULPS = 1000
ULPS_OF_HALVES = 4


class Each(list):
    """Marks a list of items as a mapped argument. All other arguments are shared."""


def columns(make, count, seed=0):
    """One `Each` per argument, from a `make(rng)` that returns one item's arguments."""
    rng = np.random.default_rng(seed)
    return [Each(c) for c in zip(*(make(rng) for _ in range(count)), strict=True)]


def run_loop(f, args):
    """Each item's result or exception. `f` gets copies, and may warn."""
    count = len(next(arg for arg in args if isinstance(arg, Each)))
    outcomes = []
    for i in range(count):
        item = [copy.deepcopy(a[i]) if isinstance(a, Each) else a for a in args]
        try:
            with warnings.catch_warnings(action="ignore"):
                outcomes.append(f(*item))
        except Exception as error:
            outcomes.append(error)
    return outcomes


def assert_same(got, expected, *, tol=None, exact_types=True, path="result"):
    """Compare class, structure, shape, dtype and value.

    Args:
        tol: The error allowed, as a share of the largest finite magnitude in each
            array, or of 1 if that is more. By default `ULPS` roundings in its dtype.
        exact_types: If false, Python numbers, NumPy scalars and 0-d arrays of one dtype
            are alike, as they must be where two paths of a branch return one each.
    """
    options = {"tol": tol, "exact_types": exact_types}
    is_data = isinstance(expected, np.ndarray | np.number | np.bool_)
    is_data = is_data or type(expected) in (dtype.type for dtype in HALVES)
    is_data = is_data or type(expected) in (bool, int, float, complex)
    if exact_types and isinstance(expected, np.integer):
        # Two of C's integer types can be one dtype, as int and long are on Windows.
        assert isinstance(got, np.integer), f"{path}: {got!r} is not like {expected!r}"
    elif exact_types or not is_data:
        assert type(got) is type(expected), f"{path}: {got!r} is not like {expected!r}"
    if is_data:
        _assert_close(np.asarray(got), np.asarray(expected), tol, path)
    elif (parts := parts_of(expected)) is not None:
        ours = parts_of(got)
        assert ours.keys() == parts.keys(), f"{path}: {list(ours)} != {list(parts)}"
        for key, part in parts.items():
            assert_same(ours[key], part, path=f"{path}.{key}", **options)
    else:
        assert got == expected, f"{path}: {got!r} != {expected!r}"


def parts_of(obj):
    if isinstance(obj, dict):
        return obj
    if isinstance(obj, tuple | list):
        return dict(enumerate(obj))
    if type(obj).__module__ in ("builtins", "numpy") or hasattr(
        type(obj), "__members__"
    ):
        return None
    slots = [n for c in type(obj).__mro__ for n in getattr(c, "__slots__", ())]
    names = [*slots, *getattr(obj, "__dict__", ())]
    ignored = ("__weakref__", "__dict__", "_attrs_cached_hash")
    parts = {n: getattr(obj, n) for n in names if n not in ignored and hasattr(obj, n)}
    return parts or None


def _assert_close(got, expected, tol, path):
    found, wanted = (got.shape, got.dtype), (expected.shape, expected.dtype)
    assert found == (wanted[0], wanted[1].newbyteorder("=")), (
        f"{path}: {found} != {wanted}"
    )
    if np.array_equal(got, expected):  # Far quicker than NumPy's assertions.
        return
    if expected.dtype in HALVES:
        tol = ULPS_OF_HALVES * float(finfo(expected.dtype).eps) if tol is None else tol
        got, expected = got.astype(float), expected.astype(float)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, expected, err_msg=path)
        return
    if tol is None:
        tol = ULPS * float(np.finfo(expected.dtype).eps)
    scale = float(np.abs(expected).max(initial=1, where=np.isfinite(expected)))
    np.testing.assert_allclose(got, expected, rtol=0, atol=tol * scale, err_msg=path)
