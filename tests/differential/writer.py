"""Turns steps into source, and runs each on one item to learn if NumPy accepts it."""

import itertools
import random
import string
import textwrap
import warnings

import numpy as np

from tests.differential import forms
from tests.differential.steps import Branch, Loop
from tests.support import halves

LARGEST_VALUE = 1200
ATTEMPTS = 20
_KINDS = {"a": "biufc", "r": "biuf", "f": "f", "i": "iu", "b": "b"}
_GLOBALS = {}
exec(forms.PRELUDE, _GLOBALS)


def indent(lines):
    return textwrap.indent("\n".join(lines), "    ")


def _can_be_batched(value, has_halves):
    array = np.asarray(value)
    supported = array.dtype != object and (
        has_halves or array.dtype not in halves.HALVES
    )
    return supported and array.ndim <= 3 and 0 < array.size <= LARGEST_VALUE


class Writer:
    """A line that computes v1 ends in ``# v1``, ``# v1 normwise`` or ``# v1 exact``."""

    def __init__(self, values):
        self.values = values
        self.tags = {name: name for name in values}
        self.has_halves = any(
            np.result_type(x) in halves.HALVES for x in values.values()
        )
        self.unused = {}
        self.read_only = set()
        self.names = (f"v{i}" for i in itertools.count(1))

    def new_name(self, tag):
        name = next(self.names)
        self.tags[name] = tag
        return name

    def fits(self, hole, value):
        array = np.asarray(value)
        if hole == "w":
            aliased = (np.shares_memory(array, self.values[n]) for n in self.read_only)
            return array is value and array.flags.writeable and not any(aliased)
        if hole == "s":
            return array.ndim == 0 and halves.kind(array.dtype) in "iuf"
        if hole in "mv":
            return array.ndim == (2 if hole == "m" else 1)
        return halves.kind(array.dtype) in _KINDS[hole]

    def variable(self, hole, seed):
        """Each candidate draws its own lot, so shrinking one away disturbs no other.

        Recent variables are likelier, which makes long chains.
        """
        names = [name for name, value in self.values.items() if self.fits(hole, value)]
        lots = {
            name: random.Random(f"{seed} {self.tags[name]}").random() ** (1 / weight)
            for weight, name in enumerate(names, 2)
        }
        return max(lots, key=lots.get)

    def fill(self, hole, seed):
        choose, kind = random.Random(seed).choice, hole.rstrip("23")
        if kind == "key":
            return ", ".join(choose(forms.KEYS) for _ in range(choose([1, 1, 2, 2, 3])))
        if kind in forms.LITERALS:
            return choose(forms.LITERALS[kind])
        return self.variable(kind, seed)

    def casts_float_to_integer(self, filled):
        """In a write. The result is undefined for NaN."""
        dtypes = {h: np.asarray(self.values.get(n, 0)).dtype for h, n in filled.items()}
        return dtypes["w"].kind in "iu" and any(
            halves.kind(d) in "fc" for d in dtypes.values()
        )

    def attempt(self, form, seed, target):
        holes = [hole for _, hole, _, _ in string.Formatter().parse(form) if hole]
        try:
            filled = {hole: self.fill(hole, f"{seed} {hole}") for hole in holes}
            text = form.format(**filled)
            if not target and self.casts_float_to_integer(filled):
                return None
            with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
                value = (eval if target else exec)(text, _GLOBALS | self.values)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return None
        except Warning:
            return None
        if not target:
            self.unused[filled["w"]] = None
            return f"{text}  # {filled['w']}{' exact' * ('sum' not in form)}"
        if not _can_be_batched(value, self.has_halves):
            return None
        for name in filled.values():
            self.unused.pop(name, None)
        self.values[target], self.unused[target] = value, None
        note = " normwise" * (form in forms.NORMWISE) + " exact" * (form in forms.EXACT)
        return f"{target} = {text}  # {target}{note}"

    def statement(self, form, seed):
        """The variable that it makes, and its line. No line if nothing fits."""
        tag = f"{form} {seed}"
        target = (
            None if form in forms.WRITES + forms.MASKED_WRITES else self.new_name(tag)
        )
        attempts = (self.attempt(form, f"{tag} {i}", target) for i in range(ATTEMPTS))
        line = next(filter(None, attempts), None)
        return target, [line] if line else []

    def write(self, steps):
        lines = []
        for step in steps:
            if isinstance(step, Branch):
                lines += self.branch(*step)
            elif isinstance(step, Loop):
                lines += self.loop(*step)
            else:
                lines += self.statement(*step)[1]
        return lines

    def block(self, steps, state, local=(), closed=False):
        """Statements that end by updating `state`. Their variables do not escape."""
        before = self.values, self.unused, self.read_only
        self.values, self.unused = self.values | dict(local), {}
        if closed:
            self.read_only = set(self.values)
        lines = self.write(steps)
        *_, last = (name for name, x in self.values.items() if not np.iscomplexobj(x))
        self.values, self.unused, self.read_only = before
        update = f"{state} = {state} / 2 + like({last}, {state})  # {state} exact"
        return indent([*lines, update])

    def start_state(self, seed):
        state, lines = self.statement("np.array({f})", seed)
        self.values[state] = self.values[state][()]
        return state, lines

    def branch(self, taken, otherwise, raises, seed):
        test, condition = self.statement("np.ravel({r})[-1] > 0.1", seed)
        state, start = self.start_state(seed)
        lines = [*condition, *start, f"if {test}:", self.block(taken, state)]
        if raises:
            lines += f"elif np.ravel({state})[0] < -1:", "    raise KeyError"
        if otherwise:
            lines += "else:", self.block(otherwise, state)
        return lines

    def loop(self, kind, body, seed):
        state, start = self.start_state(seed)
        step = self.new_name(f"step {seed}")
        if kind == "for":
            block = self.block(body, state, {step: 1})
            return [*start, f"for {step} in range(2):", block]
        if kind == "while_loop":
            count = f"np.sum(np.ravel({self.variable('r', seed)})[:4] > 0)"
            return [
                *start,
                "def body(carry):",
                f"    {step}, {state} = carry",
                self.block(body, state, {step: np.int64(1)}, closed=True),
                f"    return {step} + 1, {state}",
                f"{state} = while_loop(lambda carry: carry[0] < {count}, body, "
                f"(np.int64(0), {state}))[1]",
            ]
        series = self.variable("a", seed)
        rows = np.atleast_1d(self.values[series])[:5]
        block = self.block(body, state, {step: rows[0]}, closed=True)
        stacked = self.new_name(f"stacked {seed}")
        self.values[stacked] = np.stack([self.values[state]] * len(rows))
        self.unused[stacked] = None
        return [
            *start,
            f"def body({state}, {step}):",
            block,
            f"    return {state}, {state}",
            f"{state}, {stacked} = scan(body, {state}, np.atleast_1d({series})[:5], "
            f"reverse={kind != 'scan'})",
        ]
