"""The kinds of random program, and how one program is judged and shrunk.

A kind draws a *recipe* from a seed. A recipe prints as its program, and `smaller` gives
recipes that are each a little simpler. The kind prepares from it a check of one engine.
"""

import contextlib
import functools
import traceback
import warnings
from collections.abc import Callable
from typing import NamedTuple

import pytest

from batchify import TraceError
from batchify._api import cache
from batchify._backends.cuda.planner import make_plan
from tests.differential import aliases, comparison, forms, plain_loops, slopes
from tests.differential.programs import SMALL, random_outline
from tests.support.halves import HALVES


class Kind(NamedTuple):
    share: int  # Of a long run, in percent.
    draw: Callable
    prepare: Callable


def _outlines(name, **options):
    return lambda seed: random_outline(f"{name} {seed}", **options)


_MASKS = forms.MIXED + [forms.MASKED_READS, forms.MASKED_READS, forms.MASKED_WRITES] * 9
_STATISTICS = forms.MIXED + [forms.STATISTICS] * 20
_WITH_HALVES = [*forms.MIXED, forms.TO_HALVES, forms.TO_HALVES, forms.STATISTICS]
_WITH_SLOPES = [*forms.MIXED, forms.MASKED_READS, forms.STATISTICS]


def _in_half(share, half):
    draw = _outlines(half, groups=_WITH_HALVES, floats=[half])
    return Kind(share, draw, comparison.prepare)


def _adding(seed):
    return plain_loops.random_source(seed, visible=seed % 4 > 0, adds=True, longest=7)


KINDS = {
    "arrays": Kind(32, _outlines("arrays"), comparison.prepare),
    "masks": Kind(20, _outlines("masks", groups=_MASKS), comparison.prepare),
    "statistics": Kind(4, _outlines("stats", groups=_STATISTICS), comparison.prepare),
    **{half.name: _in_half(8, half.name) for half in HALVES},
    "loops": Kind(7, plain_loops.random_source, plain_loops.prepare),
    "no-source": Kind(
        3,
        functools.partial(plain_loops.random_source, visible=False),
        plain_loops.prepare,
    ),
    "aliases": Kind(6, aliases.random_source, aliases.prepare),
    "accumulation": Kind(6, _adding, plain_loops.prepare),
    "derivatives": Kind(
        4, _outlines("slopes", groups=_WITH_SLOPES, sizes=SMALL), slopes.prepare
    ),
    "loop-derivatives": Kind(
        1,
        functools.partial(plain_loops.random_source, longest=7),
        slopes.prepare_plain_loops,
    ),
}


class Verdict(NamedTuple):
    """The outcome is "agrees", "refused", "wrong", or "unstable" if nothing compares.

    Attributes:
        compared: How many of the `values` were stable enough to compare.
        cause: Where the error arose. A smaller program must fail at the same place.
    """

    outcome: str
    compared: int = 0
    values: int = 0
    cause: str = ""
    report: str = ""


@contextlib.contextmanager
def _running_on(engine, team_size):
    with pytest.MonkeyPatch.context() as patch:
        if engine.name == "cuda-host":
            from tests.support.cuda_host import HostCudaExecutable

            patch.setattr(
                "batchify._runtime.engines.fused_executable",
                lambda graph, *_: HostCudaExecutable(graph),
            )
        if team_size:
            patch.setattr(
                "batchify._backends.cuda.executable.choose_plan",
                lambda graph, limit: make_plan(graph, team_size, limit),
            )
        yield


@contextlib.contextmanager
def _tracing_once():
    """Tracing is up to half of the work, and the same for all engines."""
    traces, trace_function = {}, cache.trace_function

    def remembered(f, *args, **kwargs):
        if f not in traces:
            traces[f] = trace_function(f, *args, **kwargs)
        return traces[f]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "trace_function", remembered)
        yield


def _verdict(check, engine):
    try:
        compared, values = check(engine)
    except (Exception, pytest.fail.Exception) as error:
        outcome = "refused" if isinstance(error, TraceError) else "wrong"
        place = traceback.extract_tb(error.__traceback__)[-1].name
        report = "".join(traceback.format_exception(error, limit=-6))
        return Verdict(outcome, 0, 0, f"{type(error).__name__} in {place}", report)
    return Verdict("agrees" if compared else "unstable", compared, values)


def judge(kind, recipe, engines):
    """A verdict for each engine."""
    with warnings.catch_warnings(action="ignore"), _tracing_once():
        check, verdicts = KINDS[kind].prepare(recipe), []
        for engine in engines:
            with _running_on(engine, recipe.team_size):
                verdicts.append(_verdict(check, engine))
        return verdicts


def shrink(recipe, still_fails, most_tries=300):
    """Takes each simplification that still fails, until none does."""
    position, has_shrunk = 0, False
    options = list(recipe.smaller())
    for _ in range(most_tries):
        if position >= len(options):
            if not has_shrunk or not options:
                break
            position, has_shrunk = 0, False
        if still_fails(options[position]):
            recipe, has_shrunk = options[position], True
            options = list(recipe.smaller())
        else:
            position += 1
    return recipe
