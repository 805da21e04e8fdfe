"""What `generate` and `merge` agree on.

Level 0 is full resolution, and each level halves the one below. Tiles are counted from the focal
plane's lower left corner. A piece is one CCD's share of one tile: its pixels at level 0, and above
that the sums and the counts of the pixels under each of its own.
"""

from typing import NamedTuple, Self

TILE = 256
LEVELS = 9  # a shard cannot know the size of the plane; the last level's tile spans 65,536 pixels


class Piece(NamedTuple):
    tile_x: int
    tile_y: int
    ccd: str
    left: int  # within the tile
    bottom: int

    @property
    def file_name(self) -> str:
        return "_".join(map(str, self)) + ".npy"

    @classmethod
    def from_file_name(cls, name: str) -> Self:
        tile_x, tile_y, ccd, left, bottom = name.removesuffix(".npy").split("_")
        return cls(int(tile_x), int(tile_y), ccd, int(left), int(bottom))
