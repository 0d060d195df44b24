"""Writes a random program with Python's own loops and jumps, from `loop_forms`."""

import itertools
import random
import string
from typing import NamedTuple

from tests.differential import loop_forms as forms
from tests.differential.writer import indent

DEEPEST = 4
MOST_RUNS = 300  # Of any one line, for one item.
LONGEST_UNROLLED = 3
TESTS_IN = {"test": 1, "chained": 2, "seldom": 2}


class Place(NamedTuple):
    """What may be written at some point of the program.

    Attributes:
        runs: How often an item can come here, at most.
        names: Pairs of a hole and a loop variable that can fill it.
        jumps: Of ``break``, ``continue``, ``return`` and a bare ``raise``.
    """

    depth: int = 0
    runs: int = 1
    names: tuple[tuple[str, str], ...] = ()
    jumps: tuple[str, ...] = ()

    def without(self, *jumps):
        return self._replace(jumps=tuple(j for j in self.jumps if j not in jumps))


class LoopWriter:
    """Without `traced_loops`, it writes only loops that are short and of fixed length.

    With `adds`, the function takes more arguments and adds into them.

    Attributes:
        tests: A bound on how many conditions an item can meet.
    """

    def __init__(self, seed, traced_loops, adds, longest):
        self.adds = adds
        self.rng, self.traced_loops = random.Random(seed), traced_loops
        self.numbers = itertools.count(1)
        # How many statements are left before blocks stop nesting.
        self.room = self.rng.randint(4, longest)
        self.tests = 0
        self.maybe_unset = []
        self.callee = None  # The runs and the tests of one call of the nested function.
        self.most_runs = 1

    def program(self):
        lines = self.nested_function() if self.rng.random() < 0.3 else []
        place = Place(jumps=("return {digit}, {state}",))
        lines += self.loop(place) if self.rng.random() < 0.5 else []
        while self.room > 0:
            lines += self.statement(place)
        targets = "".join(f", {name}" for name in forms.TARGETS) * self.adds
        prelude = forms.PRELUDE.replace("shared):", f"shared{targets}):")
        return f"{prelude}{indent([*lines, f'return -1, {forms.STATE}'])}\n"

    def nested_function(self):
        place = Place(1, names=(("k", "given"),), jumps=("return {int} % 5",))
        last = self.fill("return {int} % 5", place)
        body = [f"nonlocal {forms.REBOUND}", *self.statements(place), last]
        self.callee, self.maybe_unset = (self.most_runs, self.tests), []
        self.room += 2
        return ["def nested(given):", indent(body)]

    def fill(self, text, place, **given):
        """`text` with its holes filled, those in `given` as it says."""
        given["state"], parts = forms.STATE, []
        for literal, hole, _, _ in string.Formatter().parse(text):
            parts.append(literal)
            if hole in given:
                parts.append(given[hole])
            elif hole:
                self.tests += place.runs * TESTS_IN.get(hole, 0)
                local = [name for kind, name in place.names if kind == hole]
                options = local if local and self.chance(0.5) else forms.HOLES[hole]
                parts.append(self.fill(self.rng.choice(options), place))
        return "".join(parts)

    def chance(self, probability):
        return self.rng.random() < probability

    def new_name(self, prefix="t"):
        return f"{prefix}{next(self.numbers)}"

    def one_of(self, texts, place):
        return [self.fill(self.rng.choice(texts), place, t=self.new_name())]

    def statements(self, place):
        count = self.rng.choice([1, 2, 2, 3])
        return [line for _ in range(count) for line in self.statement(place)]

    def block(self, place, *first, last=()):
        inside = place._replace(depth=place.depth + 1)
        return indent([*first, *self.statements(inside), *last])

    def statement(self, place):
        self.room -= 1
        nests = self.room > 0 and place.depth < DEEPEST
        in_loop = "break" in place.jumps
        weights = {
            self.assignment: 10,
            self.jump: (4 if in_loop else 1) * bool(place.jumps),
            self.failure: 1.2,
            self.comprehension: 1.5,
            self.set_on_one_side: 0.7,
            self.read_maybe_unset: 1.2 * bool(self.maybe_unset),
            self.call: 4 * bool(self.callee),
            self.branch: 4 * nests,
            self.loop: (4 if place.depth else 9) * nests,
            self.growing_list: 1.2 * nests,
            self.attempt: 2 * nests,
        }
        (write,) = self.rng.choices(list(weights), list(weights.values()))
        adds = self.adds and self.chance(0.5)
        return [*(self.one_of(forms.ADDITIONS, place) if adds else ()), *write(place)]

    def assignment(self, place):
        return self.one_of(forms.STATEMENTS, place)

    def failure(self, place):
        return self.one_of(forms.MAY_FAIL, place)

    def jump(self, place):
        jump = self.rng.choice(place.jumps)
        # Most items should live to run the rest of the program.
        seldom = "{state}" in jump and self.chance(0.6)
        test = "{seldom}" if seldom else "{condition}"
        before = self.assignment(place) if self.chance(0.4) else []
        body = indent([*before, self.fill(jump, place)])
        return [self.fill(f"if {test}:", place), body]

    def set_on_one_side(self, place):
        self.maybe_unset.append(name := self.new_name("u"))
        return [self.fill("if {condition}:\n    {u} = {int} % 9", place, u=name)]

    def read_maybe_unset(self, place):
        text = "n = (n + {u}) % 7"
        text = text if self.chance(0.4) else "if {condition}:\n    " + text
        return [self.fill(text, place, u=self.rng.choice(self.maybe_unset))]

    def call(self, place):
        runs, tests = self.callee
        if runs * place.runs > MOST_RUNS:
            return self.assignment(place)
        self.tests += tests * place.runs
        uses = ["{call}", "k = (k + {call} + k) % 7", "{fixed}[{digit}] += {call}"]
        call = self.fill("nested({int} % 7)", place)
        return [self.fill(self.rng.choice(uses), place, call=call)]

    def branch(self, place):
        lines = [self.fill("if {condition}:", place), self.block(place)]
        if self.chance(0.2):
            lines += self.fill("elif {condition}:", place), self.block(place)
        if self.chance(0.5):
            leaves = "break" in place.jumps and self.chance(0.2)
            lines += "else:", self.block(place, last=["break"] * leaves)
        return lines

    def attempt(self, place):
        if self.chance(0.3):  # The exception leaves a loop.
            header, inside = self.header(forms.HEADERS, place)
            failing = self.one_of(forms.OFTEN_FAIL, inside)
            body = [header, self.block(inside, last=failing)]
        else:
            body = self.statement(place._replace(depth=place.depth + 1))
            failing = self.one_of(forms.OFTEN_FAIL, place)
            body = body + failing if self.chance(0.5) else failing + body
        lines = ["try:", indent(body)]
        handler = place._replace(jumps=(*place.jumps, "raise"))
        for caught in "{caught}", "Exception":
            if caught != "Exception" or self.chance(0.5):
                lines += self.fill(f"except {caught}:", place), self.block(handler)
        if self.chance(0.25):
            lines += "else:", self.block(place)
        if self.chance(0.35):  # Python warns of a jump out of `finally`.
            lines += "finally:", self.block(place._replace(jumps=()))
        return lines

    def header(self, loops, place, *, fixed=False):
        """One of `loops` that fits here, and the place inside it."""
        longest = MOST_RUNS // place.runs
        if not self.traced_loops:
            longest, fixed = LONGEST_UNROLLED, True
        fitting = [
            loop
            for loop in loops
            if loop.steps <= max(longest, LONGEST_UNROLLED) and loop.is_fixed >= fixed
        ]
        text, steps, _ = self.rng.choice(fitting)
        kinds = {"i": "k", "j": "k", "e": "v", "r": "array"}
        new = {hole: self.new_name(hole) for hole in kinds if f"{{{hole}}}" in text}
        names = (*place.names, *((kinds[hole], name) for hole, name in new.items()))
        inside = place._replace(runs=place.runs * steps, names=names)
        self.most_runs = max(self.most_runs, inside.runs)
        return self.fill(text, place, **new), inside

    def loop(self, place):
        header, inside = self.header(forms.HEADERS, place)
        outer_jumps = inside.without("break", "continue").jumps
        inside = inside._replace(jumps=(*outer_jumps, "break", "break", "continue"))
        last = []
        if self.chance(0.1):  # The body may read what the step before it set.
            self.maybe_unset.append(name := self.new_name("u"))
            last = [self.fill("{u} = {int} % 9", inside, u=name)]
        lines = [header, self.block(inside, last=last)]
        if self.chance(0.25):
            lines += "else:", self.block(place)
        own_names = inside.names[len(place.names) :]
        self.maybe_unset += [name for kind, name in own_names if kind == "k"]
        return lines

    def growing_list(self, place):
        """Every item adds to it equally often, so its loop has no early end."""
        start, step, use = self.rng.choice(forms.LISTS)
        name = self.new_name("xs")
        header, inside = self.header(forms.HEADERS, place, fixed=True)
        inside = inside.without("break", "continue")
        body = self.block(inside, last=[self.fill(step, inside, t=name)])
        start, use = (self.fill(text, place, t=name) for text in (start, use))
        return [start, header, body, use]

    def comprehension(self, place):
        text = self.rng.choice(forms.SUMS + forms.FIXED_LENGTH_COMPREHENSIONS)
        clause, inside = self.header(forms.CLAUSES, place, fixed=text not in forms.SUMS)
        term = self.fill("{float}", inside)
        keep = self.fill("{test}", inside) if "{keep}" in text else ""
        return [self.fill(text, place, clause=clause, term=term, keep=keep)]
