"""A Hypothesis strategy for per-item programs, their struct classes and their items."""

import dataclasses
import itertools

import numpy as np
from hypothesis import strategies as st

from tests.differential.forms import FLOATS, INTEGERS
from tests.differential.steps import seeds, steps
from tests.differential.writer import Writer, indent

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, -0.0, 1.0]
SIZES = [(1, 2, 3, 4)] * 3 + [(2, 3, 4, 5)] * 3 + [(1, 4, 6, 8, 9)]
SIZES += [(3, 12, 16, 17, 20, 33)] * 2
FIELDS = ["x", "mean", "shape", "arrays", "int", "é"]
_TWO_FLAGS = st.tuples(st.booleans(), st.booleans())
_CLASSES = [
    "dataclasses.make_dataclass({0!r}, {1}, frozen={2}, slots={3})",
    "attrs.make_class({0!r}, {1}, frozen={2}, slots={3})",
    "collections.namedtuple({0!r}, {1})",
]


@dataclasses.dataclass(frozen=True, repr=False)
class Program:
    """The function ``f``, which takes and returns a struct, and its items."""

    source: str  # Also defines ``pack``, which makes the argument from the inputs.
    inputs: dict  # By name: a list of items, or a shared value.
    outputs: list  # The names of the result's leaves.
    statements: frozenset  # As forms with their seeds.
    count: int
    team_size: int  # CUDA threads for each item, or 0 to leave that to the planner.

    def __repr__(self):
        lines = [f"{self.count} items, {self.team_size} threads each"]
        for name, value in self.inputs.items():
            mapped = isinstance(value, list)
            first = value[0] if mapped else value
            kind = f"{type(first).__name__} {np.asarray(first).dtype}{np.shape(first)}"
            lines.append(f"{name}: {'mapped' if mapped else 'shared'} {kind}")
        return "\n".join([*lines, self.source])

    def _repr_pretty_(self, printer, cycle):
        printer.text(repr(self))


def _sometimes(one_in):
    return st.sampled_from([False] * (one_in - 1) + [True])


@st.composite
def _items(draw, name, shape, dtype, count):
    rng = np.random.default_rng([draw(seeds), *name.encode()])
    stack = rng.normal(size=(count, *shape))
    if dtype in INTEGERS:
        stack = (3 * stack).astype(int) * (37 if draw(_sometimes(3)) else 1)
    elif dtype == "bool":
        stack = stack > 0
    elif dtype not in FLOATS:
        stack = stack + 1j * rng.normal(size=stack.shape)
    elif draw(_sometimes(3)):
        for position in rng.integers(0, stack.size, count // 3):
            stack.flat[position] = rng.choice(SPECIAL)
    stack = stack.astype(dtype)
    stack.flags.writeable = False
    weak = not shape and dtype in ("float64", "int64") and draw(st.booleans())
    return stack.tolist() if weak else list(stack)


@st.composite
def _inputs(draw, n, m, count):
    """Always a mapped matrix, a scalar and an integer, so that most forms fit."""
    main = draw(st.sampled_from(FLOATS))
    dtypes = [main] * 14 + FLOATS + INTEGERS + ["bool", "complex64", "complex128"]
    shapes = [(), (), (n,), (n,), (m,), (n, n), (n, m), (m, n), (n, 1), (2, n, m)]
    other = st.tuples(st.sampled_from(shapes), st.sampled_from(dtypes))
    index = draw(st.sampled_from([(), (n,), (2,)])), "int64"
    types = [((n, n), main), ((), main), index, *draw(st.lists(other, max_size=6))]
    inputs = {}
    for i, (shape, dtype) in enumerate(types):
        items = draw(_items(f"x{i}", shape, dtype, count))
        inputs[f"x{i}"] = items[0] if i and draw(_sometimes(4)) else items
    return inputs


def _nest(draw, leaves, path, classes, depth=3):
    """An expression that nests `leaves`, and the lines that take it apart."""
    if len(leaves) == 1 and not (depth > 0 and draw(_sometimes(3))):
        return leaves[0], [f"{leaves[0]} = {path}"]
    kind = draw(st.sampled_from(["({},)", "[{}]", "dict({})", *_CLASSES]))
    names = draw(st.permutations(FIELDS))
    inner = range(1, len(leaves))
    if len(inner) >= len(names) or (inner and depth > 0 and draw(st.booleans())):
        inner = sorted(draw(st.sets(st.sampled_from(inner), min_size=1, max_size=2)))
    groups = [leaves[a:b] for a, b in itertools.pairwise([0, *inner, len(leaves)])]
    names, parts, lines = names[: len(groups)], [], []
    for i, (name, group) in enumerate(zip(names, groups, strict=True)):
        key = name if "dict" in kind else i
        step = f".{name}" if kind in _CLASSES else f"[{key!r}]"
        part, more = _nest(draw, group, path + step, classes, depth - 1)
        parts.append(part if kind[0] in "([" else f"{name}={part}")
        lines += more
    if kind not in _CLASSES:
        return kind.format(", ".join(parts)), lines
    name, frozen, slots = f"Struct{len(classes)}", *draw(_TWO_FLAGS)
    classes.append(f"{name} = {kind.format(name, names, frozen, slots)}")
    return f"{name}({', '.join(parts)})", lines


@st.composite
def programs(draw):
    # One list would average five steps.
    outline = [step for _ in range(2) for step in draw(st.lists(steps(), max_size=8))]
    count = draw(st.sampled_from([1, 5, 9, 9, 18, 37]))
    size = st.sampled_from(draw(st.sampled_from(SIZES)))
    n, m = draw(size), draw(size)
    # One thread would unroll a large product, which takes a C++ compiler minutes.
    small_teams = [0, 1, 2, 3] * (max(n, m) < 9)
    team_size = draw(st.sampled_from([0, 4, 6, 8, 16, 32, 64, *small_teams]))
    inputs = draw(_inputs(n, m, count))

    first = {k: x[0] if isinstance(x, list) else x for k, x in reversed(inputs.items())}
    writer = Writer(first)
    statements = writer.write(outline)
    # The extra output may be an input, another output, or the base of a written view.
    outputs = [*writer.unused, writer.variable("a", draw(seeds))]

    classes = []
    argument, unpacking = _nest(draw, list(inputs), "s", classes)
    result, _ = _nest(draw, [f"({', '.join(outputs)},)"], "", classes)
    pack = f"def pack({', '.join(inputs)}):\n    return {argument}\n"
    body = indent([*unpacking, *statements, f"return {result}"])
    source = "\n".join([*classes, pack, "def f(s):", body])
    return Program(source, inputs, outputs, frozenset(writer.written), count, team_size)
