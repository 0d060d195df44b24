"""Decides where each array of a kernel lives while a tile of items is computed."""

import enum
from collections import Counter
from collections.abc import Mapping

from batchify._backends.cpu.usage import count_steps, executions
from batchify._ir import round_up
from batchify._kernel.ir import Access, Array, Kernel, Op, accesses
from batchify._kernel.memory_plan import assign_offsets

CACHE_LINE = 64

_LARGEST_ADJACENT_ITEM = 1 << 10
_LARGEST_PROMOTED_ARRAY = 256
_LONGEST_STAGED_SERIES = 16 << 10
_STAGING_BYTES = 2 << 20


class Place(enum.Enum):
    FLAT = enum.auto()  # An operand or a table that is not spread over lanes.
    REGISTERS = enum.auto()  # An operand is transposed on its way there or back.
    SCRATCH = enum.auto()  # A vector for each element. An operand is transposed whole.
    STREAMED = enum.auto()  # An operand that each lane reads or writes where it lies.


class Placement:
    """A kernel, and the memory for running it on `lanes` items at a time.

    Attributes:
        places: Of every array that is used, in the order of first use.
        uses: About how many loads and stores of each array one item executes.
        offsets: Where in the scratch memory the arrays placed there start.
        buffers: Where there is room to copy a tile of each adjacent operand.
        scratch_bytes: The end of all those.
    """

    def __init__(
        self, kernel: Kernel, lanes: int, widths: Mapping[Array, int] | None = None
    ) -> None:
        """`widths` are the lanes of scratch arrays, where they are not `lanes`."""
        self.kernel, self.lanes, self._widths = kernel, lanes, widths or {}
        self.uses: Counter[Array] = Counter()
        for statement, count in executions(kernel.body):
            if isinstance(statement, Access) and statement.array:
                self.uses[statement.array] += count
        self.places = self._choose_places()
        staged = [a for a, place in self.places.items() if place is Place.SCRATCH]
        sizes = {array: self._tile_bytes(array) for array in staged}
        self.offsets, self.scratch_bytes = assign_offsets(kernel.body, sizes)
        self.buffers = {}
        for array in filter(self._is_adjacent, self.places):
            self.buffers[array] = self.scratch_bytes
            self.scratch_bytes += self._tile_bytes(array)

    def lanes_of(self, array: Array) -> int:
        return self._widths.get(array, self.lanes)

    def _tile_bytes(self, array: Array) -> int:
        return round_up(array.nbytes * self.lanes_of(array), CACHE_LINE)

    def _is_adjacent(self, array: Array) -> bool:
        """Whether the code takes a tile's items to lie end to end.

        Where they do not, or the tile is not full, it is given a copy. Larger items
        have a pointer for each lane instead.
        """
        spread = array.space in ("input", "output") and self.lanes > 1
        return spread and array.nbytes <= _LARGEST_ADJACENT_ITEM

    def _choose_places(self) -> dict[Array, Place]:
        outermost = set(self.kernel.body)
        indexed, revisited = set(), set()
        for array, index, access in accesses(self.kernel.body):
            if index.terms:
                indexed.add(array)
            if isinstance(access, Op) or access not in outermost:
                revisited.add(array)
        places = dict.fromkeys(self.uses, Place.STREAMED)
        room = _STAGING_BYTES
        for array in sorted(places, key=lambda array: array.nbytes):
            constant, size = array not in indexed, self._tile_bytes(array)
            if array.space == "private":
                small = constant and array.size <= _LARGEST_PROMOTED_ARRAY
                places[array] = Place.REGISTERS if small else Place.SCRATCH
            elif array.space in ("shared", "table") or self.lanes == 1:
                places[array] = Place.FLAT
            elif constant and (array.space == "input" or array not in revisited):
                places[array] = Place.REGISTERS
            elif size <= room and self._repays_staging(array):
                places[array] = Place.SCRATCH
                room -= size
        return places

    def _repays_staging(self, array: Array) -> bool:
        """Not if it is barely used, or a long series that the main loop passes once."""
        passes = self.uses[array] / array.size
        if passes < 0.25:
            return False
        if passes > 1 or self._tile_bytes(array) <= _LONGEST_STAGED_SERIES:
            return True
        main = max(self.kernel.body, key=lambda statement: count_steps([statement]))
        dominates = 2 * count_steps([main]) > count_steps(self.kernel.body)
        return not (dominates and any(a is array for a, _, _ in accesses([main])))
