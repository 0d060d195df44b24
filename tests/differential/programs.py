"""A Hypothesis strategy for per-item programs, their struct classes and their items."""

import dataclasses
import itertools
import re
import string
import textwrap
import warnings

import numpy as np
from hypothesis import strategies as st

from tests.differential import forms

FLOATS = ["float32", "float64"]
INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64", "int64"]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, -0.0, 1.0]
SIZES = [(1, 2, 3, 4), (2, 3, 4, 5), (1, 4, 6, 8, 9), (3, 12, 16, 17, 20, 33)]
LARGEST_VALUE = 1200

_KINDS = {"a": "biufc", "r": "biuf", "f": "f", "i": "iu", "b": "b"}
_CLASSES = [
    "dataclasses.make_dataclass({0!r}, {1}, frozen={2}, slots={3})",
    "attrs.make_class({0!r}, {1}, frozen={2}, slots={3})",
    "collections.namedtuple({0!r}, {1})",
]


@dataclasses.dataclass(frozen=True, repr=False)
class Program:
    """The function ``f(arguments)``, which takes and returns a struct.

    A statement ends in the comment ``# v1`` if it computes v1, or in ``# v1 normwise``.
    """

    classes: list  # Lines of source.
    inputs: dict  # By name: a list of items, or a shared value.
    argument: str  # An expression of the inputs.
    unpacking: list  # Lines that take it apart.
    statements: list
    outputs: list
    result: str  # An expression, with ``{}`` for the tuple of outputs.
    count: int
    lanes: int  # CUDA threads for each item, or 0 to leave that to the planner.

    @property
    def source(self):
        result = self.result.format(f"({', '.join(self.outputs)},)")
        body = "\n".join([*self.unpacking, *self.statements, f"return {result}"])
        pack = f"def pack({', '.join(self.inputs)}):\n    return {self.argument}\n"
        return "\n".join([*self.classes, pack, "def f(s):", _indent(body)])

    def __repr__(self):
        lines = [f"{self.count} items, {self.lanes} lanes"]
        for name, value in self.inputs.items():
            mapped = isinstance(value, list)
            first = value[0] if mapped else value
            kind = f"{type(first).__name__} {np.asarray(first).dtype}{np.shape(first)}"
            lines.append(f"{name}: {'mapped' if mapped else 'shared'} {kind}")
        return "\n".join([*lines, self.source])

    def smaller(self):
        """Programs with one part less. Some will not run."""
        for field in ("outputs", "statements"):
            parts = getattr(self, field)
            for i in reversed(range(len(parts))):
                if rest := parts[:i] + parts[i + 1 :]:
                    yield dataclasses.replace(self, **{field: rest})


def _indent(text):
    return textwrap.indent(text, "    ")


class Writer:
    """Writes statements, and runs each on one item to learn if NumPy accepts it."""

    def __init__(self, random, values):
        self.random, self.values = random, values
        self.unused = dict.fromkeys(values)
        self.count = 0
        self.read_only = set()
        self.namespace = {}
        exec(forms.PRELUDE, self.namespace)

    def new_name(self):
        self.count += 1
        return f"v{self.count}"

    def variable(self, hole):
        """Recent variables are likelier, which makes long chains."""

        def fits(value):
            array = np.asarray(value)
            if hole == "w":
                aliased = (np.shares_memory(array, x) for x in self.outer_arrays())
                return array is value and array.flags.writeable and not any(aliased)
            if hole == "s":
                return array.ndim == 0 and array.dtype.kind in "iuf"
            return array.ndim == 2 if hole == "m" else array.dtype.kind in _KINDS[hole]

        names = [name for name, value in self.values.items() if fits(value)]
        return self.random.choices(names, range(2, len(names) + 2))[0]

    def outer_arrays(self):
        return [self.values[name] for name in self.read_only]

    def fill(self, hole):
        choose = self.random.choice
        keys = [":", ":", "0", "-1", "1", "1:", ":-1", "::2", "::-1", "1:3", "None"]
        match hole.rstrip("23"):
            case "key":
                return ", ".join(choose(keys) for _ in range(choose([1, 1, 2, 2, 3])))
            case "number":
                return choose(["0", "1", "2", "(-3)", "0.0", "(-0.0)", "0.1", "0.5"])
            case "axis":
                return choose(["0", "-1", "1"])
            case "small":
                return choose("012")
            case "flag":
                return choose(["True", "False"])
            case "float":
                return f"np.{choose(FLOATS)}"
            case "integer":
                return f"np.{choose(INTEGERS)}"
        return self.variable(hole[0])

    def attempt(self, form, target, comment=""):
        """The statement, if it runs and gives a value that a batch can hold."""
        holes = [hole for _, hole, _, _ in string.Formatter().parse(form) if hole]
        try:
            filled = {hole: self.fill(hole) for hole in dict.fromkeys(holes)}
            text = form.format(**filled)
            with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
                if target:
                    value = eval(text, self.namespace | self.values)
                else:
                    exec(text, self.namespace | self.values)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return None
        except Warning:
            return None
        if not target:
            written = np.asarray(self.values[filled["w"]]).dtype.kind
            read = [filled[h] for h in filled if h[0] in "as" and h != "axis"]
            floats = any(np.asarray(self.values[n]).dtype.kind in "fc" for n in read)
            if floats and written in "iu":  # Undefined for NaN.
                return None
            return f"{text}  # {filled['w']}"
        array = np.asarray(value)
        if array.dtype in (np.float16, object) or array.ndim > 3:
            return None
        if not 0 < array.size <= LARGEST_VALUE:
            return None
        for name in filled.values():
            self.unused.pop(name, None)
        self.values[target], self.unused[target] = value, None
        return f"{target} = {text}  # {target}{comment}"

    def statement(self, depth):
        groups = [forms.ELEMENTWISE, forms.MOVES, forms.SUMS, forms.FACTORISATIONS]
        groups += [forms.WRITES, self.branch, self.loop]
        nested = [1.5, 0.7, 0][depth]
        name = self.new_name()
        while True:
            (group,) = self.random.choices(groups, [9, 7, 7, 1.5, 6, nested, nested])
            if callable(group):
                if text := group(depth + 1):
                    return text
                continue
            form = self.random.choice(group)
            normwise = group in (forms.SUMS, forms.FACTORISATIONS)
            target = None if group is forms.WRITES else name
            for _ in range(8):
                if text := self.attempt(form, target, " normwise" * normwise):
                    return text

    def block(self, depth, state, local=(), closed=False):
        """Statements that end by updating `state`. Their variables do not escape."""
        before = self.values, self.unused, self.read_only
        self.values, self.unused = self.values | dict(local), {}
        if closed:
            self.read_only = set(self.values)
        lines = [self.statement(depth) for _ in range(self.random.randint(1, 3))]
        real = (n for n, v in self.values.items() if not np.iscomplexobj(v))
        last = [*real][-1]
        self.values, self.unused, self.read_only = before
        update = f"{state} = {state} / 2 + like({last}, {state})  # {state}"
        return _indent("\n".join([*lines, update]))

    def start_state(self):
        name = self.new_name()
        return name, self.attempt("np.array({f})", name)

    def branch(self, depth):
        condition = self.attempt("np.ravel({r})[-1] > 0.1", test := self.new_name())
        state, start = self.start_state()
        if not (condition and start):
            return "\n".join(filter(None, [condition, start]))
        self.values[state] = self.values[state][()]
        lines = [condition, start, f"if {test}:", self.block(depth, state)]
        match self.random.randrange(6):
            case 0 | 1 | 2:
                lines += "else:", self.block(depth, state)
            case 3:
                lines += f"elif np.ravel({state})[0] < -1:", "    raise KeyError"
        return "\n".join(lines)

    def loop(self, depth):
        state, start = self.start_state()
        if not start:
            return None
        self.values[state] = self.values[state][()]
        step, kind = self.new_name(), self.random.randrange(4)
        if kind == 0:
            body = self.block(depth, state, {step: 1})
            return f"{start}\nfor {step} in range(2):\n{body}"
        if kind == 1:
            body = self.block(depth, state, {step: np.int64(1)}, closed=True)
            steps = f"np.sum(np.ravel({self.variable('r')})[:4] > 0)"
            return (
                f"{start}\ndef body(carry):\n    {step}, {state} = carry\n{body}\n"
                f"    return {step} + 1, {state}\n"
                f"{state} = while_loop(lambda carry: carry[0] < {steps}, body, "
                f"(np.int64(0), {state}))[1]"
            )
        name = self.variable("a")
        rows = np.atleast_1d(self.values[name])[:5]
        body = self.block(depth, state, {step: rows[0]}, closed=True)
        stacked = self.new_name()
        self.values[stacked] = np.stack([self.values[state]] * len(rows))
        self.unused[stacked] = None
        return (
            f"{start}\ndef body({state}, {step}):\n{body}\n"
            f"    return {state}, {state}\n"
            f"{state}, {stacked} = scan(body, {state}, np.atleast_1d({name})[:5], "
            f"reverse={kind == 2})"
        )


def _items(random, shape, dtype, count):
    rng = np.random.default_rng(random.getrandbits(32))
    stack = rng.normal(size=(count, *shape))
    if dtype in INTEGERS:
        stack = (3 * stack).astype(int) * random.choice([1, 1, 37])
    elif dtype == "bool":
        stack = stack > 0
    elif dtype not in FLOATS:
        stack = stack + 1j * rng.normal(size=stack.shape)
    elif random.random() < 0.4:
        for position in rng.integers(0, stack.size, count // 3):
            stack.flat[position] = rng.choice(SPECIAL)
    stack = stack.astype(dtype)
    stack.flags.writeable = False
    weak = not shape and dtype in ("float64", "int64") and random.random() < 0.5
    return stack.tolist() if weak else list(stack)


def _struct(random, leaves, path, classes):
    """An expression that nests `leaves`, and the lines that take it apart."""
    if len(leaves) == 1 and random.random() < 0.7:
        return leaves[0], [f"{leaves[0]} = {path}"]
    cuts = sorted({0, len(leaves), *random.choices(range(len(leaves)), k=2)})
    groups = [leaves[a:b] for a, b in itertools.pairwise(cuts)]
    names = random.sample(["mean", "shape", "arrays", "x", "int", "é"], len(groups))
    kind = random.choice(["({},)", "[{}]", "dict({})", *_CLASSES])
    parts, lines = [], []
    for i, (name, group) in enumerate(zip(names, groups, strict=True)):
        step = (
            f".{name}" if kind in _CLASSES else f"[{name if 'dict' in kind else i!r}]"
        )
        part, more = _struct(random, group, path + step, classes)
        parts.append(part if kind[0] in "([" else f"{name}={part}")
        lines += more
    if kind not in _CLASSES:
        return kind.format(", ".join(parts)), lines
    name, options = f"Struct{len(classes)}", random.choices([True, False], k=2)
    classes.append(f"{name} = {kind.format(name, names, *options)}")
    return f"{name}({', '.join(parts)})", lines


def write_program(random):
    count = random.choice([1, 5, 9, 9, 18, 37])
    n, m = random.choices(*random.choices(SIZES, [3, 3, 1, 2]), k=2)
    main = random.choice(FLOATS)
    dtypes = [main] * 14 + FLOATS + INTEGERS + ["bool", "complex64", "complex128"]
    shapes = [(), (), (n,), (m,), (n, n), (n, m), (m, n), (n, 1), (2, n, m)]
    types = [((n, n), main), ((), main), (random.choice([(), (n,), (2,)]), "int64")]
    types += zip(random.choices(shapes, k=3), random.choices(dtypes, k=3), strict=True)
    inputs, probe = {}, {}
    for i, (shape, dtype) in enumerate(types):
        items = _items(random, shape, dtype, count)
        probe[f"x{i}"] = items[0]
        inputs[f"x{i}"] = items[0] if i and random.random() < 0.25 else items
    writer = Writer(random, dict(reversed(probe.items())))
    statements = [writer.statement(0) for _ in range(random.randint(3, 12))]
    written = re.findall(r"^\S.*# (\w+)$", "\n".join(statements), re.MULTILINE)
    outputs = [name for name in writer.unused if name not in inputs]
    outputs += random.choices([*written, *writer.values], k=2)
    classes = []
    argument, unpacking = _struct(random, list(inputs), "s", classes)
    result, _ = _struct(random, ["{}"], "", classes)
    # One thread would unroll a large product, which takes a C++ compiler minutes.
    lanes = random.choice([0, 4, 6, 8, 16, 32, 64] + [0, 1, 2, 3] * (max(n, m) < 9))
    return Program(
        classes, inputs, argument, unpacking, statements, outputs, result, count, lanes
    )


# Hypothesis's own shrinking would compile hundreds of programs: see `Program.smaller`.
programs = st.randoms(use_true_random=True).map(write_program)
