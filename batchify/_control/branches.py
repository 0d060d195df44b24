"""Follows branches on values.

The innermost function that branches is run once for each of its paths, and what they
return and change is merged with selects. Where that cannot be done exactly, the call is
undone and its branches become those of its caller.
"""

import contextlib
import re
import sys
from collections.abc import Callable, Hashable
from types import CodeType, FunctionType
from typing import Any

from batchify._control.decisions import DecidingTrace, Lessons, Restart, Retry
from batchify._control.merge import Merger, UnmergeableError, select
from batchify._control.outline import outline
from batchify._control.paths import Path, Search
from batchify._errors import TraceError
from batchify._ir import Failure, InvalidGraphError, Source, Value
from batchify._sandbox import bytecode
from batchify._sandbox.copying import make_private
from batchify._sandbox.identity import globals_tested_with_is
from batchify._sandbox.nested import route_nested
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.snapshot import Snapshot
from batchify._structs import state
from batchify._tracing import Mark, refuse
from batchify._tracing.origins import source_of

_SAME_RESULT = (
    "Return the same structure and shapes on every path: fill with NaN, and add a flag."
)
TRACED_TEXT = re.compile(r"BatchedMatrix|<(bool|u?int|float|complex)\d*>")
_TRACED_CLASS = re.compile("Traced(Array|Scalar|Number|Generator)")
# What a traced value cannot do only where the real one cannot, such as len(1.0).
_ALSO_IN_THE_LOOP = re.compile(
    r"object is not (callable|iterable|reversible|subscriptable)|has no len\(\)"
    r"|support item (assignment|deletion)|unhashable type|define __round__"
    r"|must be an iterable|non-iterable"
)


def _identify(code: CodeType) -> Hashable:
    return code.co_filename, code.co_firstlineno, code.co_qualname


def _refuse_if_ours(error: BaseException) -> None:
    """Record a refusal for an error that Python raises only because of tracing."""
    text = "" if isinstance(error, TraceError) else str(error)
    if isinstance(error, RecursionError):
        cause = "calls nest too deeply: tracing takes several frames for each"
        fix = "Write it as a loop, or raise sys.setrecursionlimit."
    elif _ALSO_IN_THE_LOOP.search(text):
        return
    elif _TRACED_CLASS.search(text) or (
        TRACED_TEXT.search(text) and not bytecode.was_raised(error)
    ):
        cause = f"this cannot be done with a traced value ({error!r})"
        fix = "Keep to NumPy's operations on it, or do this outside the function."
    else:
        return
    with contextlib.suppress(TraceError):
        refuse(cause, fix, source_of(error))


class BranchingTrace(DecidingTrace):
    """One attempt at tracing a function."""

    def __init__(self, lessons: Lessons) -> None:
        super().__init__(lessons, Sandbox(self._prepare, make_private))
        self._unmergeable: dict[Hashable, str] = {}

    def _prepare(self, code: CodeType) -> CodeType:
        if "dtype" in bytecode.identity_tests(code):
            refuse(
                "this function compares a dtype's type with `is`",
                "Compare with ==, as in x.dtype == np.float64.",
                Source(code.co_filename, code.co_firstlineno, code.co_name),
            )
        return route_nested(outline(code) if self.lessons.outline else code)

    def review(self) -> None:
        """Abandon an attempt whose merges the code could tell apart by identity."""
        lessons = self.lessons
        tests = set().union(*map(bytecode.identity_tests, self.sandbox.codes))
        if "bool" in tests and self.met_python_bool and not lessons.keep_bools:
            lessons.keep_bools = True
            raise Retry
        exposed = self.aliases.makers_of(self.sandbox.identified)
        for tested in globals_tested_with_is(self.sandbox):
            exposed |= self.aliases.choosers_of(tested)
        if "variable" in tests:
            exposed |= self.aliases.passing_on
        if exposed:
            lessons.unmerged |= exposed
            raise Retry

    def call(
        self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Call a private function, and merge its paths if that can be done."""
        if self._stop:
            raise self._stop
        key, caller = _identify(function.__code__), self._searches[-1]
        depth = self._effort.depth
        place = key, self.condition, depth  # The same each time that this path is run.
        if key in self.lessons.unmerged:
            why = "gives an array or object that another name shares on some paths"
        elif not (why := self._unmergeable.get(place, "")):
            snapshot = Snapshot((function, args, kwargs), self.sandbox)
            if snapshot.unrestorable:
                why = f"can change a {snapshot.unrestorable}"
            else:
                try:
                    return self._explore(
                        lambda: function(*args, **kwargs), key, snapshot
                    )
                except UnmergeableError as error:
                    why = self._unmergeable[place] = f"gives {error}"
        self._effort.start_run(depth, again=False)
        before = len(caller.decisions)
        try:
            return function(*args, **kwargs)
        finally:
            if len(caller.decisions) > before:
                caller.unmerged = f"part of {function.__code__.co_name} {why}"

    def call_root(self, run: Callable[[], Any], snapshot: Snapshot) -> Any:
        """Run the whole function, or a loop's body, whose paths must merge."""
        return self._explore(run, None, snapshot)

    def _explore(
        self, run: Callable[[], Any], function: Hashable, snapshot: Snapshot
    ) -> Any:
        mark, effort = self.snapshot(), self._effort
        start, depth, deepest = effort.total, effort.depth, 0
        search = Search(function, sys._getframe(), self.builder, len(self.refusals))
        while True:
            effort.start_run(depth, again=bool(search.script))
            try:
                result, error, condition = self._run_path(search, run)
            except Restart:
                self._stop = None
                self.restore(mark)
                snapshot.restore()
                search.start_over()
                continue
            if condition is None or not search.decisions:
                if search.is_root:
                    self._check_aliases()
                if error is None:
                    return result
                raise error
            effort.depth = deepest = max(deepest, effort.depth)
            self._check_path(search, snapshot)
            buffers, objects = self.restore(mark), snapshot.restore()
            if error is None:
                flag, source = self._flag(search), search.decisions[-1].source
                search.paths.append(Path(flag, source, result, buffers, objects))
            else:
                self._fail_path(search, condition, error)
            if not search.pending:
                break
            if search.is_too_large(effort.total - start) or effort.is_spent():
                self._refuse_too_many(search)
            search.script = search.pending.popleft()
        if search.is_root:
            self._defer_missing_results(search)
        if search.paths:
            return self._merge(search, mark, snapshot)
        refusals = [error for error in search.errors if isinstance(error, TraceError)]
        self.refusals += refusals[:1]
        raise (refusals or search.errors)[0]

    def _run_path(
        self, search: Search, run: Callable[[], Any]
    ) -> tuple[Any, BaseException | None, Value | None]:
        """The result or the error of one run, and which items it is for."""
        outer, result, error = self.condition, None, None
        search.decisions = []
        search.runs += 1
        self._searches.append(search)
        try:
            result = run()
        except InvalidGraphError as fault:
            self._abandon(fault)
        except (Exception, SystemExit) as raised:
            error = raised
            _refuse_if_ours(raised)
        finally:
            self._searches.pop()
            condition, self.condition = self.condition, outer
            for decision in search.decisions:
                del self._known[decision.flag]
        if self._stop:
            raise self._stop
        if self.refusals[search.refusals :]:
            error = self.refusals[search.refusals]
        elif len(search.decisions) < len(search.script):
            self._refuse_inconstant(search.script[-1].source)
        return result, error, condition

    def _fail_path(self, search: Search, items: Value, error: BaseException) -> None:
        message = str(error)
        if not isinstance(error, TraceError):
            if not search.is_root and self.may_be_caught():
                raise UnmergeableError("an exception that its caller may catch")
            if self._placeholders:
                message += " (the numbers here are placeholders, not the item's own)"
        self._placeholders = False
        self.emit(
            "check", items, failure=Failure(type(error), message, source_of(error))
        )
        search.errors.append(error)
        del self.refusals[search.refusals :]

    def _defer_missing_results(self, search: Search) -> None:
        """After ``if x > 0: ... elif x <= 0: ...`` a path is left for NaN alone."""
        if all(path.result is None for path in search.paths):
            return
        for path in search.paths:
            if path.result is None:
                try:
                    refuse(
                        "the function returns None on one path, and values on others",
                        _SAME_RESULT,
                        path.source,
                    )
                except TraceError as error:
                    self._fail_path(search, self.on_this_path(path.flag), error)
        search.paths = [path for path in search.paths if path.result is not None]

    def _check_path(self, search: Search, snapshot: Snapshot) -> None:
        self._check_aliases()
        unchanged = state.identical(search.outer_state, self.outer_state())
        if not unchanged or snapshot.arrays_changed():
            self._retry_specialised(search.met_shared)
            self._refuse_all(
                "the function changes something outside itself, such as a global or a "
                "captured list, around this branch on a value",
                "Return what it computes, and store that after the batched call.",
                search.decisions[-1].source,
            )

    def _flag(self, search: Search) -> Value:
        flag, *others = map(self._literal, search.decisions)
        for other in others:
            flag = self.builder.emit("bitwise_and", flag, other)
        return flag

    def _merge(self, search: Search, mark: Mark, snapshot: Snapshot) -> Any:
        paths = search.paths
        flags = [path.flag for path in paths]
        for buffer in {buffer: None for path in paths for buffer in path.buffers}:
            choices = [path.buffers.get(buffer, buffer.data) for path in paths]
            spoilt = [
                c for c in choices if isinstance(c, Value) and c in self.aliases.spoilt
            ]
            self.write(buffer, spoilt[0] if spoilt else select(flags, choices))
        merger = Merger(
            flags,
            search.function,
            snapshot,
            self.sandbox,
            self.aliases,
            [path.objects for path in paths],
            final=search.is_root,
            keep_bools=self.lessons.keep_bools,
        )
        try:
            result, effects = merger.merge_call([path.result for path in paths])
        except UnmergeableError as error:
            self.restore(mark)
            if not search.is_root:
                raise
            self._retry_specialised(search.met_shared)
            refuse(
                f"after this branch on a value, the result holds {error}",
                _SAME_RESULT,
                search.decisions[0].source,
            )
        for obj, contents in effects:
            state.write(obj, contents)
        self.met_python_bool |= merger.made_python_bool
        if not search.is_root:
            merger.report(mark)
        return result
