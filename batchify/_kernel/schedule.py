"""The choices that a target makes for the lowering."""

from dataclasses import dataclass

from batchify._ir import Value


@dataclass(frozen=True, slots=True)
class Schedule:
    """How to lower one graph. Any schedule gives the same results, up to rounding.

    Attributes:
        unroll_limit: An operation of at most this many scalar steps for each thread
            becomes straight-line code. A larger one becomes loops.
        block: With one thread, the rows and columns of a product that are accumulated
            together in registers.
        loop_unroll: How many terms of a long sum make one step of its loop.
        largest_temporary: Elementwise results of more bytes than this are computed
            again at each use, and not stored.
        stored: Values that get an array of their own, even if they are views.
        team_size: How many threads share the work on one item.
        padded: With a team, the operands that the target copies to fast memory,
            where it can give them a padded layout.
        skew: By how many vectors a padded layout shifts each band of rows. With 0, rows
            are an odd number of vectors long instead. Either spreads them over banks.
    """

    unroll_limit: int
    block: tuple[int, int] = (3, 3)
    loop_unroll: int = 4
    largest_temporary: int = 1 << 16
    stored: frozenset[Value] = frozenset()
    team_size: int = 1
    padded: frozenset[Value] = frozenset()
    skew: int = 1
