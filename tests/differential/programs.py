"""Random programs on arrays, their struct classes and their items."""

import dataclasses
import itertools
import random
from typing import NamedTuple

import numpy as np

from tests.differential import forms
from tests.differential.forms import FLOATS, INTEGERS
from tests.differential.steps import SEEDS, random_step, with_fewer
from tests.differential.writer import Writer, indent

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, -0.0, 1.0]
# The two lengths of a program's axes come from one row. Large ones compile slowly.
SMALL = [(1, 2, 3, 4)] * 8 + [(2, 3, 4, 5)] * 4
SIZES = [*SMALL, (1, 4, 6, 8, 9), (3, 12, 16, 17, 20, 33)]
LENGTHS = [2, 3, 3, 3, 4, 4, 4, 5, 5, 6, 8, 14]  # How many steps are at the top level.
FIELDS = ["x", "mean", "shape", "arrays", "int", "é"]
COUNTS = [1, 5, 9, 9, 18, 37]
ESSENTIAL_INPUTS = (
    3  # A mapped matrix, a scalar and an integer, so that most forms fit.
)
_CLASSES = [
    "dataclasses.make_dataclass({0!r}, {1}, frozen={2}, slots={3})",
    "attrs.make_class({0!r}, {1}, frozen={2}, slots={3})",
    "collections.namedtuple({0!r}, {1})",
]


class Input(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    is_shared: bool
    seed: int


@dataclasses.dataclass(frozen=True)
class Program:
    """The function ``f``, which takes and returns a struct, and its items."""

    source: str  # Also defines ``pack``, which makes the argument from the inputs.
    inputs: dict  # By name: a list of items, or a shared value.
    outputs: list  # The names of the result's leaves.
    count: int


class Outline(NamedTuple):
    """All the choices that make a `Program`."""

    steps: list
    inputs: list[Input]
    count: int
    team_size: int  # CUDA threads for each item, or 0 to leave that to the planner.
    has_structs: bool
    seed: int

    def smaller(self):
        if self.has_structs:
            yield self._replace(has_structs=False)
        yield from (self._replace(steps=steps) for steps in with_fewer(self.steps))
        for unwanted in self.inputs[ESSENTIAL_INPUTS:]:
            yield self._replace(inputs=[x for x in self.inputs if x != unwanted])
        yield from (self._replace(count=n) for n in (1, 5) if n < self.count)
        if self.team_size:
            yield self._replace(team_size=0)

    def write(self):
        rng = random.Random(self.seed)
        inputs = {x.name: _items(x, self.count) for x in self.inputs}
        first = {k: x[0] if type(x) is list else x for k, x in reversed(inputs.items())}
        writer = Writer(first)
        statements = writer.write(self.steps)
        # The extra output may be an input, another output, or the base of a view.
        outputs = [*writer.unused, writer.variable("a", self.seed)]

        classes, result = [], f"({', '.join(outputs)},)"
        argument = f"({', '.join(inputs)})"
        unpacking = [f"{argument} = s"]
        if self.has_structs:
            argument, unpacking = _nest(rng, list(inputs), "s", classes)
            result, _ = _nest(rng, [result], "", classes)
        pack = f"def pack({', '.join(inputs)}):\n    return {argument}\n"
        body = indent([*unpacking, *statements, f"return {result}"])
        source = "\n".join([*classes, pack, "def f(s):", body])
        return Program(source, inputs, outputs, self.count)

    def __str__(self):
        lines = [f"{self.count} items, {self.team_size} threads each"]
        program = self.write()
        for name, value in program.inputs.items():
            mapped = isinstance(value, list)
            first = value[0] if mapped else value
            kind = f"{type(first).__name__} {np.asarray(first).dtype}{np.shape(first)}"
            lines.append(f"{name}: {'mapped' if mapped else 'shared'} {kind}")
        return "\n".join([*lines, program.source])


def _items(given, count):
    """The first items are the same for any `count`, so that a failure can shrink."""
    _, shape, dtype, is_shared, seed = given
    rng = np.random.default_rng(seed)
    is_extreme, is_python_number = rng.random(2) < (1 / 3, 1 / 2)
    stack = rng.normal(size=(max(COUNTS), *shape))
    if dtype in INTEGERS:
        stack = (3 * stack).astype(int) * (37 if is_extreme else 1)
    elif dtype == "bool":
        stack = stack > 0
    elif dtype.startswith("complex"):
        stack = stack + 1j * rng.normal(size=stack.shape)
    elif is_extreme:
        for position in rng.integers(0, stack.size, len(stack) // 3):
            stack.flat[position] = rng.choice(SPECIAL)
    stack = stack[:count].astype(dtype)
    stack.flags.writeable = False
    is_python_number &= not shape and dtype in ("float64", "int64")
    items = stack.tolist() if is_python_number else list(stack)
    return items[0] if is_shared else items


def _inputs(rng, n, m, floats):
    main = rng.choice(floats)
    dtypes = [main] * 14 + FLOATS + INTEGERS + ["bool", "complex64", "complex128"]
    shapes = [(), (), (n,), (n,), (m,), (n, n), (n, m), (m, n), (n, 1), (2, n, m)]
    types = [((n, n), main), ((), main), (rng.choice([(), (n,), (2,)]), "int64")]
    types += [(rng.choice(shapes), rng.choice(dtypes)) for _ in range(rng.randrange(6))]
    return [
        Input(f"x{i}", *given, i > 0 and rng.random() < 0.25, rng.randrange(SEEDS))
        for i, given in enumerate(types)
    ]


def _nest(rng, leaves, path, classes, depth=3):
    """An expression that nests `leaves`, and the lines that take it apart."""
    if len(leaves) == 1 and not (depth > 0 and rng.random() < 1 / 3):
        return leaves[0], [f"{leaves[0]} = {path}"]
    kind = rng.choice(["({},)", "[{}]", "dict({})", *_CLASSES])
    names = rng.sample(FIELDS, len(FIELDS))
    inner = range(1, len(leaves))
    if len(inner) >= len(names) or (inner and depth > 0 and rng.random() < 0.5):
        inner = sorted(set(rng.choices(inner, k=rng.randint(1, 2))))
    groups = [leaves[a:b] for a, b in itertools.pairwise([0, *inner, len(leaves)])]
    names, parts, lines = names[: len(groups)], [], []
    for i, (name, group) in enumerate(zip(names, groups, strict=True)):
        key = name if "dict" in kind else i
        step = f".{name}" if kind in _CLASSES else f"[{key!r}]"
        part, more = _nest(rng, group, path + step, classes, depth - 1)
        parts.append(part if kind[0] in "([" else f"{name}={part}")
        lines += more
    if kind not in _CLASSES:
        return kind.format(", ".join(parts)), lines
    name, frozen, slots = f"Struct{len(classes)}", *rng.choices([True, False], k=2)
    classes.append(f"{name} = {kind.format(name, names, frozen, slots)}")
    return f"{name}({', '.join(parts)})", lines


def random_outline(seed, groups=forms.MIXED, floats=FLOATS, sizes=SIZES):
    """With statements from `groups`, and most inputs of one dtype from `floats`."""
    rng = random.Random(seed)
    steps = [random_step(rng, groups) for _ in range(rng.choice(LENGTHS))]
    n, m = rng.choices(rng.choice(sizes), k=2)
    # One thread would unroll a large product, which takes a C++ compiler minutes.
    small_teams = [0, 1, 2, 3] * (max(n, m) < 9)
    return Outline(
        steps,
        _inputs(rng, n, m, floats),
        count=rng.choice(COUNTS),
        team_size=rng.choice([0, 4, 6, 8, 16, 32, 64, *small_teams]),
        has_structs=rng.random() < 0.3,
        seed=rng.randrange(SEEDS),
    )
