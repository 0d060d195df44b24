"""Keeps a function's programs, and says when and why it has to trace again.

There is no lock, so none can be held across a fork. Every change is one dict operation,
and the worst that a race can cost is a trace done twice.
"""

import inspect
import itertools
import logging
import os
import time
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from batchify._control import trace_function
from batchify._data.tables import is_table
from batchify._errors import TraceError
from batchify._ir import working_in
from batchify._runtime.arguments import Args, Kwargs, describe
from batchify._runtime.call import Call, parts_of
from batchify._runtime.program import Options, Program
from batchify._runtime.targets import require_targets
from batchify._tracing.convert import OUTSIDE_ARRAY, tracing_for_a_kernel

MAX_PROGRAMS = 128
CHANGES_BEFORE_WARNING = 8

_CAPTURED = "a global, closure variable or attribute that it reads"
_log = logging.getLogger("batchify")


class _UntraceableWarning(RuntimeWarning, TraceError):
    """Where warnings are errors, it is the refusal itself."""


class ProgramCache:
    """The programs of one function, by the key of their calls.

    One key may have several, which were traced for different shared values.
    """

    def __init__(
        self, f: Callable[..., Any], options: Options, *, warns: bool = True
    ) -> None:
        """With `warns`, it says so if one argument keeps making it trace again."""
        self.f, self.options = f, options
        self.name: str = getattr(
            f, "__qualname__", getattr(f, "__name__", type(f).__name__)
        )
        self._programs: dict[tuple[Any, ...], tuple[Program, ...]] = {}
        self._clock = itertools.count()
        self._facts: dict[str, Any] | None = None  # What the last trace depended on.
        # How often each argument caused a trace. None if there is no more to warn of.
        self._changes: Counter[str] | None = Counter() if warns else None

    def __len__(self) -> int:
        return sum(map(len, list(self._programs.values())))

    def program(self, call: Call, args: Args, kwargs: Kwargs) -> Program:
        key = tuple(call.key)
        for program in self._programs.get(key, ()):
            has_same_values = not program.pinned or program.fits(call.shared)
            if has_same_values and program.is_current():
                program.last_used = next(self._clock)
                break
        else:
            program = self._trace(key, call, args, kwargs)
        if identities := program.traced.identities:
            identities.require_distinct(parts_of(args, kwargs))
        if program.accumulations:
            require_targets(program, call, Call(args, kwargs))
        return program

    def _trace(
        self, key: tuple[Any, ...], call: Call, args: Args, kwargs: Kwargs
    ) -> Program:
        started = time.perf_counter()
        tree, leaves, facts = describe(self.f, args, kwargs)
        try:
            with (
                tracing_for_a_kernel(self.options.engine == "fused"),
                working_in(self.options.precision),
            ):
                traced = trace_function(self.f, tree, leaves)
        except Exception as error:
            _refuse_structured_target(error, args, kwargs)
            note_tables(error, args, kwargs)
            raise
        program = Program(self.name, traced, self.options, call)
        program.last_used = next(self._clock)
        for position, value in program.pinned:
            facts[program.shared_inputs[position].name] = value
        self._warn_of_untraceable_sides(program)
        self._report(facts, time.perf_counter() - started)
        current = tuple(p for p in self._programs.get(key, ()) if p.is_current())
        for other in current:
            if other.pinned == program.pinned:  # Another thread was quicker.
                return other
        self._programs[key] = (program, *current)
        self._evict()
        return program

    def _warn_of_untraceable_sides(self, program: Program) -> None:
        """Else a simulation would run for hours before an item first took one."""
        for _, message, _ in program.failures:
            if message in program.traced.untraceable:
                warnings.warn(
                    f"One side of a branch in {self.name} cannot be traced, so any "
                    f"item that takes it will fail: {message}",
                    _UntraceableWarning,
                    stacklevel=_stacklevel_of_caller(),
                )

    def _evict(self) -> None:
        entries = [(k, p) for k, group in self._programs.copy().items() for p in group]
        entries.sort(key=lambda entry: entry[1].last_used)
        for key, oldest in entries[:-MAX_PROGRAMS]:
            group = self._programs.pop(key, ())
            if kept := tuple(program for program in group if program is not oldest):
                self._programs[key] = kept

    def _report(self, facts: dict[str, Any], seconds: float) -> None:
        """Log a trace and its cause, and warn if one cause keeps coming back."""
        before, self._facts = self._facts, facts
        if before is None:
            _log.info("traced %s in %.3f s", self.name, seconds)
            return
        changed = [
            f"the argument {path}"
            for path, fact in facts.items()
            if path in before and fact != before[path]
        ]
        if not changed:
            changed = [_CAPTURED if facts == before else "the set of arguments"]
        _log.info(
            "traced %s again in %.3f s, because %s changed",
            *(self.name, seconds, changed[0]),
        )
        if (changes := self._changes) is not None:
            changes.update(changed)
            culprit = max(changed, key=changes.__getitem__)
            if changes[culprit] >= CHANGES_BEFORE_WARNING:
                self._changes = None
                warnings.warn(
                    f"{self.name} is compiled again and again, because {culprit} keeps "
                    "changing. Shapes, dtypes, Python ints, strings and captured "
                    "values are fixed in a kernel, and so is a value that decides a "
                    "shape or a loop's length. Pass what varies as a float, a NumPy "
                    "scalar or an array of one shape, in a dataclass or in a class "
                    "given to register_struct.",
                    RuntimeWarning,
                    stacklevel=_stacklevel_of_caller(),
                )


def note_tables(error: Exception, args: Args, kwargs: Kwargs) -> None:
    """Whoever passes a table as it is may have expected its rows to be mapped."""
    if tables := list(filter(is_table, parts_of(args, kwargs))):
        error.add_note(
            f"The function got a whole {type(tables[0]).__name__}: only a Batched is "
            "mapped. To run it on each row, pass Batched.from_arrays(table). For all "
            "items to compute with its numbers, pass them as NumPy arrays."
        )


def _refuse_structured_target(error: Exception, args: Args, kwargs: Kwargs) -> None:
    """A structured array is no input of the graph, but a read-only constant."""
    arrays = (x for x in parts_of(args, kwargs) if isinstance(x, np.ndarray))
    fields = next((x.dtype.names for x in arrays if x.dtype.names), None)
    is_write = "read-only" in str(error) or f"to {OUTSIDE_ARRAY}" in str(error)
    if fields and is_write:
        raise TraceError(
            f"{str(error).splitlines()[0].removesuffix('.')}.\nThe items cannot add "
            "into a structured array. Pass the field itself as the argument, as in "
            f"array[{fields[0]!r}]: it is a view, so the sums still reach the array."
        ) from error


def _stacklevel_of_caller() -> int:
    frame, level = inspect.currentframe(), 0
    folder = os.path.dirname(__file__)
    while frame is not None and frame.f_code.co_filename.startswith(folder):
        frame, level = frame.f_back, level + 1
    return level
