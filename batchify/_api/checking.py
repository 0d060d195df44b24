"""Compares a sample of a batch with the plain loop."""

import contextlib
import copy
import math
import warnings
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from batchify._api.differences import Audit, auditing
from batchify._data import Batched, assemble
from batchify._devices import CPU, adopt, fresh_copy, move
from batchify._errors import TraceError
from batchify._ir import (
    FLOAT32,
    Precision,
    float_info,
    is_half,
    number_kind,
    with_precision,
)
from batchify._runtime.arguments import Args, Kwargs
from batchify._runtime.call import Call
from batchify._runtime.failures import BatchError
from batchify._runtime.overlap import region_of
from batchify._runtime.program import Program, batches_of, map_batches
from batchify._runtime.running import broadcast_leaves, run
from batchify._structs import StructureError, TreeDef, flatten, join_path

SAMPLE_SIZE = 32

_NUDGES = 8  # Runs of the loop on inputs changed by rounding, to see what that does.
_NUDGE_ULPS = 4
_SAFETY = 100
_SAFETY_FOR_HALVES = 2  # A hundred roundings of bfloat16 would hide any fault.
_CANCELLATION = (
    "\n(The loop ran in float64. Where large terms cancel, float32 may be too little.)"
)
_FREE_SIGNS = (
    "\n(The signs of eigenvectors and singular vectors are free: return something "
    "that is unique.)"
)


class _Terms(NamedTuple):
    """How an item is compared.

    Attributes:
        least_eps: Inputs are nudged as if none were more precise than this.
        hint: Ends the message about a difference in value.
    """

    precision: Precision
    least_eps: float
    hint: str


def check(
    f: Callable[..., Any], program: Program, call: Call, args: Args, kwargs: Kwargs
) -> None:
    if call.generators:
        raise TraceError(
            f"{program.name} is given a random generator, and its items do not get the "
            "plain loop's draws.\nTo check it, pass a Batched of noise instead."
        )
    total = math.prod(call.shape)
    if not total:
        return
    rng = np.random.default_rng(0)
    chosen = rng.choice(total, min(total, SAMPLE_SIZE), replace=False)
    position = np.unravel_index(np.union1d(chosen, [0, total - 1]), call.shape)
    sample = _sample(program, call, position)
    if program.folded:
        return _check_reduction(f, program, call, args, kwargs, sample)
    result, ok = _run_sample(program, sample)
    leaves, tree = flatten((args, kwargs))
    if program.accumulations:
        leaves = _check_targets(f, program, sample, leaves, tree)
    hint = _FREE_SIGNS if _has_free_signs(program) else ""
    hint += _CANCELLATION if program.options.precision is FLOAT32 else ""
    terms = _Terms(program.options.precision, _coarsest_eps(program), hint)
    for row, index in enumerate(
        zip(*(axis.tolist() for axis in position), strict=True)
    ):
        item = _item(leaves, sample, row)
        got = map_batches(itemgetter(row), result)
        problem = _difference(f, tree.unflatten(item), got, bool(ok[row]), rng, terms)
        if problem:
            raise AssertionError(
                f"{program.name} differs from the plain loop on item "
                f"{index[0] if len(index) == 1 else index}: {problem}"
            )


def _check_targets(
    f: Callable[..., Any],
    program: Program,
    sample: Call,
    leaves: list[Any],
    tree: TreeDef,
) -> list[Any]:
    """Compare what the sample adds. Gives `leaves` with copies for the targets."""
    originals = {i: sample.shared[i] for i in program.accumulations}
    copies = {i: np.array(move(x, CPU)) for i, x in originals.items()}

    def private(leaf: Any) -> Any:
        array = None if isinstance(leaf, Batched) else adopt(leaf, "an argument")
        for i, original in originals.items():
            if array is not None and region_of(array)[:-1] == region_of(original)[:-1]:
                return copies[i]
        return leaf

    leaves = list(map(private, leaves))
    sizes = {i: np.abs(x) for i, x in copies.items()}  # The largest that each has been.
    for row in range(sample.shape[0]):
        _loop(f, tree.unflatten(_item(leaves, sample, row)))
        sizes = {i: np.fmax(sizes[i], np.abs(x)) for i, x in copies.items()}
    batched = _with_copied_targets(program, sample)
    with contextlib.suppress(BatchError):
        run(program, batched)
    for i, expected in copies.items():
        got = move(batched.shared[i], CPU)
        inexact = number_kind(got.dtype) in "fc"
        nudged = [expected + float_info(got.dtype).eps * sizes[i]] if inexact else []
        if not _close(got, expected, nudged):
            raise AssertionError(
                f"{program.name} differs from the plain loop in what {sample.shape[0]} "
                f"items add into {program.shared_inputs[i].name}: that is\n{got}\nbut "
                f"the loop gives\n{expected}"
            )
    return leaves


def _with_copied_targets(program: Program, call: Call) -> Call:
    twin = copy.copy(call)
    twin.shared = [
        fresh_copy(x) if i in program.accumulations else x
        for i, x in enumerate(call.shared)
    ]
    return twin


def _item(leaves: list[Any], sample: Call, row: int) -> list[Any]:
    items = iter([batch[row] for batch in sample.batches])
    return [next(items) if isinstance(x, Batched) else _on_host(x) for x in leaves]


def _coarsest_eps(program: Program) -> float:
    """That of float32 if any work is done in it, even on the way to a float64."""
    computed = (x for node in program.traced.graph.walk() for x in node.outputs)
    is_single = any(value.dtype.char in "fF" for value in computed)
    return float(np.finfo(np.float32).eps) if is_single else 0.0


def _has_free_signs(program: Program) -> bool:
    nodes = (*program.prelude.walk(), *program.body.walk())
    return any(node.op in ("eigh", "svd") and node.attrs["vectors"] for node in nodes)


def _check_reduction(
    f: Callable[..., Any],
    program: Program,
    call: Call,
    args: Args,
    kwargs: Kwargs,
    sample: Call,
) -> None:
    """The items against the loop, then the sample's reduction against NumPy's."""
    options = program.options._replace(reduce=None)
    itemwise = Program(program.name, program.traced, options, call)
    check(f, itemwise, call, args, kwargs)
    result, ok = _run_sample(itemwise, sample)
    if not ok.any():
        return
    leaves = (leaf for batch in batches_of(result) for leaf in batch._leaves)
    stacks = [_without_halves(move(leaf, CPU)[ok]) for leaf in leaves]
    totals, _ = flatten(_run_sample(program, sample)[0], plain_objects=True)
    name = str(program.options.reduce)
    reduce = _log_sum_exp if name == "logsumexp" else getattr(np, name)
    paths = program.traced.result_tree.paths
    for path, stack, total in zip(paths, stacks, totals, strict=True):
        with np.errstate(all="ignore"):
            got, expected = np.asarray(move(total, CPU)), reduce(stack, axis=0)
            expected = expected.astype(got.dtype) if is_half(got.dtype) else expected
            # Terms may cancel, so rounding is measured by their sizes.
            rounding = (
                float_info(got.dtype).eps if number_kind(got.dtype) in "fc" else 0
            )
            nudged = expected + rounding * reduce(abs(stack), axis=0)
        if not _close(got, expected, [nudged] if rounding else []):
            raise AssertionError(
                f"{program.name} differs from the plain loop in the {name} "
                f"of {len(stack)} items: {join_path('result', path)} is\n{got}\nbut "
                f"the loop gives\n{expected}"
            )


def _log_sum_exp(stack: Any, axis: int) -> Any:
    return np.logaddexp.reduce(stack.astype(np.result_type(stack, 1.0)), axis)


def _sample(program: Program, call: Call, position: tuple[Any, ...]) -> Call:
    """The same call on the items at `position` alone."""
    sample, leaves = copy.copy(call), iter(broadcast_leaves(program, call))
    sample.shape, sample.is_flat = position[0].shape, False
    sample.batches = [
        assemble(
            batch._item_type,
            tuple(next(leaves)[position] for _ in batch._leaves),
            sample.shape,
            call.device,
        )
        for batch in call.batches
    ]
    sample.leaves = [leaf for batch in sample.batches for leaf in batch._leaves]
    return sample


def _run_sample(program: Program, sample: Call) -> tuple[Any, Any]:
    ok = np.ones(sample.shape, bool)
    try:
        result = run(program, _with_copied_targets(program, sample))
    except BatchError as error:
        if isinstance(error, TraceError):
            raise
        ok[error.indices] = False
        return error.result, ok
    if program.options.on_error == "mask":
        return result[0], move(result[1], CPU)
    return result, ok


def _on_host(leaf: Any) -> Any:
    array = adopt(leaf, "an argument")
    return leaf if array is None else move(array, CPU)


def _loop(f: Callable[..., Any], arguments: Any) -> tuple[Any, Exception | None]:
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


def _difference(
    f: Callable[..., Any],
    arguments: Any,
    got: Any,
    ok: bool,
    rng: np.random.Generator,
    terms: _Terms,
) -> str | None:
    """What differs. Values may, if rounding the inputs changes the loop's as much."""
    if terms.precision is not None:
        arguments = _widened(arguments, np.dtype(np.float64))
    with auditing(audit := Audit()):
        expected, error = _loop(f, arguments)
    if audit.problems:
        return audit.problems[0]
    if error is not None:
        return f"it gave a result, but the loop raises {error!r}." if ok else None
    if not ok:
        return "it failed, but the loop returns a result."
    if _compare(got, expected, [], terms) is None:
        return None
    nudged = [_loop(f, _nudge(arguments, rng, terms.least_eps)) for _ in range(_NUDGES)]
    # NumPy rounds some sums of halves after each term, and is then the less exact.
    nudged.append(_loop(f, _widened(arguments, FLOAT32)))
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


def _nudge(arguments: Any, rng: np.random.Generator, least_eps: float) -> Any:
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
    got: Any, expected: Any, neighbours: list[Any], terms: _Terms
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
        place, a, b = (
            join_path("result", path),
            np.asarray(leaf),
            np.asarray(theirs[twin]),
        )
        # Where the paths of a branch differ in dtype, every item gets the promoted one.
        is_weak = type(theirs[twin]) in (bool, int, float, complex)
        fits = is_weak or np.can_cast(with_precision(b.dtype, terms.precision), a.dtype)
        if a.shape != b.shape or not fits:
            return (
                f"{place} is {a.dtype} of shape {a.shape}, but the loop gives "
                f"{b.dtype} of shape {b.shape}."
            )
        if not _close(a, b, [np.asarray(leaves[twin]) for leaves in nearby]):
            return f"{place} is\n{a}\nbut the loop gives\n{b}{terms.hint}"
    return None


def _close(got: Any, expected: Any, neighbours: list[Any]) -> bool:
    if number_kind(got.dtype) not in "fc":
        return any(np.array_equal(got, value) for value in (expected, *neighbours))

    def largest(values: Any) -> float:
        values = _without_halves(values)
        return float(np.abs(values).max(initial=0, where=np.isfinite(values)))

    with np.errstate(all="ignore"):
        spread = max((largest(value - expected) for value in neighbours), default=0)
        inexact = [x.dtype for x in (got, expected) if number_kind(x.dtype) in "fc"]
        eps = max(float(float_info(dtype).eps) for dtype in inexact)
        safety = _SAFETY_FOR_HALVES if any(map(is_half, inexact)) else _SAFETY
        tolerance = safety * (eps * largest(expected) + spread)
        got, expected = map(_without_halves, (got, expected))
        return bool(np.allclose(got, expected, 0, tolerance, equal_nan=True))


def _without_halves(leaf: Any) -> Any:
    is_numpy = isinstance(leaf, np.ndarray | np.generic)
    return leaf.astype(np.float32) if is_numpy and is_half(leaf.dtype) else leaf
