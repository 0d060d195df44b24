"""`f.check`: runs a sample of a batch both ways, with its targets and its reduction."""

import contextlib
import copy
import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from batchify._api.comparison import (
    Terms,
    difference,
    is_close,
    run_plainly,
    without_halves,
)
from batchify._data import Batched, assemble
from batchify._devices import CPU, adopt, fresh_copy, move
from batchify._errors import TraceError
from batchify._ir import FLOAT32, float_info, is_half, number_kind
from batchify._runtime.arguments import Args, Kwargs
from batchify._runtime.call import Call
from batchify._runtime.failures import BatchError
from batchify._runtime.overlap import region_of
from batchify._runtime.program import Program, batches_of, map_batches
from batchify._runtime.running import broadcast_leaves, run
from batchify._structs import TreeDef, flatten, join_path

SAMPLE_SIZE = 32

_CANCELLATION = (
    "\n(The loop ran in float64. Where large terms cancel, float32 may be too little.)"
)
_FREE_SIGNS = (
    "\n(The signs of eigenvectors and singular vectors are free: return something "
    "that is unique.)"
)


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
    terms = Terms(program.options.precision, _coarsest_eps(program), hint)
    for row, index in enumerate(map(tuple, np.transpose(position).tolist())):
        item = _item(leaves, sample, row)
        got = map_batches(itemgetter(row), result)
        problem = difference(f, tree.unflatten(item), got, bool(ok[row]), rng, terms)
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
            if array is not None and region_of(array).is_same_view(region_of(original)):
                return copies[i]
        return leaf

    leaves = list(map(private, leaves))
    sizes = {i: np.abs(x) for i, x in copies.items()}  # The largest that each has been.
    for row in range(sample.shape[0]):
        run_plainly(f, tree.unflatten(_item(leaves, sample, row)))
        sizes = {i: np.fmax(sizes[i], np.abs(x)) for i, x in copies.items()}
    batched = _with_copied_targets(program, sample)
    with contextlib.suppress(BatchError):
        run(program, batched)
    for i, expected in copies.items():
        got = move(batched.shared[i], CPU)
        inexact = number_kind(got.dtype) in "fc"
        nudged = [expected + float_info(got.dtype).eps * sizes[i]] if inexact else []
        if not is_close(got, expected, nudged):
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
    stacks = [without_halves(move(leaf, CPU)[ok]) for leaf in leaves]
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
        if not is_close(got, expected, [nudged] if rounding else []):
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
