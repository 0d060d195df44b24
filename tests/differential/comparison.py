"""Compares an engine with the plain loop, wherever the loop's own answer is stable.

Where they differ by more than a few roundings, the loop runs again with noise added
after every statement. How far a result then moves sets its tolerance. If it jumps, as
near a threshold, it is left out.

Noise would swamp a half, so it gets none from a statement that is exact for halves. A
sum of halves is taken in NumPy's way in some runs, and in float32 in the others.
"""

import copy
import functools
import re
import warnings

import numpy as np

from batchify import Batched, BatchError
from tests.differential.forms import PRELUDE
from tests.differential.sources import load
from tests.support import assert_same
from tests.support.engines import items_of
from tests.support.guard_pages import guarded
from tests.support.halves import HALVES, finfo, widened
from tests.support.oracle import parts_of

NOISE_ULPS = 4
MARGIN = 30
LARGEST_TOLERANCE = 0.03
MARGIN_FOR_HALVES, LARGEST_TOLERANCE_FOR_HALVES = 3, 0.1
LAYOUTS = [
    lambda x: x,
    lambda x: x,
    lambda x: x.copy(order="F"),
    lambda x: x[::-1].copy()[::-1],
    lambda x: x.repeat(2, axis=-1)[..., ::2],
]
_TWIN = """\
def noisy(s, shake, helpers=(tame, definite)):
    tame, definite = (lambda x, h=h: shake(h(x), True) for h in helpers)"""


class UnspecifiedError(Exception):
    """The item has reached something that batchify is documented to do differently."""


def _noise(seed, sign):
    rng = np.random.default_rng(seed)

    def shake(value, normwise=False, exact=False):
        array = np.asarray(value)
        is_half = array.dtype in HALVES
        if is_half and exact:
            return value
        array = widened(array)
        if array.dtype.kind not in "fc":
            if type(value) is int and abs(value) >= 2**63:
                raise UnspecifiedError
            return value
        finite = np.isfinite(array)
        if array.dtype.kind == "c" and not finite.all():
            raise UnspecifiedError
        info, ulps = finfo(np.result_type(value)), 1 if is_half else NOISE_ULPS
        size = (
            abs(array).max(initial=float(info.tiny), where=finite)
            if normwise
            else array
        )
        noise = sign * ulps * float(info.eps) * rng.normal(size=array.shape) * size
        if array.dtype.kind == "c":
            noise = noise * np.exp(1j * rng.uniform(0, 7, array.shape))
        moved = np.where(finite & (noise != 0), array + noise, array)
        if not isinstance(value, np.ndarray):
            return type(value)(moved)
        if value.flags.writeable:  # In place, so that views stay views.
            value[...] = moved
        return value

    def add_up(statement, *operands):
        total = statement(*operands)
        if _has_overflowed(total, operands):
            raise UnspecifiedError
        if sign < 0 or not any(np.result_type(x) in HALVES for x in operands):
            return total
        wide = np.asarray(statement(*map(widened, operands)), np.result_type(total))
        return wide if isinstance(total, np.ndarray) else type(total)(wide)

    # NumPy lets ``a[:, -1] = a[1]`` read what it has just written.
    shake.add_up, shake.assigned = add_up, copy.copy if sign > 0 else lambda x: x
    return shake


def _has_overflowed(total, operands):
    """Another order of the terms may then give infinity for NaN, or the reverse."""
    dtype = np.result_type(total)
    if dtype.kind != "f" or dtype in HALVES or np.isfinite(total).all():
        return False
    sizes = np.concatenate([np.abs(np.ravel(x)).astype(float) for x in operands])
    return np.isfinite(sizes).all() and sizes.max(initial=0) > finfo(dtype).max ** 0.25


def _as_a_sum(line):
    target, expression = line.groups()
    names = ", ".join(sorted(set(re.findall(r"\b[xv]\d+\b", expression))))
    total = f"shake.add_up(lambda {names}: {expression}, {names})"
    return f"{target} = shake({total}, True)"


def _tensordot(a, b, axes):
    """NumPy's own loses NaN and infinity in a product with a single zero."""
    for factor, other in (a, b), (b, a):
        if np.size(factor) == 1 and factor == 0 and not np.isfinite(other).all():
            raise UnspecifiedError
    return np.tensordot(a, b, axes)


def _load(program):
    """The namespace of `f`, which also has its noisy twin."""
    source = PRELUDE + program.source
    twin = _TWIN + source.partition("def f(s):")[2]
    twin = re.sub(r"(\w+) = (.*)  # \w+ normwise", _as_a_sum, twin)
    twin = re.sub(r"\] = (.*)  #", r"] = shake.assigned(\1)  #", twin)
    twin = re.sub(r"  # (\w+) exact", r"; \1 = shake(\1, exact=True)", twin)
    twin = re.sub(r"  # (\w+)", r"; \1 = shake(\1)", twin)
    twin = twin.replace("np.tensordot", "tensordot")
    namespace = load(source)
    namespace["tensordot"] = _tensordot
    exec(twin, namespace)
    return namespace


def _outcome(program, namespace, i, shake=None):
    """The result for item `i`, or its exception."""
    try:
        with warnings.catch_warnings(action="ignore"):
            values = [
                v[i] if isinstance(v, list) else v for v in program.inputs.values()
            ]
            if not shake:
                return namespace["f"](namespace["pack"](*values))
            values = [shake(v.copy() if np.ndim(v) else v, exact=True) for v in values]
            return namespace["noisy"](namespace["pack"](*values), shake)
    except (IndexError, KeyError, ValueError) as error:
        return UnspecifiedError() if "shift count" in str(error) else error
    except (UnspecifiedError, ZeroDivisionError, OverflowError):
        return UnspecifiedError()


def _leaves(result):
    parts = parts_of(result)
    return [x for p in parts.values() for x in _leaves(p)] if parts else [result]


def _classes(result):
    parts = parts_of(result)
    return parts and (type(result), {key: _classes(p) for key, p in parts.items()})


def _tolerance(expected, shaken):
    """As `assert_same` takes it. None if the value is not stable."""
    dtype = np.asarray(expected).dtype
    expected, shaken = widened(np.asarray(expected)), widened(np.array(shaken))
    if expected.dtype.kind not in "fc":
        return 0 if (shaken == expected).all() else None
    finite = np.isfinite(expected)
    with np.errstate(all="ignore"):
        same = (shaken == expected) | np.isnan(shaken) & np.isnan(expected)
        scale = abs(expected).max(initial=1, where=finite)
        moved = np.where(same, 0, abs(shaken - expected)).max() / scale
    margin, largest = MARGIN, LARGEST_TOLERANCE
    if dtype in HALVES:
        margin, largest = MARGIN_FOR_HALVES, LARGEST_TOLERANCE_FOR_HALVES
    tolerance = margin * (float(moved) + float(finfo(dtype).eps))
    return tolerance if tolerance < largest else None


def _pack(engine, items, layout):
    if not isinstance(items, list):
        return items
    if type(items[0]) in (int, float):
        return engine.pack(items)
    if engine.device == "opencl":  # NumPy lays the memory out, and the device views it.
        view = layout(np.stack(items))
        whole = view if view.base is None else view.base
        place = view.shape, view.strides, view.ctypes.data - whole.ctypes.data
        return Batched.from_arrays(engine.array(whole.ravel("K")).with_layout(*place))
    return Batched.from_arrays(layout(engine.array(guarded(np.stack(items)))))


def _compare_item(program, got, failed, expected, shaken):
    """Returns how many values were stable enough to compare."""
    kinds = {type(outcome) for outcome in (expected, *shaken)}
    if len(kinds) > 1 or UnspecifiedError in kinds:
        return 0
    assert failed == isinstance(expected, Exception), f"the loop gives {expected!r}"
    if failed:
        return len(program.outputs)
    assert _classes(got) == _classes(expected), "the classes differ"
    compared, leaves = 0, map(_leaves, (got, expected, *shaken))
    for name, ours, theirs, *others in zip(program.outputs, *leaves, strict=True):
        if (tol := _tolerance(theirs, others)) is not None:
            assert_same(ours, theirs, tol=tol, exact_types=False, path=name)
            compared += 1
    return compared


def prepare(outline):
    """A check of one engine. It gives how many values it compared, and of how many."""
    program = outline.write()
    namespace = _load(program)
    outcomes = [_outcome(program, namespace, i) for i in range(program.count)]
    return functools.partial(_compare, program, namespace, outcomes)


def _compare(program, namespace, outcomes, engine):
    packed = (
        _pack(engine, items, LAYOUTS[(i + program.count) % len(LAYOUTS)])
        for i, items in enumerate(program.inputs.values())
    )
    if all(isinstance(outcome, Exception) for outcome in outcomes):
        return 0, 0  # The error may then come while tracing.
    try:
        result, failed = engine.batched(namespace["f"])(namespace["pack"](*packed)), []
    except BatchError as error:
        result, failed = error.result, error.indices.tolist()
    compared = 0
    for i, (got, expected) in enumerate(zip(items_of(result), outcomes, strict=True)):
        item = program, got, i in failed, expected
        try:
            compared += _compare_item(*item, [expected])
        except AssertionError:
            noises = (_noise(seed, sign) for seed in range(4) for sign in (1, -1))
            shaken = [_outcome(program, namespace, i, noise) for noise in noises]
            compared += _compare_item(*item, shaken)
    return compared, program.count * len(program.outputs)
