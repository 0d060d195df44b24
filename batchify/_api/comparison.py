"""For `check`: runs the plain function on one item, and compares a result with it.

No fixed tolerance suits every function. So the function is also run on inputs that were
nudged by a few roundings, and a result may differ by as much as those *neighbours* do.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from batchify._api.differences import Audit, auditing
from batchify._ir import (
    FLOAT32,
    Precision,
    float_info,
    is_half,
    number_kind,
    with_precision,
)
from batchify._structs import StructureError, flatten, join_path

_NUDGES = 8  # Runs of the loop on inputs changed by rounding, to see what that does.
_NUDGE_ULPS = 4
_SAFETY = 100
_SAFETY_FOR_HALVES = 2  # A hundred roundings of bfloat16 would hide any fault.


class Terms(NamedTuple):
    """How an item is compared.

    Attributes:
        least_eps: Inputs are nudged as if none were more precise than this.
        hint: Ends the message about a difference in value.
    """

    precision: Precision
    least_eps: float
    hint: str


def run_plainly(f: Callable[..., Any], arguments: Any) -> tuple[Any, Exception | None]:
    args, kwargs = arguments
    try:
        # NumPy still warns, since the function may turn its warnings into errors.
        with (
            np.errstate(all="warn", under="ignore"),
            warnings.catch_warnings(action="ignore"),
        ):
            return f(*args, **kwargs), None
    except Exception as error:
        return None, error


def difference(
    f: Callable[..., Any],
    arguments: Any,
    got: Any,
    ok: bool,
    rng: "np.random.Generator",  # In quotes, or NumPy would load that module now.
    terms: Terms,
) -> str | None:
    """What differs. Values may, if rounding the inputs changes the loop's as much."""
    if terms.precision is not None:
        arguments = _widened(arguments, np.dtype(np.float64))
    with auditing(audit := Audit()):
        expected, error = run_plainly(f, arguments)
    if audit.problems:
        return audit.problems[0]
    if error is not None:
        return f"it gave a result, but the loop raises {error!r}." if ok else None
    if not ok:
        return "it failed, but the loop returns a result."
    if _compare(got, expected, [], terms) is None:
        return None
    nudged = [
        run_plainly(f, _nudge(arguments, rng, terms.least_eps)) for _ in range(_NUDGES)
    ]
    # NumPy rounds some sums of halves after each term, and is then the less exact.
    nudged.append(run_plainly(f, _widened(arguments, FLOAT32)))
    return _compare(got, expected, [value for value, e in nudged if e is None], terms)


def _widened(arguments: Any, precision: np.dtype[Any]) -> Any:
    """With no array or NumPy scalar of less than that precision."""

    def widened(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray | np.generic):
            return leaf
        wanted = with_precision(leaf.dtype, precision)
        return leaf.astype(wanted) if wanted.itemsize > leaf.dtype.itemsize else leaf

    leaves, tree = flatten(arguments)
    return tree.unflatten(map(widened, leaves))


def _nudge(arguments: Any, rng: "np.random.Generator", least_eps: float) -> Any:
    def nudged(leaf: Any) -> Any:
        if not isinstance(leaf, float | complex | np.generic | np.ndarray):
            return leaf
        array = np.asarray(leaf)
        if number_kind(array.dtype) not in "fc":
            return leaf
        noise = rng.uniform(-_NUDGE_ULPS, _NUDGE_ULPS, array.shape)
        eps = max(float(float_info(array.dtype).eps), least_eps)
        moved = np.array(array * (1 + noise * eps), array.dtype)
        return moved if isinstance(leaf, np.ndarray) else type(leaf)(moved[()])

    leaves, tree = flatten(arguments)
    return tree.unflatten(map(nudged, leaves))


def _compare(
    got: Any, expected: Any, neighbours: list[Any], terms: Terms
) -> str | None:
    ours, tree = flatten(got, plain_objects=True)
    theirs, other = flatten(expected, plain_objects=True)
    try:
        order = tree.match(other)
    except StructureError as error:
        place = join_path("result", error.path)
        return f"{place} is {error.expected}, but the loop gives {error.found}."
    flat = (flatten(value, plain_objects=True) for value in neighbours)
    nearby = [leaves for leaves, structure in flat if structure == other]
    for path, leaf, twin in zip(tree.paths, ours, order, strict=True):
        place = join_path("result", path)
        a, b = np.asarray(leaf), np.asarray(theirs[twin])
        # Where the paths of a branch differ in dtype, every item gets the promoted one.
        is_weak = type(theirs[twin]) in (bool, int, float, complex)
        fits = is_weak or np.can_cast(with_precision(b.dtype, terms.precision), a.dtype)
        if a.shape != b.shape or not fits:
            return (
                f"{place} is {a.dtype} of shape {a.shape}, but the loop gives "
                f"{b.dtype} of shape {b.shape}."
            )
        if not is_close(a, b, [np.asarray(leaves[twin]) for leaves in nearby]):
            return f"{place} is\n{a}\nbut the loop gives\n{b}{terms.hint}"
    return None


def is_close(got: Any, expected: Any, neighbours: list[Any]) -> bool:
    if number_kind(got.dtype) not in "fc":
        return any(np.array_equal(got, value) for value in (expected, *neighbours))

    def largest(values: Any) -> float:
        values = without_halves(values)
        return float(np.abs(values).max(initial=0, where=np.isfinite(values)))

    with np.errstate(all="ignore"):
        spread = max((largest(value - expected) for value in neighbours), default=0)
        inexact = [x.dtype for x in (got, expected) if number_kind(x.dtype) in "fc"]
        eps = max(float(float_info(dtype).eps) for dtype in inexact)
        safety = _SAFETY_FOR_HALVES if any(map(is_half, inexact)) else _SAFETY
        tolerance = safety * (eps * largest(expected) + spread)
        got, expected = map(without_halves, (got, expected))
        return bool(np.allclose(got, expected, 0, tolerance, equal_nan=True))


def without_halves(leaf: Any) -> Any:
    is_numpy = isinstance(leaf, np.ndarray | np.generic)
    return leaf.astype(np.float32) if is_numpy and is_half(leaf.dtype) else leaf
