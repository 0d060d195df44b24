"""The outline of a random function: forms, branches and loops, with no variables yet.

Any outline can be written as a program, so shrinking may drop or move any step.
"""

from typing import NamedTuple

SEEDS = 2**16
_LOOPS = ["for", "while_loop", "scan", "reversed scan"]


class Statement(NamedTuple):
    form: str
    seed: int  # Fills the holes.


class Branch(NamedTuple):
    taken: list
    otherwise: list
    raises: bool  # On a third path.
    seed: int


class Loop(NamedTuple):
    kind: str
    body: list
    seed: int


def random_step(rng, groups, depth=2):
    """A form from one of `groups`, or branches and loops of them, nested to `depth`."""

    def block():
        return [random_step(rng, groups, depth - 1) for _ in range(rng.randrange(4))]

    seed = rng.randrange(SEEDS)
    if rng.random() > 0.05 * depth:
        return Statement(rng.choice(rng.choice(groups)), seed)
    if rng.random() < 0.5:
        return Branch(block(), block(), rng.random() < 0.2, seed)
    return Loop(rng.choice(_LOOPS), block(), seed)


def with_fewer(steps):
    """Each list that lacks one of `steps`, at any depth, or has its block instead."""
    for i, step in enumerate(steps):
        before, after = steps[:i], steps[i + 1 :]
        yield before + after
        for name, block in step._asdict().items():
            if isinstance(block, list) and block:
                yield before + block + after
                for shorter in with_fewer(block):
                    yield [*before, step._replace(**{name: shorter}), *after]
