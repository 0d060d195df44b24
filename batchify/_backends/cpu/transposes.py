"""Moves elements between items in memory and vectors that hold one item per lane.

The unit is a block: 16 bytes of each item. Loads and stores place those in a vector's
128-bit parts at no extra cost, which leaves only the cheap shuffles within each part.
"""

from collections.abc import Iterator, Sequence

from batchify._backends.cpu.writer import DType, Function, Reg


def block_length(dtype: DType, lanes: int) -> int:
    """How many consecutive elements of each item are moved together."""
    return min(16 // dtype.itemsize, lanes)


def load_block(code: Function, rows: Sequence[str], dtype: DType) -> list[Reg]:
    """The block that starts at each of `rows`, as one vector for each element."""
    length = block_length(dtype, len(rows))
    parts = [code.load(row, dtype, length) for row in rows]
    return _transpose([_join(parts[i::length]) for i in range(length)])


def store_block(code: Function, rows: Sequence[str], vectors: Sequence[Reg]) -> None:
    for row, block in zip(rows, item_by_item(vectors), strict=False):
        code.store(row, block)


def item_by_item(vectors: Sequence[Reg]) -> Iterator[Reg]:
    """The block of each item, from one vector for each element."""
    length, moved = len(vectors), _transpose(vectors)
    for item in range(vectors[0].lanes):
        start, vector = item - item % length, moved[item % length]
        span = range(start, start + length)
        yield vector.lane(item) if length == 1 else vector.shuffle(None, span)


def load_element(code: Function, rows: Sequence[str], dtype: DType) -> Reg:
    """One element at each of `rows`."""
    if len(rows) == 1:
        return code.load(rows[0], dtype)
    vector = Reg(code, "poison", dtype, len(rows))
    for lane, row in enumerate(rows):
        vector = vector.with_lane(lane, code.load(row, dtype))
    return vector


def store_element(code: Function, rows: Sequence[str], vector: Reg) -> None:
    for lane, row in enumerate(rows):
        code.store(row, vector.lane(lane))


def load_short_items(
    code: Function, start: str, dtype: DType, size: int, lanes: int
) -> list[Reg]:
    """Adjacent items that are shorter than a block."""
    tile = code.load(start, dtype, size * lanes)
    return [tile.shuffle(None, range(i, size * lanes, size)) for i in range(size)]


def store_short_items(code: Function, start: str, vectors: Sequence[Reg]) -> None:
    size, lanes = len(vectors), vectors[0].lanes
    padding = [vectors[0]] * ((1 << (size - 1).bit_length()) - size)
    order = [i * lanes + item for item in range(lanes) for i in range(size)]
    code.store(start, _join([*vectors, *padding]).shuffle(None, order))


def _join(parts: Sequence[Reg]) -> Reg:
    """End to end. Their number is a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [a.shuffle(b, range(2 * a.lanes)) for a, b in pairs]
    return parts[0]


def _transpose(vectors: Sequence[Reg]) -> list[Reg]:
    """Transpose every square of lanes, by rounds of perfect shuffles."""
    length, lanes = len(vectors), vectors[0].lanes
    half = length // 2
    low = [
        square + i + side
        for square in range(0, lanes, length)
        for i in range(half)
        for side in (0, lanes)
    ]
    orders = low, [lane + half for lane in low]
    for _ in range(length.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [a.shuffle(b, order) for a, b in pairs for order in orders]
    return list(vectors)
