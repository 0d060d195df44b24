"""Follows branches on values.

A branch is run once for each side, and what the sides return and change is merged with
selects. Where that cannot be done exactly, it is undone, and its decision passes to the
branch or call around it, which is then run once for each path. Code with no source has
no branches that we can see, so there the innermost call is the first to be tried.
"""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Hashable, Iterator
from types import CodeType, FunctionType
from typing import Any

from batchify._control.attempts import ALIASED, Lessons, Signal
from batchify._control.exits import ExitingTrace
from batchify._control.merge import Merger
from batchify._control.numbers import UnmergeableError
from batchify._control.paths import Path, Search
from batchify._control.route import Jump, Route
from batchify._control.symptoms import is_due_to_tracing, needs_real_numbers
from batchify._control.syntax import Rewritten
from batchify._errors import TraceError
from batchify._ir import InvalidGraphError, Source
from batchify._sandbox import bytecode
from batchify._sandbox.changes import are_equal
from batchify._sandbox.copying import make_private
from batchify._sandbox.functions import copy_function
from batchify._sandbox.identity import globals_tested_with_is
from batchify._sandbox.nested import route_nested, runs_through
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.snapshot import Snapshot
from batchify._structs import state
from batchify._tracing import Mark, Refusal, refuse, user_source
from batchify._tracing.origins import source_of, user_frames

_SAME_RESULT = (
    "Return the same structure and shapes on every path: fill with NaN, and add a flag."
)


def deliver(outcome: Any) -> Any:
    """Give or raise what `BranchingTrace.outcome_of` has caught."""
    if type(outcome) is Jump and outcome.kind == "raise":
        raise outcome.value
    return outcome


class BranchingTrace(ExitingTrace):
    """One attempt at tracing a function.

    Attributes:
        loops: What became of each loop of the source.
        arguments: The parts of the function's arguments, by id.
        proxies: The classes of ours that stand for strings in this attempt.
        untraceable: The messages of the refusals that only some items run into.
        was_short: For each loop, whether it was short when it first ran.
        times_rolled: How often a loop has stayed one.
    """

    def __init__(self, lessons: Lessons, rewrite: Callable[[CodeType], Rewritten]):
        super().__init__(lessons, Sandbox(self._prepare, make_private))
        self.loops: dict[Hashable, tuple[Source, str]] = {}
        self.arguments: dict[int, Any] = {}
        self.proxies: set[type] = set()
        self.untraceable: set[str] = set()
        self.was_short: dict[Hashable, bool] = {}
        self.times_rolled = 0
        self.reads_max_steps = self.has_derivatives = False
        self._rewrite, self._has_deeper_stack = rewrite, lessons.deeper_stack
        self._unmergeable: dict[Hashable, str] = {}

    def _prepare(self, code: CodeType) -> CodeType:
        """The code that the copy of a function runs."""
        rewritten, obstacle, has_plain_is, usage = self._rewrite(code)
        if obstacle:
            for each in bytecode.with_nested(code):
                self.obstacles[each.co_filename, each.co_name] = obstacle
        # The ``is`` in a generated ``__eq__`` only saves comparing the fields.
        if has_plain_is or (obstacle and code.co_name != "__eq__"):
            self.sandbox.code.with_plain_is.append(code)
            if "dtype" in bytecode.identity_tests(code):
                refuse(
                    "this function compares a dtype's type with `is`",
                    "Compare with ==, as in x.dtype == np.float64.",
                    Source(code.co_filename, code.co_firstlineno, code.co_name),
                )
        if rewritten is None:
            return route_nested(code)
        self.sandbox.code.note_rewritten(code, rewritten, usage)
        return rewritten

    def enter(self, function: Callable[..., Any]) -> Any:
        return self.sandbox.enter(function, getattr(function, "__name__", "self"))

    def enter_library(self, function: FunctionType) -> Any:
        """A library's own Python, to be traced as the user's is."""
        return copy_function(function, self.sandbox)

    def review(self) -> None:
        """Abandon an attempt whose merges could be told by identity, unseen by hooks.

        That is by ``is`` in code with no source, or by a hash or a default ``==``.
        """
        tests = set().union(
            *map(bytecode.identity_tests, self.sandbox.code.with_plain_is)
        )
        if "bool" in tests and self.met_python_bool and not self.lessons.keep_bools:
            self.lessons.keep_bools = True
            self.recover()
            self.retry_afresh()
        exposed = self.aliases.makers_of(self.sandbox.identified)
        for tested in globals_tested_with_is(self.sandbox):
            exposed |= self.aliases.choosers_of(tested)
        if "variable" in tests:
            exposed |= self.aliases.replacing_older
        if exposed:
            self.recover()
            self.blame(exposed, ALIASED)

    def call(
        self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Call a private function, and merge its paths if that can be done."""
        code = function.__code__
        if id(code) in self.sandbox.code.rewritten and runs_through(code):
            return function(*args, **kwargs)  # It calls `merged` itself.
        site = code.co_filename, code.co_firstlineno, code.co_qualname
        run = functools.partial(function, *args, **kwargs)
        return self.merged(
            site, run, self.snapshot_of(function, args, kwargs), code.co_name
        )

    def snapshot_of(self, *roots: Any) -> Snapshot:
        return Snapshot(roots, self.sandbox)

    def variables_of_callers(self) -> Iterator[Any]:
        """What the variables hold, in all of the user's functions that are running."""
        for frame in user_frames(self._searches[0].frame):
            yield from frame.f_locals.values()

    def merged(
        self,
        site: Hashable,
        run: Callable[[], Any],
        snapshot: Snapshot,
        name: str = "",
        older: Snapshot | None = None,
        flag: Hashable = None,
    ) -> Any:
        """What `run` gives, merged over its paths if that can be done.

        Args:
            snapshot: All that `run` can change.
            name: That of the function, if `run` is the whole of a call.
            older: The part of `snapshot` that other code can reach too, if not all.
            flag: What `run` decides, where one site decides several in a row.
        """
        if self._stop:
            raise self._stop
        caller, depth = self._searches[-1], self._effort.depth
        # It is the same when an outer search comes here again, on the same path.
        visit = site, flag, tuple(self.route.conditions), depth
        if site in self.lessons.blamed:
            why = "cannot be merged: " + self.lessons.blamed[site].cause
        elif snapshot.unrestorable:
            why = f"can change a {snapshot.unrestorable}"
        elif not (why := self._unmergeable.get(visit, "")):
            scatters = self.builder.scatters
            try:
                return self._explore(run, site, snapshot, older or snapshot, bool(name))
            except UnmergeableError as error:
                why = self._unmergeable[visit] = f"gives {error}"
                if self.builder.scatters != scatters:  # These cannot be taken back.
                    self.blame({site}, Refusal(f"it {why}", _SAME_RESULT))
        # With no search of its own, its decisions become those of `caller`.
        self._effort.start_run(depth, again=False, is_call=bool(name))
        before = len(caller.decisions)
        try:
            return run()
        finally:
            if len(caller.decisions) > before:
                source = None if name else user_source()
                caller.unmerged = f"part of {source.function if source else name} {why}"

    def call_root(self, run: Callable[[], Any], snapshot: Snapshot) -> Any:
        """Run the whole function, or a loop's body, whose paths must merge."""
        return self._explore(run, None, snapshot, snapshot, True)

    def call_apart(self, run: Callable[[], Any]) -> Any:
        outer, self.route = self.route, Route(lambda: self.builder)
        try:
            return self.call_root(run, self.snapshot_of())
        finally:
            self.route = outer

    def outcome_of(self, run: Callable[..., Any], *args: Any) -> Any:
        """What `run` gives, or a `Jump` for what it raises or what it was refused."""
        refusals = len(self.refusals)
        try:
            outcome = run(*args)
        except InvalidGraphError as fault:
            self.abandon(fault)
        except (Signal, KeyboardInterrupt):
            raise
        except BaseException as error:
            outcome = Jump("raise", error)
            if not self._stop:
                self._refuse_if_ours(error)
        if self._stop:
            raise self._stop
        if self.refusals[refusals:]:
            outcome = Jump("raise", self.refusals[refusals])
        return outcome

    def end_path(self, jump: Jump) -> None:
        super().end_path(jump)
        if isinstance(jump.value, TraceError) and jump.value in self.refusals:
            self.untraceable.add(str(jump.value))
            del self.refusals[self.refusals.index(jump.value) :]  # It is a check now.

    def _refuse_if_ours(self, error: BaseException) -> None:
        """Record a refusal for an error that Python raises only because of tracing."""
        if isinstance(error, TraceError | StopIteration) or id(error) in self.raised:
            return
        text = self.make_message(error.__str__)
        if isinstance(error, RecursionError):
            # Not the lesson itself: the stack may have run out again after noting that.
            if not self._has_deeper_stack:
                self.lessons.deeper_stack = True
                self.retry_afresh()
            cause = "calls nest too deeply: tracing takes several frames for each"
            fix = "Write it as a loop, or raise sys.setrecursionlimit."
        elif is_due_to_tracing(error, text):
            shown = self.make_message(error.__repr__)
            cause = f"this cannot be done with a traced value ({shown})"
            fix = "Keep to NumPy's operations on it, or do this outside the function."
            # Compiled code does not say which value it was.
            why, hidden = Refusal(cause, fix, source_of(error)), self.hidden
            self.blame(self.proxies, why)
            self.reveal([*hidden.by_loop, *hidden.by_merge][::-1], why, must=False)
        elif self.made_complex and needs_real_numbers(error, text):
            cause = f"eig, eigvals and roots give complex values for all items ({text})"
            fix = "Take .real of the values and the vectors, if they are real."
        else:
            return
        with contextlib.suppress(TraceError):
            refuse(cause, fix, source_of(error))

    def _explore(
        self,
        run: Callable[[], Any],
        site: Hashable,
        snapshot: Snapshot,
        older: Snapshot,
        is_call: bool,
    ) -> Any:
        """Run each path from the same state, and then join them."""
        mark, effort, route = self.mark(), self._effort, self.route
        start, depth, deepest = effort.total, effort.depth, 0
        known, implied, undoable = self._known, route.implied, self.undoable_since
        scope, position, refusals = self.builder, self.position(), len(self.refusals)
        frame = sys._getframe()
        search = Search(site, frame, scope, snapshot, position, is_call, refusals)
        if self.lessons.watch_settings:
            search.outer_state = self.outer_state()
        # Each run counts its additions from here, so a repeated one is the same node.
        scatters = most_scatters = scope.scatters
        while True:
            effort.start_run(depth, again=bool(search.script), is_call=is_call)
            scope.scatters, self.undoable_since = scatters, mark.epoch
            search.decisions, search.nodes = [], len(scope.nodes)
            search.earlier_runs = range(mark.epoch, self.epoch)
            search.runs += 1
            self._searches.append(search)
            try:
                outcome = self.outcome_of(run)
                is_refused = bool(self.refusals[search.refusals :])
                if len(search.decisions) < len(search.script) and not is_refused:
                    self._refuse_inconstant(search.script[-1].source)
                if not search.decisions:  # There is one path, so nothing is undone.
                    if search.is_root:
                        self.check_aliases()
                    return deliver(outcome)
                effort.depth = deepest = max(deepest, effort.depth)
                self._close_path(search, outcome, mark)
            finally:
                self._searches.pop()
                scope.scatters = most_scatters = max(most_scatters, scope.scatters)
                del route.conditions[search.start.conditions :]
                self._known = known
                if search.decisions or search.is_root:
                    route.implied = implied
                if len(route.exits) == search.start.exits:
                    self.undoable_since = undoable
            if not search.pending:
                break
            if search.is_too_large(effort.total - start) or effort.is_spent():
                self._refuse_too_many(search)
            search.script = search.pending.popleft()
        return self._join_paths(search, mark, older)

    def _close_path(self, search: Search, outcome: Any, mark: Mark) -> None:
        """Note how a path ended, and undo it."""
        self.check_aliases()
        snapshot, source = search.snapshot, search.decisions[-1].source
        unchanged = are_equal(search.outer_state, self.outer_state())
        if not unchanged and search.outer_state and not self.lessons.watch_settings:
            # What was set before the first decision may have been put back since.
            self.lessons.watch_settings = True
            self.retry_afresh()
        if not unchanged or snapshot.arrays_changed():
            flags = [decision.flag for decision in search.decisions]
            self._retry_knowing(flags, "a branch on it changes something outside")
            self.refuse_change_outside(source)
        try:
            if type(outcome) is Jump:
                waiting = len(self.route.exits)
                self.end_path(outcome)
                if len(self.route.exits) == waiting:  # Its items fail, and do not wait.
                    search.errors.append(outcome.value)
        finally:
            # An exit from before the paths parted is made again by each run.
            taken = {(each.flag, each.landing) for each in search.exits}
            exits = self.route.take_exits(search.start)
            search.exits += [x for x in exits if (x.flag, x.landing) not in taken]
            changes = self.restore(mark), snapshot.restore()
        if type(outcome) is not Jump:
            flag = self.route.condition(search.start)
            assert flag is not None
            search.paths.append(Path(flag, source, outcome, *changes, self.facts()))

    def _join_paths(self, search: Search, mark: Mark, older: Snapshot) -> Any:
        if search.is_root:
            self._fail_paths_without_result(search)
        if search.paths:
            outcome = self._merge(search, mark, older)
            if len(search.paths) == 1 and not search.is_root:
                self.route.implied = search.paths[0].known
        elif search.exits:  # No path goes on, so the last jump is taken for real.
            outcome = search.exits.pop().resume()
        else:  # All items here fail.
            refusals = [x for x in search.errors if isinstance(x, TraceError)]
            self.refusals += refusals[:1]
            outcome = Jump("raise", (refusals or search.errors)[0])
        if search.exits:
            self.route.exits += search.exits
            self.undoable_since = self.mark().epoch
        return deliver(outcome)

    def _fail_paths_without_result(self, search: Search) -> None:
        """Where some paths give None, refuse only the items that take them.

        After ``if x > 0: ... elif x <= 0: ...`` such a path is left for NaN alone.
        """
        missing = [self._count_nones(path.result) for path in search.paths]
        least = min(missing, default=0)
        complete = [x for x, n in zip(search.paths, missing, strict=True) if n == least]
        for path in search.paths:
            if not any(path is each for each in complete):
                try:
                    refuse(
                        "the function returns None on one path, and values on others",
                        _SAME_RESULT,
                        path.source,
                    )
                except TraceError as error:
                    self.fail(self.on_this_path(path.flag), error)
                    del self.refusals[search.refusals :]
        search.paths = complete

    def _count_nones(self, result: Any) -> float:
        if result is None:
            return math.inf
        return sum(part is None for part in self.snapshot_of(result).values())

    def _merge(self, search: Search, mark: Mark, older: Snapshot) -> Any:
        """Write the merged arrays and objects, and give the merged result."""
        paths = search.paths
        flags = [path.flag for path in paths]
        merger = Merger(self, search, older)
        try:
            result, effects = merger.merge_call([path.result for path in paths])
        except UnmergeableError as error:
            if not search.is_root:
                raise
            self._retry_knowing(flags, f"a branch on it gives {error}")
            self._retry_specialised(search.met_shared)
            if refusal := self.lessons.last_resort:
                refuse(*refusal)
            refuse(
                f"after this branch on a value, the result holds {error}",
                _SAME_RESULT,
                search.decisions[0].source,
            )
        for buffer in {buffer: None for path in paths for buffer in path.buffers}:
            choices = [path.buffers.get(buffer, buffer.data) for path in paths]
            stale = list(filter(self.aliases.is_stale, choices))
            self.write(buffer, stale[0] if stale else merger.select(choices))
        for obj, contents in effects:
            state.write(obj, contents)
        if not search.is_root:
            merger.report(mark)
        return result
