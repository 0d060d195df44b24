"""Answers ``bool(x)`` for a traced `x`, along the path that is being run.

Each new answer is True, and the other side is queued for a later run of the innermost
search. A search that shows no end is refused here.
"""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NoReturn

from batchify._control.attempts import Attempt, Lessons
from batchify._control.implications import contradicts
from batchify._control.paths import (
    MAX_PATHS,
    MAX_RECURSION,
    Decision,
    Search,
    WhileLoop,
)
from batchify._control.route import Known, Position, Route
from batchify._control.variables import SPECIAL, UNSET, Choice, Lost
from batchify._ir import Source, Value, scatters
from batchify._sandbox import bytecode
from batchify._sandbox.callees import reworded
from batchify._sandbox.sandbox import Sandbox
from batchify._sandbox.snapshot import Snapshot
from batchify._structs import state
from batchify._tracing import (
    BatchedMatrix,
    Refusal,
    known_value,
    loop_type,
    refuse,
    refuse_control_flow,
    user_source,
    value_of,
    wrap,
)
from batchify._tracing.trace import AS_NUMBER, Buffer

_SHALLOW_RECURSION = 6
TOO_DEEP = (
    "how deep this function calls itself depends on values, and tracing follows only "
    f"{_SHALLOW_RECURSION} levels"
)
_FOR_SPARSE = (
    "To read or add into a sparse matrix K, pass K.data as an argument of its own, and "
    "index that by each entry's position in it."
)
_TOO_MANY_PATHS = "branches on values make too many paths through one function"
_MORE_THAN_TEXT = Refusal("this does more than make a text", "Compute that first.")


def _refuse_while(problem: str, loop: WhileLoop) -> NoReturn:
    code, lines = loop
    refuse_control_flow(
        f"this while loop {problem}",
        "Write it in an ordinary function, or with batchify.while_loop.",
        Source(code.co_filename, lines.start, code.co_name),
    )


def _consequences(flag: Value, taken: bool) -> Known:
    """If ``a and b`` is true then both are, and so on."""
    known, pending = {}, [(flag, taken)]
    while pending:
        flag, taken = pending.pop()
        known[flag] = taken
        if node := flag.made_by("invert"):
            pending.append((node.inputs[0], not taken))
        elif node := flag.made_by("bitwise_and" if taken else "bitwise_or"):
            pending += [(operand, taken) for operand in node.inputs]
    return known


class DecidingTrace(Attempt):
    """Answers the tracer for the path that is being run.

    Attributes:
        function: The one that is being traced.
        met_python_bool: Whether a Python bool that differs between items was made.
        in_message: Whether text is being made that only people will read.
    """

    def __init__(self, lessons: Lessons, sandbox: Sandbox) -> None:
        super().__init__(lessons, sandbox)
        self.function: Any = None
        self.route = Route(lambda: self.builder)
        self.met_python_bool = self.in_message = False
        self._searches: list[Search] = []  # The running ones, the outermost first.
        self._known: Known = {}  # What follows from the decisions on this path.
        self._placeholders = False  # Whether an error's message has made-up numbers.

    def position(self) -> Position:
        route = self.route
        counts = len(route.conditions), len(route.exits), len(route.landings)
        return Position(*counts, len(self._searches), self.now())

    def on_this_path(self, flag: Value, since: Position | None = None) -> Value:
        condition = self.route.condition(since)
        if condition is None:
            return flag
        return self.builder.emit("bitwise_and", condition, flag)

    def knows(self, flag: Value) -> bool | None:
        """The value of `flag` for all the items here, if their path has settled it."""
        if (known := self._known.get(flag, self.route.implied.get(flag))) is not None:
            return known
        if node := flag.made_by("invert"):
            opposite = self.knows(node.inputs[0])
            return None if opposite is None else not opposite
        if node := flag.made_by("constant"):
            return bool(node.attrs["value"])
        return None

    def settle(self, flag: Value) -> bool | Value:
        """The value of `flag` if that needs no branch, or the flag to branch on."""
        if self.lessons.specialise and (known := known_value(wrap(flag))) is not None:
            return bool(known)
        if (known := self.knows(flag)) is not None:
            return known
        if self.lessons.blamed and self._is_past_its_bound(flag):
            return False
        # This is slow, so it is tried only once a recursion has shown no end.
        if self.lessons.depths and (facts := self.facts()) and contradicts(flag, facts):
            return False
        return flag

    def facts(self) -> Known:
        """All the flags that have one value for the items here."""
        return {**self.route.implied, **self._known}

    def _is_past_its_bound(self, flag: Value) -> bool:
        """As ``5 < len(x[mask])`` is for 5 elements, which ends an unrolled loop."""
        node = flag.made_by("less")
        if not node or node.inputs[0].dtype.kind != "i":
            return False
        position, length = map(self.ranges.bounds, node.inputs)
        return position.low >= length.high

    # What the tracer calls: `Trace` says when.

    def decide(self, flag: Value) -> bool:
        search = self._searches[-1]
        if self._stop or self.refusals[search.refusals :]:  # The user's code caught it.
            raise self._stop or self.refusals[search.refusals]
        settled = self.settle(flag)
        loop, is_its_test = self._enclosing_while(search)
        if isinstance(settled, bool) and not (is_its_test and flag.batched):
            return settled
        if loop is not None and is_its_test:
            self._retry_knowing([flag], "the test of a while loop needs its counter")
            _refuse_while("ends on a value that differs from item to item", loop)
        position = len(search.decisions)
        decision = Decision(flag, True, user_source(), loop, self._effort.total)
        if position < len(search.script):
            # Up to here this run repeats an earlier one, so it must meet the same flag.
            # Nor may it add anything new into a target.
            new = search.builder.nodes[search.nodes :] if self.lessons.targets else ()
            adds_again = any(scatters(node.op, node.attrs) for node in new)
            if search.script[position].flag is not flag or adds_again:
                self._refuse_inconstant(decision.source)
            decision = decision._replace(taken=search.script[position].taken)
        else:
            self._admit(search, decision)
            search.pending.append((*search.decisions, decision._replace(taken=False)))
        search.decisions.append(decision)
        self._known = {**self._known, **_consequences(flag, decision.taken)}
        condition = flag if decision.taken else self.builder.emit("invert", flag)
        self.route.conditions.append(condition)
        return decision.taken

    def per_item_number(self, x: Value, what: str) -> Any:
        frame = next(self.frames_as_written(self._searches[-1].frame, 1), None)
        if self.in_message or (frame and bytecode.formats_an_error(frame)):
            self._placeholders = True
            return math.nan if what == "float" else 0
        may_branch = not x.shape and not self.hides(x)
        if may_branch and (possible := self.ranges.candidates(x)):
            return x.dtype.type(self._branch_on(x, sorted(possible)))
        held = (type(backup.obj).__module__ for backup in self.sandbox.backups)
        is_near_sparse = any(module.startswith("scipy.sparse.") for module in held)
        if is_near_sparse and what in ("index", "float"):
            use, fix = AS_NUMBER[what]
            refuse_control_flow(
                f"a value that differs from item to item is used as {use}",
                f"{_FOR_SPARSE}\nOtherwise: {fix}",
            )
        return super().per_item_number(x, what)

    def _branch_on(self, x: Value, possible: list[Any]) -> Any:
        """The value of `x` on this path. There is a path for each possible one."""
        *others, last = possible
        for number in others:
            if wrap(x) == number:
                return number
        # A dict goes on to ask ``x == key``, which must not be a branch of its own.
        self._known = {**self._known, value_of(wrap(x) == last): True}
        return last

    def before_text(self, x: Value) -> None:
        if not self.in_message:
            self.reveal([x], "a text is made from a number that it changes", must=False)

    def before_refusal(self, refusal: Refusal) -> None:
        super().before_refusal(refusal)
        # If a loop's counter leads here, unrolling may show that no step does.
        waiting = [each.flag for each in self.route.exits]
        for flag in (*self.route.conditions, *waiting) if self.hidden.by_loop else ():
            if self.hides(flag):
                self.reveal([flag], refusal, must=False)
        if self._searches and (
            better := reworded(refusal, self._searches[0].frame, self.function)
        ):
            refuse(*better)

    def make_message(self, make: Callable[[], str]) -> str:
        """Makes a text that only people will read, with placeholders if need be."""
        outer, self.in_message = self.in_message, True
        try:
            return make()
        finally:
            self.in_message = outer

    def make_text(self, site: Hashable, make: Callable[[], Any]) -> Any:
        """As `make_message`, for the user's expression, which may do more than that.

        In ``print(xs.pop(k))`` a made-up `k` would reach the result.
        """
        if site in self.lessons.blamed:
            return make()
        before, mark = Snapshot([make], self.sandbox), self.mark()
        had_placeholders, self._placeholders, is_text = self._placeholders, False, False
        try:
            text = self.make_message(make)
            is_text = text is None or isinstance(text, str)  # `print` gives None.
            return text
        finally:
            if self._placeholders and (
                not is_text or before.changed() or self.written_since(mark)
            ):
                self.blame({site}, _MORE_THAN_TEXT)
            self._placeholders |= had_placeholders

    def before_write(self, buffer: Buffer) -> None:
        for other, contents in self.aliases.stale_after_writing(buffer):
            # What another path has made is not this path's to change.
            if not any(other.born in each.earlier_runs for each in self._searches):
                self.write(other, contents)
        if self.aliases.culprits:
            self.check_aliases()

    def hand_over(self, x: Any) -> Any:
        """`x` for the user's code: a Python bool becomes real if that code needs it."""
        if not isinstance(x, BatchedMatrix) or loop_type(x) is not bool:
            return x
        self.met_python_bool = True
        return bool(x) if self.lessons.keep_bools and self._searches else x

    def option_of(self, choice: Choice) -> Any:
        """The one that the items of this path hold."""
        possible = [x for x in choice.options if self.knows(x[0]) is not False]
        *others, (_, last) = possible or choice.options
        return next((option for flag, option in others if self.decide(flag)), last)

    def settle_attribute(self, obj: Any, name: str) -> None:
        """Put a real value in the place of a `Choice`. For a special name, of all."""
        if name == "__class__" or not self.sandbox.sees_reads_of(obj):
            return
        items, attributes = state.read(obj)
        for each in list(attributes) if name.startswith("__") else [name]:
            if type(value := attributes.get(each)) in SPECIAL:
                value = self.option_of(value) if type(value) is Choice else value
                if type(value) is Lost:
                    value.give_up()
                attributes[each] = value
                if value is UNSET:
                    del attributes[each]
                state.write(obj, state.State(items, attributes))

    def _enclosing_while(self, search: Search) -> tuple[WhileLoop | None, bool]:
        """The innermost ``while`` that no hook runs, and whether we are at its test."""
        for frame in self.frames_as_written(search.frame):
            if lines := bytecode.enclosing_while(frame):
                return (frame.f_code, lines), frame.f_lineno == lines.start
        return None, False

    # Limits.

    def limit_recursion(self, site: Hashable, depth: int) -> None:
        """`depth` counts the running calls of one function that branched on values."""
        if depth < self.lessons.depths.get(site, MAX_RECURSION):
            return
        if site not in self.lessons.depths:
            flags = [*self.route.conditions, *(each.flag for each in self.route.exits)]
            self._retry_knowing(flags[-1:], "the depth of a recursion depends on it")
            self.lessons.depths[site] = _SHALLOW_RECURSION
            self.retry_afresh()
        refuse(TOO_DEEP, "Write it as a while loop.")

    def _admit(self, search: Search, decision: Decision) -> None:
        """Refuse a new decision that shows a search with no end."""
        search.met_shared |= not decision.flag.batched
        if self.builder is not search.builder:  # In a region that follows no branches.
            super().decide(decision.flag)
        if not search.decisions:
            if search.outer_state is None:
                search.outer_state = self.outer_state()
            if not search.is_root:
                same = [each for each in self._searches if each.site == search.site]
                self.limit_recursion(search.site, sum(bool(x.decisions) for x in same))
        if (loop := decision.loop) is not None:
            if loop in self.lessons.refused_loops:
                _refuse_while("branches on values again and again", loop)
            if search.is_stuck_in(loop, self._effort.total):
                self._retry_knowing([decision.flag], "a while loop branches on it")
                self.lessons.refused_loops[loop] = None
                self.retry_afresh()
        if len(search.decisions) > MAX_PATHS:
            self._refuse_too_many(search)

    def _retry_knowing(self, flags: Iterable[Value], reason: str) -> None:
        """Trace again in a way that decides these flags, if there is one."""
        flags = list(flags)
        self.reveal([flag for flag in flags if self.hides(flag)], reason, must=False)
        self._retry_specialised(not all(flag.batched for flag in flags))

    def _retry_specialised(self, may_help: bool) -> None:
        if may_help and not self.lessons.specialise:
            self.lessons.specialise = True
            self.retry_afresh()

    def _refuse_too_many(self, search: Search) -> NoReturn:
        decisions = search.script or search.decisions
        self._retry_knowing([x.flag for x in decisions], _TOO_MANY_PATHS)
        self._retry_specialised(search.met_shared)
        if refusal := self.lessons.last_resort:
            self._refuse_all(*refusal)
        # The widest search and its most frequent line are the likeliest cause.
        search = max(
            [*self._searches, search], key=lambda each: each.runs + len(each.pending)
        )
        sources = [decision.source for decision in search.script or search.decisions]
        source = max(sources, key=sources.count, default=None)
        why = f" ({search.unmerged})" if search.unmerged else ""
        self._refuse_all(
            _TOO_MANY_PATHS + why,
            f"{self.advice_on_source(source)}Let both sides of each branch leave "
            "values of one shape, or select with np.where(condition, a, b).",
            source,
        )

    def _refuse_inconstant(self, source: Source | None) -> NoReturn:
        self._refuse_all(
            "the function does something else each time that it is run",
            "Make its result depend on its arguments alone.",
            source,
        )
