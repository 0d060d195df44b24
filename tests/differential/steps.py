"""The outline of a random function: forms, branches and loops, with no variables yet.

Any outline can be written as a program, so Hypothesis may drop or move any step.
"""

from typing import NamedTuple

from hypothesis import strategies as st

from tests.differential import forms

seeds = st.integers(0, 2**16)


class Statement(NamedTuple):
    form: str
    seed: int  # Fills the holes.


class Branch(NamedTuple):
    taken: list
    otherwise: list | None
    raises: bool  # On a third path.
    seed: int


class Loop(NamedTuple):
    kind: str
    body: list
    seed: int


_GROUPS = (
    [forms.ELEMENTWISE] * 9
    + [forms.MOVES] * 7
    + [forms.SUMS] * 7
    + [forms.WRITES] * 6
    + [forms.FACTORISATIONS] * 2
)
_LOOPS = ["for", "while_loop", "scan", "reversed scan"]


@st.composite
def steps(draw, depth=2):
    """A step, with branches and loops inside one another up to `depth`."""
    group = draw(st.sampled_from(_GROUPS + [Branch, Loop] * depth))
    block = st.lists(steps(depth - 1), max_size=4)
    if group is Branch:
        raises = st.sampled_from([False] * 4 + [True])
        return draw(st.builds(Branch, block, st.none() | block, raises, seeds))
    if group is Loop:
        return draw(st.builds(Loop, st.sampled_from(_LOOPS), block, seeds))
    return draw(st.builds(Statement, st.sampled_from(group), seeds))
