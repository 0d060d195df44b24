"""Arithmetic on lengths and positions."""

from collections.abc import Sequence

Shape = tuple[int, ...]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def as_slices(ranges: Sequence[range]) -> tuple[slice, ...]:
    """The basic index that takes the positions in `ranges`."""
    return tuple(
        slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0)
        for r in ranges
    )
