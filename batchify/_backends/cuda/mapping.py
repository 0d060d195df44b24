"""How items are spread over threads."""

from dataclasses import dataclass

WARP = 32


@dataclass(frozen=True, slots=True)
class Mapping:
    """A crew of threads works through tiles of items, apart from all other crews.

    The crew is a warp, or several if one item takes more threads than a warp has.

    Attributes:
        team_size: Threads per item.
        crews: Crews per block.
        rounds: How many tiles a crew fetches at once, to keep enough bytes in flight.
        persistent: Whether blocks go on to further tiles, and so spread their set-up.
        resident: How many blocks should fit a multiprocessor.
    """

    team_size: int
    crews: int = 1
    rounds: int = 1
    persistent: bool = False
    resident: int = 1

    @property
    def crew_threads(self) -> int:
        return max(WARP, self.team_size)

    @property
    def tile_items(self) -> int:
        return self.crew_threads // self.team_size

    @property
    def block_threads(self) -> int:
        return self.crew_threads * self.crews

    @property
    def block_items(self) -> int:
        return self.tile_items * self.rounds * self.crews
